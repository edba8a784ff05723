"""docker-compose.yml's commands, settings and health checks, run as local processes."""

import os
import re
import subprocess
import sys
from collections import ChainMap, defaultdict
from contextlib import ExitStack

import httpx
import yaml

from floodmark import broker
from floodmark.kafka_jars import KAFKA_VERSION
from tests.kafka_fixtures import wait_until
from tests.support import ROOT, program

SERVICES = yaml.safe_load((ROOT / "docker-compose.yml").read_text())["services"]


class Container:
    """A service with its addresses moved to free loopback ports, and its volume to a folder."""

    def __init__(self, name, folder, ports):
        self.service = SERVICES[name]
        self.process = None
        self._ports = ChainMap({"9464": broker.free_port()}, ports)  # each has its own metrics port
        self._home = folder / self.service.get("volumes", [name])[0].partition(":")[0]
        (self._home / "floodmark").mkdir(parents=True, exist_ok=True)
        self.settings = {key: self._local(value) for key, value in self.service.get("environment", {}).items()}
        image = {"PATH": f"{sys.prefix}/bin:{os.environ['PATH']}", "XDG_STATE_HOME": str(self._home)}
        self._options = {"env": os.environ | image | self.settings, "cwd": self._home / "floodmark"}

    def start(self):
        words = [*self.service.get("entrypoint", ["floodmark"]), *self.service["command"]]
        self.process = subprocess.Popen(list(map(self._local, words)), **self._options)

    def healthy(self):
        assert self.process is None or self.process.poll() is None
        check = self.service["healthcheck"]["test"][1:]
        return subprocess.run(list(map(self._local, check)), capture_output=True, **self._options).returncode == 0

    def _local(self, text):
        text = text.replace("$$", "$").replace("/var/lib", str(self._home))
        address = r"(?:kafka|0\.0\.0\.0|127\.0\.0\.1)([:/])(\d{4,5})"
        return re.sub(address, lambda found: f"127.0.0.1{found[1]}{self._ports[found[2]]}", text)


def test_an_attack_on_a_simulated_site_reaches_the_console(tmp_path, monkeypatch):
    program("java")
    ports = defaultdict(broker.free_port)
    kafka = Container("kafka", tmp_path, ports)
    assert kafka.service["image"] == f"apache/kafka:{KAFKA_VERSION}"
    # As the image's start script does, and with nothing of the trial broker's own settings.
    properties = {key.removeprefix("KAFKA_").lower().replace("_", "."): value for key, value in kafka.settings.items()}
    monkeypatch.setattr(broker, "_PROPERTIES", {})

    with ExitStack() as cleanup:
        cleanup.enter_context(broker.Broker(ports["9092"], properties=properties))
        started = {"kafka": [kafka]}
        for name, service in list(SERVICES.items())[1:]:
            for needed in service["depends_on"]:
                wait_until(lambda needed=needed: all(each.healthy() for each in started[needed]), needed, 400)
            started[name] = [
                Container(name, tmp_path, ports) for _ in range(service.get("deploy", {}).get("replicas", 1))
            ]
            for container in started[name]:
                container.start()
                cleanup.callback(container.process.wait)
                cleanup.callback(container.process.kill)

        (console,) = started["console"]
        wait_until(console.healthy, "the console")
        url = f"http://127.0.0.1:{ports['8410']}/api/incidents"
        assert httpx.get(url, trust_env=False).status_code == 401
        token = (tmp_path / "store" / "floodmark" / "console-token").read_text().strip()
        headers = {"Authorization": f"Bearer {token}"}
        wait_until(lambda: "syn_flood" in httpx.get(url, headers=headers, trust_env=False).text, "an incident", 240)

        for name in list(started)[:0:-1]:
            for container in started[name]:
                container.process.terminate()
                assert container.process.wait(int(container.service["stop_grace_period"][:-1])) == 0, name
