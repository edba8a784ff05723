"""The numbers behind the charts. Every answer has a bounded number of points."""

import math
from dataclasses import dataclass
from typing import Any

import sqlalchemy as sa

from sinks.store import Store
from sinks.store.queries import rows
from sinks.store.schema import series, streams, verdicts
from sinks.streams import MINUTE
from wire.events import Incident
from wire.times import LATEST, SECOND, parse_time

POINTS = 120
LONGEST_INCIDENT = 240 * MINUTE  # of a longer one, the latest part is shown
SAMPLED_ROWS = 2400
STREAMS = 100  # of one site, the newest; each restart without Kafka and each replay makes one


@dataclass(frozen=True)
class Series:
    """Evenly spaced points from `start`, in microseconds or, for feature rows, in positions. None is a gap."""

    start: int
    step: int
    values: dict[str, list[float | None]]
    by_row: bool = False


def site_series(store: Store, site: str, live: bool, minutes: int, until: int = LATEST) -> Series | None:
    """Packets a second and the percentage suspicious, up to the site's latest traffic. Of replays, only one counts."""
    last = sa.select(sa.func.max(series.c.minute)).where(series.c.stream == streams.c.id, series.c.minute <= until)
    own = _streams(site, live).add_columns(last.scalar_subquery()).order_by(streams.c.id.desc()).limit(STREAMS)
    if not (ends := [(stream, minute) for stream, minute in rows(store, own) if minute]):
        return None
    end = max(minute for _, minute in (ends if live or until < LATEST else ends[:1]))
    earliest = max(1, end - (minutes - 1) * MINUTE)
    recent = [stream for stream, minute in ends if earliest <= minute <= end][: None if live else 1]
    names = ("inbound_packets", "outbound_packets", "suspicious", "verdicts")
    query = sa.select(series.c.minute, *(sa.func.sum(series.c[name]) for name in names)).group_by(series.c.minute)
    return _rates(rows(store, query.where(series.c.stream.in_(recent), series.c.minute.between(earliest, end))))


def surroundings(store: Store, incident: Incident) -> Series | None:
    """Its site's traffic from ten minutes before it to ten after. A prefix has no verdicts of its own to show."""
    if not incident.started:
        return None
    start = parse_time(incident.started) - 10 * MINUTE
    end = min(LATEST - 1, parse_time(incident.ended) + 10 * MINUTE if incident.ended else start + LONGEST_INCIDENT)
    found = site_series(store, incident.site, incident.live, (end - start) // MINUTE + 1, until=end)
    return found if found and found.start + found.step * len(found.values["inbound"]) > start else None


def _rates(minutes: list[Any]) -> Series | None:
    if not minutes:
        return None
    start, end = min(row.minute for row in minutes), max(row.minute for row in minutes) + MINUTE
    step = MINUTE * math.ceil((end - start) / MINUTE / POINTS)
    sums = {at: [0.0] * 4 for at in range(start, end, step)}
    for minute, *amounts in minutes:
        at = minute - (minute - start) % step
        sums[at] = [total + amount for total, amount in zip(sums[at], amounts, strict=True)]
    points = []
    for at, (inbound, outbound, suspicious, count) in sums.items():
        seconds = min(step, end - at) / SECOND
        points.append((inbound / seconds, outbound / seconds, 100 * suspicious / count if count else None))
    return _series(start, step, ("inbound", "outbound", "suspicious"), points)


def incident_series(store: Store, incident: Incident) -> Series | None:
    """From the suspicious verdicts around it, while they are kept."""
    if incident.rows:
        return _row_series(store, incident, *incident.rows)
    if not (incident.host and incident.started):
        return None
    started = parse_time(incident.started)
    own = (
        verdicts.c.stream.in_(_streams(incident.site, incident.live)),
        verdicts.c.host == incident.host,
        verdicts.c.direction == incident.direction,
    )
    ended = parse_time(incident.ended) if incident.ended else _latest(store, own) or started
    started = max(started, ended - LONGEST_INCIDENT)
    margin = max(3 * SECOND, (ended - started) // 10)
    start, end = max(0, started - margin) // SECOND * SECOND, min(LATEST - MINUTE, ended + margin * (not incident.open))
    step = SECOND * max(1, math.ceil((end - start) / SECOND / POINTS))
    within = verdicts.c.time.between(start, end)
    points = _points(store, verdicts.c.time, start, end, step, (*own, within))
    rates = [(packets / step * SECOND, *scores) for packets, *scores in points]
    return _series(start, step, ("packet_rate", "score", "threshold"), rates)


def _row_series(store: Store, incident: Incident, first: int, last: int) -> Series | None:
    holders = sa.select(verdicts.c.stream).where(
        verdicts.c.stream.in_(_streams(incident.site, incident.live)), verdicts.c.position == first
    )
    if not (found := rows(store, holders.order_by(verdicts.c.stream.desc()).limit(1))):
        return None
    sample = verdicts.c.position.in_(range(first, last + 1, 1 + (last - first) // SAMPLED_ROWS))
    step = 1 + (last - first) // POINTS
    points = _points(store, verdicts.c.position, first, last, step, (verdicts.c.stream == found[0].stream, sample))
    return _series(first, step, ("score", "threshold"), [point[1:] for point in points], by_row=True)


def _streams(site: str, live: bool) -> sa.Select[Any]:
    return sa.select(streams.c.id).filter_by(site=site, live=live)


def _latest(store: Store, conditions: tuple[Any, ...]) -> int | None:
    time: int | None = rows(store, sa.select(sa.func.max(verdicts.c.time)).where(*conditions))[0][0]
    return time


def _points(store: Store, axis: Any, start: int, end: int, step: int, conditions: tuple[Any, ...]) -> list[Any]:
    """Packets, top score and threshold for each step. A recording that was replayed twice counts once."""
    index = ((axis - start) // step).label("point")
    measures = sa.func.sum(verdicts.c.packets), sa.func.max(verdicts.c.score), sa.func.max(verdicts.c.threshold)
    query = sa.select(index, *measures).where(*conditions).group_by(sa.column("point"), verdicts.c.stream)
    if not (
        found := {at: (packets or 0, *rest) for at, packets, *rest in rows(store, query.order_by(verdicts.c.stream))}
    ):
        return []
    return [found.get(at, (0, None, None)) for at in range((end - start) // step + 1)]


def _series(start: int, step: int, names: tuple[str, ...], points: list[Any], by_row: bool = False) -> Series | None:
    columns = zip(names, map(list, zip(*points, strict=True)), strict=True)
    return Series(start, step, dict(columns), by_row) if points else None
