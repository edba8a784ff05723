"""Charts as SVG geometry, drawn on the server, so that a page or a report needs no script to show them."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import groupby

from sinks.describe import amount
from sinks.store.series import Series
from sinks.streams import MINUTE
from wire.times import LATEST, format_time

WIDTH, HEIGHT = 600, 100


@dataclass(frozen=True)
class Trace:
    name: str
    line: str
    area: str


@dataclass(frozen=True)
class Chart:
    traces: list[Trace]
    y_labels: list[str]  # top, middle, bottom
    x_labels: list[str]  # left, middle, right
    tips: list[str]  # one for each point


def chart(series: Series | None, *names: str, log: bool = False) -> Chart | None:
    """Each value holds for its whole step, so the lines are stairs."""
    columns = {name: series.values.get(name, []) for name in names} if series else {}
    known = [value for values in columns.values() for value in values if value and 0 < value < math.inf]
    if not (series and known):
        return None
    height, labels = (_logarithmic if log else _linear)(known)
    count = len(columns[names[0]])
    tips = [
        f"{_place(series, at)}: "
        + ", ".join(f"{name.replace('_', ' ')} {amount(values[at] or 0)}" for name, values in columns.items())
        for at in range(count)
    ]
    return Chart(
        [_trace(name, values, height) for name, values in columns.items()],
        [amount(label) if label >= 0.001 or not label else f"{label:.0e}" for label in labels],
        [_place(series, at) for at in (0, count // 2, count)],
        tips,
    )


def _linear(values: Sequence[float]) -> tuple[Callable[[float], float], list[float]]:
    magnitude = 10.0 ** math.floor(math.log10(max(values)))
    top = magnitude * next((step for step in (1, 2, 3, 4, 6, 8) if step * magnitude >= max(values)), 10)
    return lambda value: value / top, [top, top / 2, 0]


def _logarithmic(values: Sequence[float]) -> tuple[Callable[[float], float], list[float]]:
    low, high = math.floor(math.log10(min(values)) - 0.05), math.ceil(math.log10(max(values)) + 0.05)
    low -= (high - low) % 2  # so that the middle label is round too
    labels = [10.0**power for power in (high, (low + high) / 2, low)]
    return lambda value: (math.log10(value) - low) / (high - low) if value > 0 else 0, labels


def _trace(name: str, values: Sequence[float | None], height: Callable[[float], float]) -> Trace:
    width = WIDTH / len(values)
    line = area = ""
    for missing, run in groupby(enumerate(values), lambda point: point[1] is None):
        if not missing:
            steps = [(at, HEIGHT * (1 - min(1, height(value or 0)))) for at, value in run]
            stairs = "".join(f"V{y:.1f}H{(at + 1) * width:.1f}" for at, y in steps)
            left = steps[0][0] * width
            line += f"M{left:.1f} {steps[0][1]:.1f}{stairs}"
            area += f"M{left:.1f} {HEIGHT}{stairs}V{HEIGHT}Z"
    return Trace(name, line, area)


def _place(series: Series, index: int) -> str:
    at = series.start + index * series.step
    if series.by_row:
        return f"row {at:,}"
    time = format_time(min(at, LATEST))
    return f"{time[5:10]} {time[11:16]}" if series.step > MINUTE else time[11 : 16 if series.step == MINUTE else 19]
