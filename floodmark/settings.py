"""The TOML settings file. A flag beats FLOODMARK_* in the environment, which beats this file."""

import os
import tomllib
from pathlib import Path
from typing import Any

from wire.errors import InputError

FILE_VARIABLE = "FLOODMARK_CONFIG"
SECTIONS = {"kafka", "notify"}  # tables that are not named after a command


def load() -> dict[str, Any]:
    """The file's contents, or nothing if no file is named."""
    if not (path := os.environ.get(FILE_VARIABLE)):
        return {}
    try:
        return tomllib.loads(Path(path).read_text(encoding="utf-8-sig"))
    except (OSError, ValueError) as error:
        raise InputError(f"{path}: cannot read the settings: {error}") from None
