"""What every long-running command shares: JSON logs, a health and metrics endpoint, and a clean stop."""

import logging
import signal
import sys
import threading
import time
from collections.abc import Iterable
from contextlib import ExitStack
from socketserver import ThreadingMixIn
from typing import Self
from wsgiref.simple_server import WSGIRequestHandler, WSGIServer
from wsgiref.types import StartResponse, WSGIEnvironment

import orjson
from prometheus_client import make_wsgi_app

from wire.errors import ServiceError
from wire.settings import split_address
from wire.times import SECOND, format_time

STALL_SECONDS = 120  # without a beat, after which the process counts as stuck

_STANDARD_FIELDS = {*vars(logging.makeLogRecord({})), "message"}
log = logging.getLogger(__name__)


class Service:
    """Use it in a `with` block, in the main thread, and call `beat` on every turn of the main loop.

    SIGTERM or Ctrl-C sets `stop`; a second one ends the process at once. With an address, it serves /metrics
    (prometheus_client's default registry), /healthz (the loop is turning) and /readyz (and it can do its work).
    """

    def __init__(self, name: str, address: str | None = None) -> None:
        self.stop = threading.Event()
        self._name = name
        self._address = address
        self._last_beat = time.monotonic()
        self._ready = False
        self._metrics = make_wsgi_app()
        self._cleanup = ExitStack()

    def __enter__(self) -> Self:
        _log_as_json(self._name)
        if self._address:
            self._serve(self._address)
        for number in (signal.SIGTERM, signal.SIGINT):
            self._cleanup.callback(signal.signal, number, signal.signal(number, self._on_signal))
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()

    def beat(self, ready: bool = True) -> None:
        self._last_beat = time.monotonic()
        self._ready = ready

    def _on_signal(self, number: int, _: object) -> None:
        signal.signal(number, signal.SIG_DFL)
        self.stop.set()

    def _serve(self, address: str) -> None:
        try:
            server = _Server(split_address(address), _QuietHandler)
        except OSError as error:
            raise ServiceError(f"cannot serve metrics on {address}: {error.strerror}") from None
        server.set_app(self._respond)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        self._cleanup.callback(server.server_close)
        self._cleanup.callback(server.shutdown)
        log.info("serving metrics and health", extra={"port": server.server_port})

    def _respond(self, request: WSGIEnvironment, start: StartResponse) -> Iterable[bytes]:
        if request["PATH_INFO"] == "/metrics":
            page: Iterable[bytes] = self._metrics(request, start)
            return page
        alive = time.monotonic() - self._last_beat < STALL_SECONDS
        good = {"/healthz": alive, "/readyz": alive and self._ready}.get(request["PATH_INFO"])
        status = {True: "200 OK", False: "503 Service Unavailable", None: "404 Not Found"}[good]
        start(status, [("Content-Type", "text/plain")])
        return [f"{status}\n".encode()]


class _Server(ThreadingMixIn, WSGIServer):
    daemon_threads = True


class _QuietHandler(WSGIRequestHandler):
    timeout = 10

    def log_message(self, *_: object) -> None:
        """A scrape every few seconds is not news."""


class _JsonFormatter(logging.Formatter):
    def __init__(self, service: str) -> None:
        super().__init__()
        self._service = service

    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": format_time(int(record.created * SECOND)),
            "level": record.levelname.lower(),
            "service": self._service,
            "message": record.getMessage(),
            **{name: value for name, value in vars(record).items() if name not in _STANDARD_FIELDS},
        }
        if record.exc_info:
            line["exception"] = self.formatException(record.exc_info)
        return orjson.dumps(line, default=str).decode()


def _log_as_json(service: str) -> None:
    """One object a line on stderr. Whatever a call gives as `extra` becomes fields."""
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(_JsonFormatter(service))
    logging.basicConfig(level=logging.INFO, handlers=[handler], force=True)
    # kafka-python logs every retry as an error, and httpx logs URLs that may hold tokens.
    for library in ("kafka", "httpx"):
        logging.getLogger(library).setLevel(logging.CRITICAL)
