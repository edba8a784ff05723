"""The wall clock, in the units of traffic time, and a timer for work that recurs."""

import math
import time


def now() -> int:
    return time.time_ns() // 1000


class Timer:
    """Due at first, and again `seconds` after each restart."""

    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self._restarted = -math.inf

    @property
    def due(self) -> bool:
        return time.monotonic() - self._restarted >= self._seconds

    def restart(self) -> None:
        self._restarted = time.monotonic()
