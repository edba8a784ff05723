"""Opening, updating and closing incidents. Python sees only the windows in which a bucket is rising."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

from detector.stream import StreamName
from detector.traffic import scans
from detector.traffic.episode import Episode, Subject
from detector.traffic.evidence import MAC, SENDER, TARGET, Evidence
from detector.traffic.meter import Alarm, Measured
from wire.events import Incident
from wire.times import SECOND
from wire.verdicts import OUTBOUND

MAX_OPEN = 256
MAX_CANDIDATES = 512
MAX_CLOSED = 16  # kept so that a late record joins its incident

# The quiet that ends an incident. It joins the pulses of a pulsing flood; exports come up to a minute later still.
PATIENCE, EXPORT_PATIENCE = 60 * SECOND, 120 * SECOND
LOOK = 2 * SECOND  # a candidate's evidence starts again after a pause this long, or after this long as a scan
LEAST_PACKETS = 40  # to tell a scan from a flood
SPREAD_HOSTS = 8  # a flood on fewer is reported host by host


class Tracker:
    def __init__(self, name: StreamName) -> None:
        self._name = name
        self._candidates: dict[Subject, Episode] = {}
        self._open: dict[Subject, Episode] = {}
        self._closed: list[Episode] = []
        self.counters: Counter[str] = Counter()

    def observe(
        self, window: Alarm, measured: Measured, score: float, threshold: float, version: int
    ) -> Iterator[Incident]:
        age, full = window.age, window.full
        yield from self.expire(age)
        subject = Subject(window.high, window.low, window.prefix, window.direction)
        if not subject.prefix and _prefix_of(subject) in self._open and subject not in self._open:
            return
        episode = self._open.get(subject) or self._candidate(subject, window)
        episode.gather(window, measured)
        episode.patience = max(episode.patience, PATIENCE if measured.sliced else EXPORT_PATIENCE)
        if not full:
            return
        episode.age, episode.ended = age, max(episode.ended, episode.evidence["last"])
        if subject in self._open:
            # Updates come more slowly as a flood goes on.
            if age - episode.reported_age >= min(5 * episode.revision, 300) * SECOND:
                yield episode.report(self._name, still_open=True)
        elif self._is_flood(episode):
            # A host that is still being learned fills a bucket only with the unmistakable.
            if window.ready and score <= threshold:
                self.counters["flood-shaped windows that the model found usual"] += 1
            else:
                episode.detected = window.latest
                episode.score, episode.threshold, episode.model_version = score, threshold, version
                yield from self._open_incident(episode)

    def expire(self, age: int) -> Iterator[Incident]:
        for episode in [episode for episode in self._open.values() if age - episode.age > episode.patience]:
            del self._open[episode.subject]
            self._closed = [*self._closed[1 - MAX_CLOSED :], episode]
            yield episode.report(self._name, still_open=False)

    def state(self) -> dict[str, Any]:
        groups = self._candidates.values(), self._open.values(), self._closed
        episodes = [[vars(episode) | {"evidence": episode.evidence.table} for episode in group] for group in groups]
        return {"episodes": episodes, "counters": self.counters}

    def load(self, state: dict[str, Any]) -> None:
        candidates, opened, self._closed = ([_restored(saved) for saved in group] for group in state["episodes"])
        self._candidates = {episode.subject: episode for episode in candidates}
        self._open = {episode.subject: episode for episode in opened}
        self.counters = Counter(state["counters"])

    def _candidate(self, subject: Subject, window: Alarm) -> Episode:
        episode, age = self._candidates.pop(subject, None), window.age
        if episode is None or abs(window.time - episode.time) > LOOK:
            episode = Episode(subject, bool(window.inferred))
        episode.age = age
        self._candidates[subject] = episode
        while age - (oldest := next(iter(self._candidates.values()))).age > PATIENCE:
            del self._candidates[oldest.subject]
        if len(self._candidates) > MAX_CANDIDATES:
            del self._candidates[oldest.subject]
            self.counters["candidates forgotten"] += 1
        return episode

    def _is_flood(self, episode: Episode) -> bool:
        evidence, subject = episode.evidence, episode.subject
        if evidence["packets"] < LEAST_PACKETS:
            return False
        port_scan = scans.is_port_scan(evidence, episode.scanned)
        if not subject.prefix or _is_spread(episode):
            if not (port_scan or scans.is_sweep(evidence, one_sender=subject.direction == OUTBOUND)):
                return True
            self.counters["windows of scans"] += 1
        # Look afresh, so that a flood is not lost among what came before it.
        if evidence["last"] - evidence["first"] >= LOOK:
            scanned = episode.scanned + evidence["packets"] if port_scan else 0
            self._candidates[subject] = Episode(subject, episode.inferred, episode.time, episode.age, scanned)
        return False

    def _open_incident(self, episode: Episode) -> Iterator[Incident]:
        if len(self._open) >= MAX_OPEN:
            self.counters["flood windows past the limit of open incidents"] += 1
            return
        del self._candidates[episode.subject]
        if earlier := next((closed for closed in self._closed if _overlap(closed, episode)), None):
            self._closed.remove(earlier)
            earlier.evidence.merge(episode.evidence)
            earlier.age, earlier.ended = episode.age, max(earlier.ended, episode.ended)
            episode = earlier
        self._open[episode.subject] = episode
        yield episode.report(self._name, still_open=True)


def _is_spread(episode: Episode) -> bool:
    evidence, outbound = episode.evidence, episode.subject.direction == OUTBOUND
    own = SENDER if outbound else TARGET
    # Bots are named one by one, unless they are one device spoofing its neighbours' addresses.
    if evidence.top_share(own) >= 0.5 or (outbound and evidence.top_share(MAC) < 0.9):
        return False
    return evidence.distinct(own) >= SPREAD_HOSTS - 0.5


def _prefix_of(subject: Subject) -> Subject:
    return Subject(subject.high, 0 if subject.high else subject.low & ~0xFF, 1, subject.direction)


def _overlap(closed: Episode, episode: Episode) -> bool:
    return bool(
        closed.subject == episode.subject
        and episode.evidence["first"] <= closed.ended + closed.patience
        and episode.ended >= closed.evidence["first"] - closed.patience
    )


def _restored(saved: dict[str, Any]) -> Episode:
    saved.update(subject=Subject(*saved["subject"]), evidence=Evidence(saved["evidence"]))
    return Episode(**saved)
