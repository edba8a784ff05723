"""Whose row it is, where a table names addresses."""

import numpy as np
from numpy.typing import NDArray

from detector.allowlist import allowed
from wire.addresses import DEFAULT_LOCAL, parse_networks
from wire.events import Rule
from wire.records import Flows, Rows
from wire.verdicts import INBOUND, OUTBOUND

# All zero for a row that has no time and no addresses.
CONTEXT = np.dtype(
    [
        ("time", "i8"),
        ("host_high", "u8"),
        ("host_low", "u8"),
        ("peer_high", "u8"),
        ("peer_low", "u8"),
        ("packets", "f4"),
        ("bytes", "f4"),
        ("direction", "u1"),
        ("inferred", "?"),
        ("allowed", "?"),
    ],
    align=True,
)


def describe(rows: Rows, local: tuple[str, ...], rules: list[Rule]) -> NDArray[np.void]:
    """The host is the destination, unless only the source is watched."""
    context = np.zeros(len(rows), CONTEXT)
    if (flows := rows.flows) is None:
        return context
    networks = parse_networks(local or DEFAULT_LOCAL)
    to_watched, from_watched = _watched(flows, "dst", networks), _watched(flows, "src", networks)
    outbound = from_watched & ~to_watched
    for half in ("high", "low"):
        source, destination = flows[f"src_{half}"], flows[f"dst_{half}"]
        context[f"host_{half}"] = np.where(outbound, source, destination)
        context[f"peer_{half}"] = np.where(outbound, destination, source)
    context["time"], context["packets"], context["bytes"] = flows["start"], flows["packets"], flows["bytes"]
    context["direction"] = np.where(outbound, OUTBOUND, INBOUND)
    context["inferred"], context["allowed"] = ~to_watched & ~from_watched, allowed(flows, rules)
    return context


def _watched(flows: Flows, end: str, networks: NDArray[np.uint64]) -> NDArray[np.bool_]:
    high, low, high_mask, low_mask = networks.T[..., None]
    return np.asarray(((flows[f"{end}_high"] & high_mask == high) & (flows[f"{end}_low"] & low_mask == low)).any(0))
