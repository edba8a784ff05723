"""The failures that a user is told about in one line, without a traceback."""


class FloodmarkError(Exception):
    exit_status: int


class InputError(FloodmarkError, ValueError):
    """A file, message or setting is wrong. The text names it and the cause."""

    exit_status = 2


class ServiceError(FloodmarkError):
    """Kafka, a database or another outside service failed."""

    exit_status = 3
