"""Keep reading a file as it grows, and go on to its successor when it is rotated."""

import io
import os
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import IO, Any

from producers.files.sources import Source, files_in

POLL_SECONDS = 0.05
FOLDER_POLL_SECONDS = 0.5
_REMEMBERED = 4096  # bytes before the read position; if they change, the file was emptied and written anew


def follow_file(path: Path) -> Iterator[Source]:
    """Each file that comes to have this name, like `tail -F`."""

    def replaced(file: io.FileIO) -> bool:
        # Until the writer has moved to the new file, it may still add to the old one.
        with suppress(OSError):
            status = path.stat()
            return status.st_size > 0 and not os.path.samestat(status, os.fstat(file.fileno()))
        return False

    while True:
        yield Source(str(path), partial(_open, path, replaced), None)
        time.sleep(POLL_SECONDS)


def follow_folder(folder: Path, first_time: Callable[[Path], int | None]) -> Iterator[Source]:
    """The folder's files by the time of their first record, so one that is renamed or compressed is not read again."""
    watch = _Folder(folder, first_time)
    while True:
        if path := watch.move_on():
            yield Source(str(path), partial(_open, path, lambda _: watch.has_later()), None)
        else:
            time.sleep(POLL_SECONDS)


class _Folder:
    def __init__(self, folder: Path, first_time: Callable[[Path], int | None]) -> None:
        self._folder, self._first_time = folder, first_time
        self._times: dict[tuple[Path, int], int | None] = {}
        self._current = -1
        self._next_look = 0.0

    def has_later(self) -> bool:
        return bool(self._later())

    def move_on(self) -> Path | None:
        self._current, path = min(self._later(), default=(self._current, None))
        return path

    def _later(self) -> list[tuple[int, Path]]:
        if time.monotonic() >= self._next_look:
            known, self._times = self._times, {}
            for path in files_in(self._folder):
                with suppress(FileNotFoundError):
                    key = path, path.stat().st_mtime_ns
                    self._times[key] = known[key] if key in known else self._first_time(path)
            self._next_look = time.monotonic() + FOLDER_POLL_SECONDS
        return [(first, path) for (path, _), first in self._times.items() if first and first > self._current]


def _open(path: Path, superseded: Callable[[io.FileIO], bool]) -> IO[bytes]:
    return io.BufferedReader(_Tail(io.FileIO(path), superseded))


class _Tail(io.RawIOBase):
    """Waits at the end of the file for as long as more may come."""

    def __init__(self, file: io.FileIO, superseded: Callable[[io.FileIO], bool]) -> None:
        self._file, self._superseded = file, superseded
        self._last = b""

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        finished = False
        while os.pread(self._file.fileno(), len(self._last), self._file.tell() - len(self._last)) == self._last:
            if count := self._file.readinto(buffer):
                self._last = (self._last + buffer[:count][-_REMEMBERED:])[-_REMEMBERED:]
                return count
            if finished:
                break
            if not (finished := self._superseded(self._file)):
                time.sleep(POLL_SECONDS)
        return 0

    def close(self) -> None:
        self._file.close()
        super().close()
