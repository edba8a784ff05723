"""Traffic time: microseconds since the Unix epoch inside, RFC 3339 outside."""

from datetime import UTC, datetime, timedelta

from wire.errors import InputError

SECOND = 1_000_000
LATEST = 253_402_300_000 * SECOND  # the end of the year 9999, past which RFC 3339 has no spelling
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


def format_time(time: int) -> str:
    """UTC to the millisecond. These strings sort in time order."""
    return (_EPOCH + timedelta(microseconds=int(time))).isoformat(timespec="milliseconds").replace("+00:00", "Z")


def parse_time(text: str) -> int:
    """A time without an offset is UTC."""
    try:
        moment = datetime.fromisoformat(text)
    except ValueError:
        raise InputError(f"{text!r} is not a time such as 2026-01-31T12:00:00Z") from None
    return (moment.replace(tzinfo=moment.tzinfo or UTC) - _EPOCH) // timedelta(microseconds=1)
