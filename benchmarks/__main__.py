"""Run the benchmarks that are named, or all of them: every module here that defines `main`."""

import argparse
import os
import subprocess
import sys
from pathlib import Path

from benchmarks.harness import ONE_THREAD, describe_machine

HERE = Path(__file__).parent
NAMES = sorted(path.stem for path in HERE.glob("[!_]*.py") if "\ndef main(" in path.read_text())

parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(NAMES))
names = parser.parse_args().names or NAMES
if unknown := set(names) - set(NAMES):
    parser.error(f"no benchmark is called {', '.join(sorted(unknown))}; there are {', '.join(NAMES)}")

print(describe_machine(), flush=True)
failed = [
    name
    for name in names
    if subprocess.call([sys.executable, "-m", f"benchmarks.{name}"], cwd=HERE.parent, env=os.environ | ONE_THREAD)
]
sys.exit(f"failed: {', '.join(failed)}" if failed else 0)
