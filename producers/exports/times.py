"""When exported flows began and ended, from whichever of the many time fields their template has."""

import numpy as np
from numpy.typing import NDArray

from producers.exports.messages import NO_UPTIME
from producers.exports.template import Values
from wire.times import LATEST, SECOND

Times = NDArray[np.int64]

MILLISECOND = 1000
WRAP = 1 << 32  # of an uptime in milliseconds: 49.7 days
_AHEAD = 600_000  # milliseconds by which a line card's uptime may lead the header's, rather than lag by a wrap
_NTP_TO_UNIX = 2_208_988_800


def spans(values: Values, exported: Times, uptime: Times) -> tuple[Times, Times]:
    """A record that tells no time is placed at its export."""
    start, end = _absolute(values, "start", exported), _absolute(values, "end", exported)
    duration = _duration(values)
    if "end_uptime" in values:
        end = np.where(end, end, _from_uptime(values, exported, uptime))
    elif duration is not None:
        end = np.where((end == 0) & (start > 0), start + duration, end)
    for fallback in (_absolute(values, "observed", exported), exported):
        end = np.where(end, end, fallback)
    start = np.where(start, start, end if duration is None else np.maximum(end - duration, 0))
    return np.minimum(start, end), end


def _absolute(values: Values, edge: str, exported: Times) -> Times:
    """0 where the record does not say."""
    if (ntp := values.get(f"{edge}_ntp")) is not None:
        seconds = ((ntp >> 32).astype(np.int64) - _NTP_TO_UNIX) % (1 << 32)  # NTP's seconds wrap in 2036
        fraction = ((ntp & 0xFFFFFFFF) * SECOND + (1 << 31) >> 32).astype(np.int64)
        return np.where(ntp, seconds * SECOND + fraction, 0)
    for unit, scale in (("ms", MILLISECOND), ("s", SECOND)):
        if f"{edge}_{unit}" in values:
            return _scaled(values[f"{edge}_{unit}"], scale)
    if f"{edge}_ago" in values:
        return exported - _scaled(values[f"{edge}_ago"], 1)
    return np.zeros_like(exported)


def _duration(values: Values) -> Times | None:
    duration = None
    if "start_uptime" in values and "end_uptime" in values:
        difference = (values["end_uptime"] - values["start_uptime"]).astype(np.int32)  # right across a wrap too
        duration = np.maximum(difference, 0).astype(np.int64) * MILLISECOND
    for name, scale in (("duration_us", 1), ("duration_ms", MILLISECOND)):
        if duration is None and name in values:
            duration = _scaled(values[name], scale)
    return duration


def _from_uptime(values: Values, exported: Times, uptime: Times) -> Times:
    """IPFIX headers have no uptime. Without a boot time to stand in for it, the result is 0."""
    if "boot_ms" in values:
        boot = _scaled(values["boot_ms"], MILLISECOND)
        uptime = np.where(boot, (exported - boot) // MILLISECOND % WRAP, uptime)
    age = (uptime - (values["end_uptime"] % WRAP).astype(np.int64) + _AHEAD) % WRAP - _AHEAD
    return np.where(uptime == NO_UPTIME, 0, np.maximum(exported - age * MILLISECOND, 0))


def _scaled(numbers: NDArray[np.uint64], scale: int) -> Times:
    """Microseconds. What is too large stays too large, and does not overflow."""
    return np.minimum(numbers, LATEST // scale + 1).astype(np.int64) * scale
