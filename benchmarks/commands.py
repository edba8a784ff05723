"""Whole commands as a user runs them: start-up, and a capture beside one ten times as long."""

import contextlib
import tempfile
from pathlib import Path

from benchmarks.harness import COST_HEADINGS, FLOODMARK, measure_command, print_table
from benchmarks.pcap import mixed, write_capture

MINUTES = 30
COMMANDS = (
    ["scan"],
    ["scan", "--verdicts", "verdicts.parquet"],
    ["scan", "--report", "report.html"],
    ["replay", "--speed", "max"],
    ["flows"],
    ["train", "--out", "model.safetensors"],
)


def start_up():
    small = write_capture(Path("small.pcap"), mixed(minutes=1))
    uncompiled = {"NUMBA_CACHE_DIR": "empty-cache"}
    yield ["`--help`", *measure_command([*FLOODMARK, "--help"]).cells()]
    yield ["`demo`, first run", *measure_command([*FLOODMARK, "demo"], repeats=1, env=uncompiled).cells()]
    yield ["`demo`", *measure_command([*FLOODMARK, "demo"], repeats=3).cells()]
    yield ["`scan` of one minute", *measure_command([*FLOODMARK, "scan", small]).cells()]


def growth():
    captures = [write_capture(Path(f"{minutes}.pcap"), mixed(minutes)) for minutes in (MINUTES, 10 * MINUTES)]
    for words in COMMANDS:
        costs = [measure_command([*FLOODMARK, *words, capture], repeats=3) for capture in captures]
        yield [f"`{' '.join(words[:2])}`", *(cell for cost in costs for cell in cost.cells())]


def main():
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        print_table("Start-up", ["Command", *COST_HEADINGS], start_up())
        headings = ["Command", *COST_HEADINGS, *(f"{heading}, 10x" for heading in COST_HEADINGS)]
        print_table(f"{MINUTES} minutes of 54 simulated devices, and ten times as long", headings, growth())


if __name__ == "__main__":
    main()
