"""floodmark beside three simpler detectors on the same scenarios.

    python -m benchmarks.detection_baselines GRADER

GRADER is the script that lays attack captures over benign ones, with its traffic.toml beside it.
"""

import runpy
import sys
import tempfile
import tomllib
from collections import Counter
from pathlib import Path
from unittest import mock

import numpy as np

from benchmarks.harness import print_table
from detector.traffic.tracker import PATIENCE, Tracker
from floodmark.scanning import Findings, scan
from wire.addresses import format_address
from wire.records import SLICE
from wire.times import SECOND, format_time

# FastNetMon's defaults.
LIMIT_PACKETS, LIMIT_BITS = 20_000, 1e9


def incidents_of(verdicts: np.ndarray) -> list[dict[str, str]]:
    """Join a host's flagged windows as floodmark joins its flood windows."""
    incidents, last = [], {}
    for time, *subject in verdicts[["time", "host_high", "host_low", "direction"]].tolist():
        if time - last.get(tuple(subject), 0) > PATIENCE:
            incidents.append({"host": format_address(*subject[:2]), "detected": format_time(time + SLICE)})
        last[tuple(subject)] = time
    return incidents


def run_scan(capture: Path) -> tuple[list[dict[str, str]], np.ndarray]:
    findings, verdicts = Findings(), []
    for output in scan([capture]):
        findings.add(output)
        verdicts += [part.rows for part in output.verdicts]
    return [vars(incident) for incident in findings.incidents], np.concatenate(verdicts)


def detect(capture: Path) -> dict[str, list[dict[str, str]]]:
    incidents, verdicts = run_scan(capture)
    per_second, observe = SECOND / SLICE, Tracker.observe
    over = (verdicts["packets"] * per_second > LIMIT_PACKETS) | (8 * verdicts["bytes"] * per_second > LIMIT_BITS)
    with mock.patch.object(Tracker, "observe", lambda *given: observe(*given[:3], 1.0, 0.0, 0)):
        unconfirmed, _ = run_scan(capture)
    return {
        "floodmark": incidents,
        "Fixed limits": incidents_of(verdicts[over]),
        "The model without flood evidence": incidents_of(verdicts[verdicts["suspicious"] != 0]),
        "Flood evidence without the model": unconfirmed,
    }


def compare(path: Path) -> None:
    grader, cases = runpy.run_path(str(path)), tomllib.loads(path.with_name("traffic.toml").read_text())
    found, false, total = Counter[str](), Counter[str](), 0
    for scenario in cases["scenario"]:
        packets, floods = grader["compose"](scenario, cases["sites"], path.parent.parent / "data/traffic")
        total += len(floods)
        with tempfile.TemporaryDirectory() as folder:
            grader["write_capture"](capture := Path(folder, "scenario.pcap"), packets)
            for name, incidents in detect(capture).items():
                found[name] += sum(any(grader["belongs"](one, flood) for one in incidents) for flood in floods)
                false[name] += sum(not any(grader["belongs"](one, flood) for flood in floods) for one in incidents)
    rows = [[name, f"{found[name]} of {total}", f"{false[name]:,}"] for name in found]
    print_table("Detection beside simpler detectors", ["Detector", "Floods noticed", "False incidents"], rows)


if __name__ == "__main__":
    compare(Path(sys.argv[1]))
