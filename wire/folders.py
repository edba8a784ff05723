"""Where a producer keeps what must outlive it."""

import os
from pathlib import Path


def state_folder() -> Path:
    # Unlike Path.home(), this does not fail for a service account that has no home.
    return Path(os.environ.get("XDG_STATE_HOME") or os.path.expanduser("~/.local/state"), "floodmark")  # noqa: PTH111
