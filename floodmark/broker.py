"""A single-node Apache Kafka on loopback, for trials and tests."""

import base64
import shutil
import socket
import subprocess
import tempfile
import time
import uuid
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Self

from floodmark.kafka_jars import java_command
from wire.errors import InputError, ServiceError

HOST = "127.0.0.1"
START_SECONDS = 180
STOP_SECONDS = 30

_JAVA_OPTIONS = ("-Xms64m", "-Xmx512m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1", "-XX:-UsePerfData")
_LOG_OPTIONS = ("-Dorg.slf4j.simpleLogger.defaultLogLevel=warn", "-Dorg.slf4j.simpleLogger.showDateTime=true")

# The pipe to this shell closes however its parent dies, even by SIGKILL. A line on it calls the guard off.
_GUARD = 'read line || { kill -KILL "$1"; [ -z "$2" ] || { sleep 1; rm -rf "$2"; }; }'

_PROPERTIES = {
    "process.roles": "broker,controller",
    "node.id": "1",
    "controller.listener.names": "CONTROLLER",
    "inter.broker.listener.name": "PLAINTEXT",
    "auto.create.topics.enable": "false",
    "group.initial.rebalance.delay.ms": "0",
    "offsets.topic.num.partitions": "1",
    "offsets.topic.replication.factor": "1",
    "transaction.state.log.num.partitions": "1",
    "transaction.state.log.replication.factor": "1",
    "transaction.state.log.min.isr": "1",
    "share.coordinator.state.topic.replication.factor": "1",
    "share.coordinator.state.topic.min.isr": "1",
    "log.cleaner.dedupe.buffer.size": str(16 << 20),
}


def free_port() -> int:
    with socket.create_server((HOST, 0)) as probe:
        return int(probe.getsockname()[1])


class Broker:
    """Use it in a `with` block, within which it can be stopped and started again.

    Port 0 is any free port. Without `data`, the topics last as long as the block. `listeners` adds ports by
    security protocol, `properties` go into server.properties, and `format_options` to Kafka's storage tool.
    """

    def __init__(
        self,
        port: int = 0,
        data: Path | None = None,
        *,
        listeners: Mapping[str, int] | None = None,
        properties: Mapping[str, str] | None = None,
        format_options: Sequence[str] = (),
    ) -> None:
        self.port = port or free_port()
        self.address = f"{HOST}:{self.port}"
        self._data = data
        self._listeners = {"PLAINTEXT": self.port, **(listeners or {})}
        self._properties = properties or {}
        self._format_options = format_options
        self._running: tuple[subprocess.Popen[bytes], subprocess.Popen[bytes]] | None = None

    def __enter__(self) -> Self:
        self._java = [*java_command(), *_JAVA_OPTIONS, *_LOG_OPTIONS]
        self.folder = (self._data or Path(tempfile.mkdtemp(prefix="floodmark-kafka-"))).absolute()
        self.log = self.folder / "broker.log"
        try:
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.stop(kill=self._data is None)
        if self._data is None:
            shutil.rmtree(self.folder, ignore_errors=True)

    @property
    def alive(self) -> bool:
        return self._running is not None and self._running[0].poll() is None

    def start(self) -> None:
        """Returns once clients can connect."""
        self._check_port()
        settings = self._write_settings()
        with self.log.open("wb") as log:
            if not (self.folder / "logs" / "meta.properties").exists():
                cluster = base64.urlsafe_b64encode(b"f" + uuid.uuid4().bytes[1:]).decode().rstrip("=")
                arguments = ["format", "--cluster-id", cluster, "--config", settings, *self._format_options]
                if subprocess.call([*self._java, "kafka.tools.StorageTool", *arguments], stdout=log, stderr=log):
                    raise self.failure("could not prepare its folder")
            java = subprocess.Popen(
                [*self._java, "kafka.Kafka", settings],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        leftovers = self.folder if self._data is None else ""
        command = ["/bin/sh", "-c", _GUARD, "kafka-guard", str(java.pid), str(leftovers)]
        self._running = java, subprocess.Popen(command, stdin=subprocess.PIPE, start_new_session=True)
        self._await_port()

    def stop(self, *, kill: bool = False) -> None:
        if self._running is None:
            return
        java, guard = self._running
        java.terminate()
        try:
            java.wait(0 if kill else STOP_SECONDS)
        except subprocess.TimeoutExpired:
            java.kill()
            java.wait()
        guard.communicate(b"\n")
        self._running = None

    def failure(self, what: str) -> ServiceError:
        """An error that ends with the last thing of note in Kafka's log."""
        lines = [line for line in self.log.read_text(errors="replace").splitlines() if line[:1].strip()]
        return ServiceError(f"Kafka {what}: {' '.join(lines[-2:]) or 'its log is empty'}")

    def _check_port(self) -> None:
        try:
            socket.create_server((HOST, self.port)).close()
        except OSError as error:
            raise ServiceError(f"cannot listen on {self.address}: {error.strerror}") from None

    def _write_settings(self) -> str:
        controller = free_port()
        listeners = ",".join(f"{name}://{HOST}:{port}" for name, port in self._listeners.items())
        properties = {
            **_PROPERTIES,
            "log.dirs": str(self.folder / "logs"),
            "controller.quorum.voters": f"1@{HOST}:{controller}",
            "listeners": f"{listeners},CONTROLLER://{HOST}:{controller}",
            "advertised.listeners": listeners,
            "listener.security.protocol.map": ",".join(
                ["CONTROLLER:PLAINTEXT", *(f"{n}:{n}" for n in self._listeners)]
            ),
            **self._properties,
        }
        path = self.folder / "server.properties"
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
            path.write_text("".join(f"{name}={_escape(value)}\n" for name, value in properties.items()))
        except OSError as error:
            raise InputError(f"{self.folder}: cannot keep Kafka's data there: {error.strerror}") from None
        return str(path)

    def _await_port(self) -> None:
        deadline = time.monotonic() + START_SECONDS
        while self.alive and time.monotonic() < deadline:
            with socket.socket() as probe:
                if probe.connect_ex((HOST, self.port)) == 0:
                    return
            time.sleep(0.05)
        raise self.failure("did not start")


def _escape(value: str) -> str:
    """Java reads properties as Latin-1 with backslash escapes, and a folder's name can hold anything."""
    units = memoryview(value.encode("utf-16")).cast("H")[1:]
    return "".join(chr(unit) if 32 <= unit < 127 and chr(unit) != "\\" else f"\\u{unit:04x}" for unit in units)
