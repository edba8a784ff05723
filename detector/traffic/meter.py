"""A stream's tables, and the Python side of the kernel that fills them."""

import threading
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from detector.allowlist import allowed
from detector.traffic import hosts, rounds
from detector.traffic.shapes import SHAPES
from detector.traffic.tables import CELL, CLOCK, HOST, LINK, MAX_CELLS, MAX_HOSTS, SITE, WINDOW, WORK, Table
from wire.addresses import DEFAULT_LOCAL, parse_networks
from wire.events import Rule
from wire.records import Flows, bytes_of, join_records, new_flows

FOREVER = 1 << 62  # a watermark that closes every round


@dataclass
class Source:
    """One clock of a site, and its records that wait for their round to end."""

    local: tuple[str, ...] = ()
    sliced: bool = False
    clock: Table = field(default_factory=lambda: np.zeros(1, CLOCK))
    waiting: Flows = field(default_factory=lambda: new_flows(0))

    def age_at(self, watermark: int) -> int:
        """The least age that the site will have when this source's next record comes."""
        time, age, _ = self.clock.item()
        return int(age + min(max(watermark - time, 0), rounds.LONGEST_GAP))


class Alarm(NamedTuple):
    """A window in which a shape is rising. The fields are those of `tables.WINDOW`, as Python values."""

    time: int
    latest: int
    age: int
    high: int
    low: int
    prefix: int
    direction: int
    inferred: int
    ready: int
    rising: int
    full: int
    links_from: int
    links_to: int
    rates: list[float]
    usual: list[float]
    features: list[float]


class Measured(NamedTuple):
    windows: Table
    links: Table  # the flood-shaped records of the windows in which a shape is rising
    flows: Flows  # which the links point into
    sliced: bool

    def alarms(self, indexes: NDArray[np.intp]) -> Iterator[Alarm]:
        return map(Alarm._make, zip(*(self.windows[name][indexes].tolist() for name in Alarm._fields), strict=True))


class _Workspace(threading.local):
    """Shared by all sites, and backed by memory only where it has been used."""

    def __init__(self) -> None:
        self.hosts = np.zeros(MAX_HOSTS + 1, HOST)
        self.work = np.zeros(1, WORK)[0]
        self.cells = np.zeros(MAX_CELLS + 1, CELL)
        self.links = np.zeros(MAX_CELLS, LINK)
        self.windows = np.zeros(rounds.ENOUGH + MAX_CELLS, WINDOW)
        self.evidence = np.zeros(rounds.ENOUGH + MAX_CELLS, LINK)


_space = _Workspace()


class Meter:
    def __init__(self) -> None:
        self._tables = np.zeros(1, SITE)
        self.hosts: Table = np.zeros(0, HOST)

    @property
    def site(self) -> Any:
        return self._tables[0]

    def measure(
        self, source: Source, flows: Flows, watermark: int, rules: list[Rule], *, vouched: bool
    ) -> Iterator[Measured]:
        """Windows of the rounds that these records or this watermark complete."""
        flows = join_records([source.waiting, flows])
        excused, site, space = allowed(flows, rules), self.site, _space
        while len(flows):
            self._lend_hosts()
            done = rounds.measure(
                site,
                source.clock[0],
                space.hosts,
                space.work,
                space.cells,
                space.links,
                space.windows,
                space.evidence,
                _networks(source.local),
                flows,
                excused,
                watermark,
                source.sliced,
                vouched,
            )
            if not done:
                break
            self._take_hosts()
            windows = _copy(space.windows[: space.work["window_count"]])
            yield Measured(windows, _copy(space.evidence[: space.work["evidence_count"]]), flows, source.sliced)
            flows, excused = flows[done:], excused[done:]
        source.waiting = _copy(flows)

    def end_baseline(self) -> None:
        """Every host of the vouched traffic is ready, however briefly it was seen."""
        table = self.hosts
        table["usual"] = table["anchor"] = np.maximum(table["usual"], table["peak"])
        table["ready"] = table["ready_age"] != 0
        table["peak"] = table["fast"] = table["slow"] = 0

    def accept(self, network: str, direction: int, rates: dict[str, float]) -> None:
        """From now on these rates of flood shapes are usual for this host or prefix."""
        high, low, *_ = parse_networks([network])[0]
        self._lend_hosts()
        host = _space.hosts[hosts.admit(self.site, _space.hosts, high, low, "/" in network, True)]
        taught = [rates.get(shape.name, 0) for shape in SHAPES]
        for name in ("usual", "anchor"):
            host[name][direction, : len(SHAPES)] = np.maximum(host[name][direction, : len(SHAPES)], taught)
        host["known"], host["level"][direction] = 1, 0
        self._take_hosts()

    def state(self) -> dict[str, Any]:
        return {"tables": self._tables, "hosts": self.hosts}

    def load(self, state: dict[str, Any]) -> None:
        self._tables, self.hosts = state["tables"].astype(SITE), state["hosts"].astype(HOST)

    def _lend_hosts(self) -> None:
        """The kernel works on a full-size table, while a site keeps only the rows in use."""
        bytes_of(_space.hosts[: len(self.hosts)])[:] = bytes_of(self.hosts)

    def _take_hosts(self) -> None:
        if self.site["host_count"] == MAX_HOSTS:
            hosts.forget_some(self.site, _space.hosts)
        self.hosts = _copy(_space.hosts[: self.site["host_count"]])


@lru_cache(maxsize=4096)
def _networks(local: tuple[str, ...]) -> NDArray[np.uint64]:
    return parse_networks(local or DEFAULT_LOCAL)


def _copy(table: Table) -> Table:
    return join_records([table], table.dtype)
