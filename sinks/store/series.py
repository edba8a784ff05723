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


@dataclass(frozen=True)
class Series:
    """Evenly spaced points from `start`, in microseconds or, for feature rows, in positions. None is a gap."""

    start: int
    step: int
    values: dict[str, list[float | None]]
    by_row: bool = False


def site_series(store: Store, site: str, live: bool, minutes: int) -> Series | None:
    """Packets a second and the suspicious share, up to the site's latest traffic. Of replays, the latest one."""
    own = _streams(site, live).limit(None if live else 1)
    last = sa.select(sa.func.max(series.c.minute)).where(series.c.stream == streams.c.id).scalar_subquery()
    ends = rows(store, own.add_columns(last))
    if not (end := max((minute or 0 for _, minute in ends), default=0)):
        return None
    earliest = end - (minutes - 1) * MINUTE
    recent = [stream for stream, minute in ends if (minute or 0) >= earliest]
    names = ("inbound_packets", "outbound_packets", "suspicious", "verdicts")
    query = sa.select(series.c.minute, *(sa.func.sum(series.c[name]) for name in names)).group_by(series.c.minute)
    found = rows(store, query.where(series.c.stream.in_(recent), series.c.minute >= max(1, earliest)))
    start = min(row.minute for row in found)
    step = MINUTE * math.ceil((end + MINUTE - start) / MINUTE / POINTS)
    sums = [[0.0] * 4 for _ in range(start, end + 1, step)]
    for minute, *amounts in found:
        index = (minute - start) // step
        sums[index] = [total + amount for total, amount in zip(sums[index], amounts, strict=True)]
    seconds = [min(step, end + MINUTE - at) / SECOND for at in range(start, end + 1, step)]
    points = [
        (inbound / length, outbound / length, suspicious / count if count else None)
        for (inbound, outbound, suspicious, count), length in zip(sums, seconds, strict=True)
    ]
    return _series(start, step, ("inbound", "outbound", "suspicious"), points)


def incident_series(store: Store, incident: Incident) -> Series | None:
    """From the suspicious verdicts around it, while they are kept."""
    if incident.rows:
        return _row_series(store, incident, *incident.rows)
    if not (incident.host and incident.started):
        return None
    started = parse_time(incident.started)
    own = (
        verdicts.c.stream.in_(_streams(incident.site, incident.live).order_by(None)),
        verdicts.c.host == incident.host.partition("/")[0],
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
        verdicts.c.stream.in_(_streams(incident.site, incident.live).order_by(None)), verdicts.c.position == first
    )
    if not (found := rows(store, holders.order_by(verdicts.c.stream.desc()).limit(1))):
        return None
    sample = verdicts.c.position.in_(range(first, last + 1, 1 + (last - first) // SAMPLED_ROWS))
    step = 1 + (last - first) // POINTS
    points = _points(store, verdicts.c.position, first, last, step, (verdicts.c.stream == found[0].stream, sample))
    return _series(first, step, ("score", "threshold"), [point[1:] for point in points], by_row=True)


def _streams(site: str, live: bool) -> sa.Select[Any]:
    return sa.select(streams.c.id).filter_by(site=site, live=live).order_by(streams.c.id.desc())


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
