"""Telling a scan from a flood. Both are many unanswered packets, but a scanner tries each place about once."""

from detector.traffic.evidence import DST_PORT, SENDER, SRC_PORT, TARGET, Evidence

_FEW_TRIES = 4  # at one port of one host
_FEW_PACKETS = 20  # at one host of many
_LARGEST_PROBE = 150  # bytes
_ALL_PORTS = 65536


def is_sweep(evidence: Evidence, *, one_sender: bool) -> bool:
    """One sender spreads a few packets over each of many hosts, as scanners and peer-to-peer software do."""
    return (
        (one_sender or evidence.top_share(SENDER) >= 0.5)
        and evidence.top_share(TARGET) < 0.25
        and evidence["packets"] < _FEW_PACKETS * evidence.distinct(TARGET)
    )


def is_port_scan(evidence: Evidence, scanned: float) -> bool:
    """One sender tries many ports. `scanned` is how many packets of this same burst were already judged so.

    A flood at random ports differs in picking both ports evenly. A scanner keeps its source port or starts with the
    well-known ports, and stops when it has tried them all.
    """
    packets = evidence["packets"]
    if evidence.top_share(SENDER) < 0.8 or evidence["bytes"] > _LARGEST_PROBE * packets:
        return False
    ports, targets = evidence.distinct(DST_PORT), max(evidence.distinct(TARGET), 1)
    return bool(
        ports >= 8
        and packets <= _FEW_TRIES * ports * targets
        and scanned <= _FEW_TRIES * _ALL_PORTS * targets
        and (scanned > 0 or evidence.top_share(SRC_PORT) >= 0.25 or evidence["low_port_packets"] >= packets / 2)
    )
