import subprocess
import sys

from tests.support import ROOT


def test_mangled_exports_logs_and_records_with_bounds_checking_on():
    run = subprocess.run([sys.executable, "-m", "benchmarks.fuzz_flow_sources", "500"], cwd=ROOT, capture_output=True)
    assert run.returncode == 0, run.stderr.decode()
