"""floodmark: a streaming DDoS detector for IoT fleets."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from floodmark.api import Detector, Incident, InputError, ScanResult, ServiceError, scan

__all__ = ["Detector", "Incident", "InputError", "ScanResult", "ServiceError", "scan"]


def __getattr__(name: str) -> object:
    """The API is imported on first use, so that the command line starts quickly."""
    if name not in __all__:
        raise AttributeError(f"module 'floodmark' has no attribute {name!r}")
    from floodmark import api

    return getattr(api, name)
