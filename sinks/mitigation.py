"""An nftables rule that would blunt a flood. It is only ever shown, never applied.

Everything in a rule is a parsed address, a number or a word from this file, so it is safe to paste.
"""

import ipaddress
import re

from wire.events import Incident, Share
from wire.records import ICMP, ICMPV6, TCP, UDP

CHAIN = "inet filter forward"
_DOMINANT = 0.8  # the share of a flood's packets that a port or a few peers must have for the rule to name them
_MOST_PEERS = 4
_MAC = re.compile(r"([0-9a-f]{2}:){5}[0-9a-f]{2}")
_SYN = "tcp flags & (syn | ack) == syn"
_SHAPES = {
    "syn_flood": _SYN,
    "connection_flood": _SYN,
    "synack_reflection": "tcp flags & (syn | ack) == syn | ack",
    "ack_flood": "tcp flags & (syn | rst | ack) == ack",
    "rst_flood": "tcp flags & rst == rst",
}
_PROTOCOLS = {TCP: "tcp", UDP: "udp", ICMP: "icmp", ICMPV6: "ipv6-icmp"}


def suggest_rule(incident: Incident) -> str | None:
    """It drops what has the flood's shape and exceeds a hundredth of its peak. None if there is no address."""
    if (host := _network(incident.host)) is None:
        return None
    family = "ip" if host.version == 4 else "ip6"
    own, other = ("daddr", "saddr") if incident.direction == "inbound" else ("saddr", "daddr")
    matches = [f"{family} {own} {spell(host)}"]
    if peers := _peers(incident, host.version):
        if incident.direction == "outbound" and _MAC.fullmatch(incident.mac or ""):
            # A bot may forge its address. Its MAC could be a router's, so only a rule that names the targets uses it.
            matches = [f"ether saddr {incident.mac}"]
        matches.append(f"{family} {other} {{ {', '.join(peers)} }}")
    limit = int(min(max(10, incident.peak_packet_rate / 100), 10_000))
    return (
        f"add rule {CHAIN} {' '.join(matches + _shape(incident, family))} limit rate over {limit}/second counter drop"
    )


def _shape(incident: Incident, family: str) -> list[str]:
    if incident.vector == "fragment_flood":
        return ["ip frag-off & 0x3fff != 0" if family == "ip" else "exthdr frag exists"]
    protocol = "tcp" if incident.vector in _SHAPES else _PROTOCOLS.get(incident.protocol or 0)
    if protocol is None:
        return [f"meta l4proto {incident.protocol}"] if incident.protocol in range(1, 256) else []
    flags = [_SHAPES[incident.vector]] if incident.vector in _SHAPES else []
    return [*flags, *_port(incident, protocol)] or [f"meta l4proto {protocol}"]


def _port(incident: Incident, protocol: str) -> list[str]:
    sides = [("dport", incident.top_dst_ports[:1]), ("sport", incident.top_src_ports[:1])]
    if incident.vector.endswith(("_amplification", "_reflection")):
        sides.reverse()  # the reflector's port is the one that the attacker cannot change
    for side, top in sides if protocol in ("tcp", "udp") else ():
        if _dominant(top, incident) and top[0].value.isdecimal() and 0 < int(top[0].value) < 1 << 16:
            return [f"{protocol} {side} {int(top[0].value)}"]
    return []


def _peers(incident: Incident, version: int) -> list[str]:
    top = incident.top_peers[:_MOST_PEERS]
    peers = [peer for share in top if (peer := _network(share.value)) and peer.version == version]
    return sorted(map(spell, set(peers))) if len(peers) == len(top) and _dominant(top, incident) else []


def _dominant(shares: list[Share], incident: Incident) -> bool:
    return sum(share.packets for share in shares) >= _DOMINANT * incident.packets > 0


def _network(text: str | None) -> ipaddress.IPv4Network | ipaddress.IPv6Network | None:
    try:
        return None if text is None or "%" in text else ipaddress.ip_network(text, strict=False)
    except ValueError:
        return None


def spell(network: ipaddress.IPv4Network | ipaddress.IPv6Network) -> str:
    return str(network.network_address if network.num_addresses == 1 else network)
