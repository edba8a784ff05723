"""Which flow records the operator's allow rules cover."""

from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from wire.addresses import parse_networks
from wire.events import Rule
from wire.records import TCP, UDP, Flows


def allowed(flows: Flows, rules: list[Rule]) -> NDArray[np.bool_]:
    """A rule covers both directions between its host and its peer."""
    covered = np.zeros(len(flows), np.bool_)
    for rule in rules:
        match = _within(flows, "src", rule.host) & _within(flows, "dst", rule.peer)
        match |= _within(flows, "dst", rule.host) & _within(flows, "src", rule.peer)
        if rule.port is not None:
            match &= (flows["protocol"] == TCP) | (flows["protocol"] == UDP)
            match &= (flows["src_port"] == rule.port) | (flows["dst_port"] == rule.port)
        covered |= match
    return covered


def _within(flows: Flows, end: str, prefix: str | None) -> NDArray[np.bool_]:
    if prefix is None:
        return np.ones(len(flows), np.bool_)
    high, low, high_mask, low_mask = _network(prefix)
    inside: NDArray[np.bool_] = (flows[f"{end}_high"] & high_mask == high) & (flows[f"{end}_low"] & low_mask == low)
    return inside


@lru_cache(maxsize=4096)
def _network(prefix: str) -> tuple[np.uint64, ...]:
    return tuple(parse_networks([prefix])[0])
