"""What tests in every folder need: the command, the public datasets, and outside programs."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parent.parent
SHARED = ROOT.parent / "shared"
DATA = SHARED / "data"
FLOODMARK = [sys.executable, "-m", "floodmark"]

needs_data = pytest.mark.skipif(not DATA.is_dir(), reason="the public datasets are not beside the checkout")


def unavailable(reason):
    """Skip the test, except in CI, which promises to have every outside program."""
    (pytest.fail if os.environ.get("FLOODMARK_TESTS_REQUIRE_PROGRAMS") else pytest.skip)(reason)


def program(*names):
    """The path of the first of these programs that is installed."""
    path = os.pathsep.join([os.environ["PATH"], "/usr/sbin", "/sbin"])
    found = next(filter(None, (shutil.which(name, path=path) for name in names)), None)
    return found or unavailable(f"{names[0]} is not installed")


def floodmark(*words, status=0, timeout=300, **options):
    """Run the command as a user would, and check how it ended."""
    run = subprocess.run([*FLOODMARK, *map(str, words)], capture_output=True, text=True, timeout=timeout, **options)
    assert "Traceback" not in run.stderr, run.stderr
    assert run.returncode == status, run.stderr
    return run


def json_lines(text):
    return [json.loads(line) for line in text.splitlines()]
