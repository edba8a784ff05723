"""Incidents in words, the same in every notification and page."""

from typing import Any

import orjson

from sinks.mitigation import suggest_rule
from wire.codec import encode_event
from wire.events import Incident, Silence

_SPELLINGS = {"synack": "SYN-ACK", "coap": "CoAP", "bacnet": "BACnet", "mdns": "mDNS", "netbios": "NetBIOS"}
_WORDS = {"flood", "reflection", "amplification", "connection", "fragment", "anomaly", "memcached", "chargen"}


def vector_name(vector: str) -> str:
    name = " ".join(word if word in _WORDS else _SPELLINGS.get(word, word.upper()) for word in vector.split("_"))
    return name if name.startswith("mDNS") else name[:1].upper() + name[1:]


def amount(value: float, unit: str = "") -> str:
    """Three digits and an SI prefix: 1.25k, or 24 Mbit/s."""
    prefixes = ["", "k", "M", "G", "T", "P", "E"]
    while abs(value) >= 999.5 and len(prefixes) > 1:
        value /= 1000
        prefixes.pop(0)
    return f"{value:.3g}{' ' if unit else ''}{prefixes[0]}{unit}"


def subject(incident: Incident) -> str:
    """The host or, for feature rows without addresses, the rows."""
    return incident.host or (f"rows {incident.rows[0]:,} to {incident.rows[1]:,}" if incident.rows else "feature rows")


def title(incident: Incident) -> str:
    joint = "in" if incident.host is None else "on" if incident.direction == "inbound" else "from"
    return f"{vector_name(incident.vector)} {joint} {subject(incident)}"


def headline(alert: Incident | Silence) -> str:
    if isinstance(alert, Silence):
        return f"Site {alert.site} {'is sending again' if alert.ended else 'has gone silent'}"
    peak = f"{alert.peak_packet_rate:,.0f} packets/s, {amount(alert.peak_bit_rate, 'bit/s')}"
    line = f"{title(alert)} at {alert.site}{'' if alert.open else ' has ended'}{'' if alert.live else ' (replay)'}"
    return f"{line}: peak {peak}" if alert.peak_packet_rate else line


def report(incident: Incident) -> str:
    """Plain text, one fact a line."""
    facts = [
        ("Incident", incident.id),
        ("Host", "inferred, because neither end is watched" if incident.inferred else None),
        ("MAC", incident.mac),
        ("Started", incident.started),
        ("Detected", incident.detected),
        ("Ended", incident.ended),
        ("Total", incident.packets and f"{incident.packets:,} packets, {amount(incident.bytes, 'B')}"),
        ("Peers", incident.distinct_peers and f"{incident.distinct_peers:,}"),
        ("Top peers", ", ".join(share.value for share in incident.top_peers)),
        ("Top hosts", ", ".join(share.value for share in incident.top_hosts)),
        ("Source ports", ", ".join(share.value for share in incident.top_src_ports)),
        ("Destination ports", ", ".join(share.value for share in incident.top_dst_ports)),
        *(("Reason", reason.text) for reason in incident.reasons),
        ("Suggested nftables rule", suggest_rule(incident)),
    ]
    return "\n".join([headline(incident), *(f"{name}: {value}" for name, value in facts if value)])


def document(alert: Incident | Silence) -> dict[str, Any]:
    """Its JSON for other programs: with the suggested rule, and without the detector's training sample."""
    fields: dict[str, Any] = orjson.loads(encode_event(alert))
    if isinstance(alert, Incident):
        del fields["lesson"]
        fields["suggested_rule"] = suggest_rule(alert)
    return fields
