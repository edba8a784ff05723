"""Installs outside the checkout. Their dependencies are borrowed from this environment, which saves minutes."""

import os
import subprocess
import sys
import sysconfig
import tomllib
from concurrent.futures import ThreadPoolExecutor
from importlib import metadata
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from floodmark.broker import free_port
from tests.kafka_fixtures import read_topic, wait_until
from tests.packets import craft
from tests.support import ROOT, json_lines, program
from wire import topics


def pins(name):
    return dict(line.split("==") for line in (ROOT / "deploy" / f"{name}-requirements.txt").read_text().split())


def run(*words, status=0, **options):
    done = subprocess.run(list(map(str, words)), capture_output=True, text=True, timeout=600, **options)
    assert done.returncode == status and "Traceback" not in done.stderr, done.stderr
    return done


def install(folder, source, distributions):
    """The path of the command, in a new environment that has floodmark and these distributions alone."""
    run(sys.executable, "-m", "venv", "--without-pip", folder)
    run(program("uv"), "pip", "install", "--no-deps", "--python", folder / "bin" / "python", source)
    packages = Path(sysconfig.get_path("purelib", vars={"base": folder}))
    for distribution in distributions:
        for top in {file.parts[0] for file in distribution.files} - {"..", "__pycache__"}:
            if not (packages / top).exists():
                (packages / top).symlink_to(distribution.locate_file(top))
    return folder / "bin" / "floodmark"


def needed_by(name, extras=()):
    """What installing this would bring with it."""
    for requirement in map(Requirement, metadata.requires(name) or ()):
        if not requirement.marker or any(requirement.marker.evaluate({"extra": extra}) for extra in ("", *extras)):
            yield metadata.distribution(requirement.name)
            yield from needed_by(requirement.name, requirement.extras)


def declared():
    return list(map(Requirement, tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]))


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    run(program("uv"), "build", "--wheel", "--out-dir", folder, ROOT)
    return next(folder.glob("*.whl"))


def test_the_demo_runs_from_a_wheel_and_from_a_git_url(wheel, tmp_path):
    distributions = {}
    for requirement in declared():
        needed = [metadata.distribution(requirement.name), *needed_by(requirement.name, requirement.extras)]
        distributions |= {distribution.name: distribution for distribution in needed}

    def demo(name, source):
        command = install(tmp_path / name, source, distributions.values())
        return json_lines(run(command, "demo", "--json", cwd=tmp_path / name).stdout)

    with ThreadPoolExecutor() as pool:
        for incidents in pool.map(demo, ["wheel", "git"], [wheel, f"git+{ROOT.as_uri()}"]):
            assert {"syn_flood", "ntp_amplification"} <= {incident["vector"] for incident in incidents}


def test_the_pins_cover_the_project_and_name_no_url():
    site, central = pins("site"), pins("central")
    assert all(central[canonicalize_name(each.name)] in each.specifier for each in declared()), "run deploy/pin.sh"
    assert site.items() <= central.items()
    assert not {"torch", "scikit-learn", "river", "scipy"} & site.keys()
    assert not any(name.startswith("nvidia") or "/" in name + version for name, version in central.items())


def test_a_site_needs_only_its_pinned_packages(wheel, brokers, tmp_path):
    command = install(tmp_path / "site", wheel, map(metadata.distribution, pins("site")))
    options = {"cwd": tmp_path, "env": os.environ | {"FLOODMARK_BROKERS": brokers, "XDG_STATE_HOME": str(tmp_path)}}
    assert "No module named 'torch'" in subprocess.getoutput(f"{command.with_name('python')} -c 'import torch'")

    (tmp_path / "a.pcap").write_bytes(craft.pcap(craft.steady(20)))
    run(command, "replay", "a.pcap", "--site", "replayed", "--speed", "max", **options)
    assert "no-such-port" in run(command, "capture", "no-such-port", status=2, **options).stderr
    commands = [["simulate", "--sites", "1"], ["collect", "--listen", f"127.0.0.1:{free_port()}"]]
    services = [subprocess.Popen([command, *words], stderr=subprocess.PIPE, text=True, **options) for words in commands]
    try:
        assert "listening" in services[1].stderr.readline()
        wait_until(lambda: len({message.key for message in read_topic(brokers, topics.RECORDS)}) == 2, "both sites")
    finally:
        for service in services:
            service.terminate()
        logs = [service.communicate(timeout=60)[1] for service in services]
    assert [service.returncode for service in services] == [0, 0], logs
