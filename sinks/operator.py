"""The operator's say, from the command line or the console: checked, sent to the detector, and recorded."""

import ipaddress
import uuid
from dataclasses import dataclass
from typing import TYPE_CHECKING, cast

import sqlalchemy as sa

from sinks import clock
from sinks.mitigation import spell
from sinks.store import Store, queries, schema
from wire import topics
from wire.addresses import parse_networks
from wire.batch import check_name
from wire.codec import decode_event, encode_event
from wire.errors import InputError, ServiceError
from wire.events import MAX_RULES, Control, Rule, SiteStatus
from wire.times import SECOND, format_time

if TYPE_CHECKING:
    from wire.connection import Connection

LISTED_CONTROLS = 20


@dataclass(frozen=True)
class Given:
    time: str
    control: str
    applied: bool  # the site's detector has said so


class Operator:
    """Each action returns a sentence that says how far it has got, or raises and leaves nothing recorded."""

    def __init__(self, store: Store, connection: "Connection | None" = None) -> None:
        self._store, self._connection = store, connection

    def acknowledge(self, incident_id: str) -> str:
        if queries.find_incident(self._store, incident_id).review == "benign":
            return "It is already marked as benign."
        self._store.acknowledge(incident_id)
        return "Acknowledged."

    def silence(self, site: str, seconds: float) -> str:
        """Notifiers read this from the store, so the workers need not be told."""
        if not queries.fleet(self._store, site):
            raise InputError(f"there is no site {site!r} in {self._store.database.name}; see `floodmark sites`")
        until = format_time(clock.now() + int(seconds * SECOND))
        self._store.set_maintenance(site, until)
        return f"Nobody is paged about this site until {until}." if seconds else "This site pages again."

    def benign(self, incident_id: str) -> str:
        incident = queries.find_incident(self._store, incident_id).incident
        # Named after the incident, so that a second click teaches nothing twice.
        name = f"benign-{incident.id}-{incident.revision}"
        return self._send(Control(id=name, site=incident.site, action="benign", incident=incident))

    def allow(self, site: str, rule: Rule) -> str:
        if len({*rules(self._store, site), rule}) > MAX_RULES:
            raise InputError(f"a site has at most {MAX_RULES} allow rules")
        return self._send(Control(id=uuid.uuid4().hex, site=site, action="allow", rule=rule))

    def disallow(self, site: str, rule: Rule) -> str:
        if rule not in (present := rules(self._store, site)):
            listed = "; ".join(map(describe_rule, present)) or "none"
            raise InputError(f"site {site!r} has no rule for exactly {describe_rule(rule)}. Its rules: {listed}")
        return self._send(Control(id=uuid.uuid4().hex, site=site, action="disallow", rule=rule))

    def rebaseline(self, site: str) -> str:
        self._live_status(site)
        return self._send(Control(id=uuid.uuid4().hex, site=site, action="rebaseline"))

    def rollback(self, site: str, version: int | None) -> str:
        status = self._live_status(site)
        others = [kept for kept in status.kept_versions if kept != status.model_version]
        if version is None:
            version = max((kept for kept in others if kept < status.model_version), default=None)
        if version not in others:
            kept = ", ".join(map(str, others)) or "none"
            raise InputError(f"site {site!r} uses model {status.model_version}; versions to roll back to: {kept}")
        return self._send(Control(id=uuid.uuid4().hex, site=site, action="rollback", model_version=version))

    def _live_status(self, site: str) -> SiteStatus:
        if status := queries.site_status(self._store, site, live=True):
            return status
        raise InputError(f"there is no live site {site!r} in {self._store.database.name}; see `floodmark sites`")

    def _send(self, control: Control) -> str:
        check_name("site", control.site)
        fed = sa.select(schema.sites.c.from_kafka).distinct()
        own = queries.rows(self._store, fed.filter_by(site=control.site))
        unseen = "" if own else f" Note that no site named {control.site!r} has been seen yet."
        if self._connection is not None:
            self._publish(self._connection, control)
            return f"Published for the workers, which apply it when they next read the control topic.{unseen}"
        if any(row.from_kafka for row in own or queries.rows(self._store, fed)):
            raise InputError("nothing was changed: workers read controls from Kafka, so give --brokers HOST:PORT")
        self._store.write([control])
        return f"Recorded in {self._store.database.name}, for runs that use this store without Kafka.{unseen}"

    def _publish(self, connection: "Connection", control: Control) -> None:
        from wire import kafka

        try:
            kafka.publish(connection, topics.CONTROL, control.site, encode_event(control))
        except ServiceError as error:
            raise ServiceError(f"the workers were not told, and nothing was recorded: {error}") from None
        try:
            self._store.write([control])
        except ServiceError as error:
            raise ServiceError(f"published for the workers; the sink will record it later: {error}") from None


def make_rule(host: str | None, peer: str | None, port: int | None) -> Rule:
    """In one spelling, so that `disallow` finds what `allow` made."""
    if host is None and peer is None and port is None:
        raise InputError("a rule needs at least one of --host, --peer and --port")
    rule = Rule(_spell(host), _spell(peer), port)
    if port is None and all(side.endswith("/0") for side in (rule.host, rule.peer) if side):
        raise InputError("that rule would allow all traffic; to quieten a site, use `floodmark sites silence`")
    return rule


def rules(store: Store, site: str) -> list[Rule]:
    present: dict[Rule, None] = {}
    for control in store.controls(site):
        if control.rule and control.action == "allow":
            present[control.rule] = None
        elif control.rule:
            present.pop(control.rule, None)
    return list(present)


def given(store: Store, site: str) -> list[Given]:
    """The site's latest controls, newest first."""
    statuses = filter(None, (queries.site_status(store, site, live) for live in (True, False)))
    applied = {name for status in statuses for name in status.controls}
    query = sa.select(schema.controls).filter_by(site=site).order_by(schema.controls.c.number.desc())
    rows = queries.rows(store, query.limit(LISTED_CONTROLS))
    return [Given(row.time, _describe(cast(Control, decode_event(row.body))), row.id in applied) for row in rows]


def describe_rule(rule: Rule) -> str:
    return ", ".join(f"{name} {value}" for name, value in vars(rule).items() if value is not None)


def _describe(control: Control) -> str:
    if control.rule:
        return f"{control.action} {describe_rule(control.rule)}"
    if control.incident:
        return f"learn incident {control.incident.id} as benign"
    return f"roll back to model {control.model_version}" if control.model_version else control.action


def _spell(text: str | None) -> str | None:
    if text is None:
        return None
    parse_networks([text])
    return spell(ipaddress.ip_network(text, strict=False))
