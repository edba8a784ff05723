"""A stretch of flood-shaped traffic at one host, and the incident that describes it."""

import math
from dataclasses import dataclass, field
from typing import NamedTuple

from detector.stream import StreamName
from detector.traffic.evidence import DST_PORT, MAC, PROTOCOL, SENDER, SRC_PORT, TARGET, Evidence
from detector.traffic.meter import Alarm, Measured
from detector.traffic.shapes import SHAPES
from wire.addresses import format_address, format_mac
from wire.events import Incident, Lesson, Reason, Share
from wire.records import SLICE
from wire.times import SECOND, format_time
from wire.verdicts import OUTBOUND

TOP = 5  # peers and ports shown
SAMPLE_ROWS = 8
REVISITED = 120  # seconds of an export to which later records may still add


class Subject(NamedTuple):
    high: int
    low: int
    prefix: int
    direction: int


@dataclass
class Episode:
    subject: Subject
    inferred: bool
    time: int = 0  # of its latest window
    age: int = 0  # of its latest window, and once it is an incident, of its latest flood window
    scanned: float = 0.0  # packets just before it that were a port scan
    patience: int = 0  # the quiet that ends it
    evidence: Evidence = field(default_factory=Evidence)
    recent: dict[str, list[float]] = field(default_factory=dict)  # by window: packets, bits and each shape a second
    peak_packet_rate: float = 0.0
    peak_bit_rate: float = 0.0
    peaks: dict[str, float] = field(default_factory=dict)  # of each rising shape
    usual: dict[str, float | None] = field(default_factory=dict)  # of each shape that filled its bucket
    sample: list[list[float]] = field(default_factory=list)
    # Set when it becomes an incident.
    revision: int = 0
    detected: int = 0
    ended: int = 0
    reported_age: int = 0
    model_version: int = 0
    score: float = math.nan
    threshold: float = math.nan

    def gather(self, window: Alarm, measured: Measured) -> None:
        packets, size = self.evidence.add(measured.flows, measured.links[window.links_from : window.links_to])
        per_second = SECOND / SLICE if measured.sliced else 1
        rates = [packets * per_second, 8 * size * per_second, *window.rates]
        # A window's records may come in several rounds, if they are very many or out of order.
        if earlier := self.recent.pop(str(window.time), None):
            rates = [sum(pair) for pair in zip(earlier, rates, strict=True)]
        while len(self.recent) >= (1 if measured.sliced else REVISITED):
            del self.recent[next(iter(self.recent))]
        self.time, self.recent[str(window.time)] = window.time, rates
        packet_rate, bit_rate, *shape_rates = rates
        self.peak_packet_rate = max(self.peak_packet_rate, packet_rate)
        self.peak_bit_rate = max(self.peak_bit_rate, bit_rate)
        for index, shape in enumerate(SHAPES):
            if window.rising >> index & 1:
                self.peaks[shape.name] = max(self.peaks.get(shape.name, 0), shape_rates[index])
            if window.full >> index & 1 and shape.name not in self.usual:
                self.usual[shape.name] = window.usual[index] if window.ready else None
        # One window for each doubling of the flood's length.
        kept = len(self.sample)
        if window.full and kept < SAMPLE_ROWS and self.evidence["packets"] >= 2**kept * packets:
            self.sample.append([round(value, 2) for value in window.features])

    def report(self, name: StreamName, *, still_open: bool) -> Incident:
        """The next revision of the incident."""
        self.revision += 1
        self.reported_age = self.age
        evidence, subject = self.evidence, self.subject
        host = format_address(subject.high, subject.low, bool(subject.prefix))
        peer, own = (TARGET, SENDER) if subject.direction == OUTBOUND else (SENDER, TARGET)
        one_device = (subject.direction == OUTBOUND or self.inferred) and evidence.top_share(MAC) >= 0.9
        # Where no protocol is certain, as in a flood of random ones, there is none to name.
        protocol = evidence.heaviest(PROTOCOL)[0][1] if evidence.top_share(PROTOCOL) >= 0.5 else None
        return Incident(
            id=name.incident_id(host, subject.direction, self.detected),
            revision=self.revision,
            site=name.site,
            live=name.live,
            host=host,
            inferred=self.inferred,
            mac=format_mac(evidence.heaviest(MAC)[0][1]) if one_device else None,
            direction="outbound" if subject.direction == OUTBOUND else "inbound",
            vector=evidence.vector(),
            started=format_time(evidence["first"]),
            detected=format_time(self.detected + 999),  # rounded up, so that it covers all the data used
            ended=None if still_open else format_time(self.ended + 999),
            open=still_open,
            packets=_whole(evidence["packets"]),
            bytes=_whole(evidence["bytes"]),
            peak_packet_rate=round(self.peak_packet_rate, 1),
            peak_bit_rate=round(self.peak_bit_rate, 1),
            protocol=protocol,
            distinct_peers=round(min(evidence.distinct(peer), evidence["packets"])),
            top_peers=self._addresses(peer),
            top_hosts=self._addresses(own) if subject.prefix else [],
            top_src_ports=self._ports(SRC_PORT),
            top_dst_ports=self._ports(DST_PORT),
            model_version=self.model_version,
            score=round(self.score, 6) if self.model_version else None,
            threshold=round(self.threshold, 6) if self.model_version else None,
            reasons=[self._reason(shape.name, shape.text) for shape in SHAPES if shape.name in self.usual],
            lesson=Lesson({shape: round(rate, 1) for shape, rate in self.peaks.items()}, list(self.sample)),
        )

    def _addresses(self, aspect: int) -> list[Share]:
        heaviest = self.evidence.heaviest(aspect)[:TOP]
        return [Share(format_address(high, low), _whole(packets)) for high, low, packets in heaviest]

    def _ports(self, aspect: int) -> list[Share]:
        return [Share(str(port), _whole(packets)) for _, port, packets in self.evidence.heaviest(aspect)[:TOP]]

    def _reason(self, shape: str, text: str) -> Reason:
        seen, usual = self.peaks[shape], self.usual[shape]
        if usual is None:
            return Reason(shape, round(seen, 1), None, f"{text} {seen:,.0f}/s; too many for a host still being learned")
        against = f"usual at most {math.ceil(usual):,}/s" if usual else "usually none"
        return Reason(shape, round(seen, 1), round(usual, 1), f"{text} {seen:,.0f}/s; {against}")


def _whole(count: float) -> int:
    """A broken exporter's counters must still fit a database's integer."""
    return min(max(round(count), 1), 1 << 62) if count else 0
