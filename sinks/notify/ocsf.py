"""JSON lines for a SIEM: each change of an incident as an OCSF Detection Finding."""

import os
from pathlib import Path
from typing import Any

import orjson

from sinks import clock, describe
from sinks.notify.notifier import Change, Notifier, NotifierSettings
from sinks.store import Store
from wire.events import Incident
from wire.times import parse_time

OCSF_VERSION = "1.3.0"
_CLASS = 2004
_ACTIVITIES = {"opened": (1, "Create"), "updated": (2, "Update"), "closed": (3, "Close")}
_STATUSES = {"opened": (1, "New"), "updated": (2, "In Progress"), "closed": (4, "Resolved")}


class OcsfSettings(NotifierSettings, frozen=True):
    path: Path

    def build(self, name: str, store: Store) -> "OcsfLog":
        return OcsfLog(name, self, store)


class OcsfLog(Notifier[OcsfSettings]):
    pages = False

    def send(self, changes: list[Change]) -> None:
        findings = [finding(change.alert, change.kind) for change in changes if isinstance(change.alert, Incident)]
        lines = b"".join(orjson.dumps(each, option=orjson.OPT_APPEND_NEWLINE) for each in findings)
        # Opened for each write, so that the file can be rotated.
        with self.settings.path.open("ab", buffering=0) as file:
            size = file.tell()
            if file.write(lines) < len(lines):
                file.truncate(size)  # half a line would spoil the next one too
                raise OSError(f"{self.settings.path}: no space left")
            os.fsync(file.fileno())


def finding(incident: Incident, change: str) -> dict[str, Any]:
    activity, status = _ACTIVITIES[change], _STATUSES[change]
    times = {"first_seen_time": incident.started, "created_time": incident.detected, "last_seen_time": incident.ended}
    info = {name: parse_time(time) // 1000 for name, time in times.items() if time}
    fields = {
        "category_uid": 2,
        "category_name": "Findings",
        "class_uid": _CLASS,
        "class_name": "Detection Finding",
        "activity_id": activity[0],
        "activity_name": activity[1],
        "type_uid": _CLASS * 100 + activity[0],
        "status_id": status[0],
        "status": status[1],
        "severity_id": 4,
        "severity": "High",
        "time": clock.now() // 1000,
        "message": describe.headline(incident),
        "metadata": {
            "version": OCSF_VERSION,
            "uid": f"{incident.id}.{incident.revision}",
            "product": {"name": "floodmark", "vendor_name": "floodmark"},
        },
        "finding_info": {
            "uid": incident.id,
            "title": describe.title(incident),
            "desc": "; ".join(reason.text for reason in incident.reasons),
            "types": [incident.vector],
            "attacks": [{"technique": {"uid": "T1498", "name": "Network Denial of Service"}}],
            **info,
        },
        "resources": [{"type": "site", "name": incident.site}],
        "unmapped": describe.document(incident),
    }
    if incident.host and "/" not in incident.host:
        own, other = ("dst", "src") if incident.direction == "inbound" else ("src", "dst")
        host = {f"{own}_endpoint": {"ip": incident.host}}
        peers = [host | {f"{other}_endpoint": {"ip": peer.value}} for peer in incident.top_peers]
        fields["evidences"] = peers or [host]
    return fields
