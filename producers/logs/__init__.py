"""Flow logs that sites already keep: Zeek, Suricata, nfdump, goflow2, and what `floodmark flows` prints."""

from collections.abc import Iterator
from typing import BinaryIO

from producers.logs.delimited import Delimited
from producers.logs.format import Format
from producers.logs.goflow import Goflow
from producers.logs.json_lines import JsonLines
from producers.logs.lines import blocks
from producers.logs.native import Native
from producers.logs.nfdump import Nfdump
from producers.logs.suricata import Suricata
from producers.logs.zeek import Zeek
from producers.tally import Tally
from wire.batch import Chunk
from wire.errors import InputError

UNREADABLE = "lines that cannot be read"
_FORMATS: tuple[type[Format], ...] = (Zeek, Suricata, Goflow, Nfdump, Native)
_HEAD_LINES = 100


def recognise(head: bytes) -> bool:
    return _syntax(head) is not None


def read(stream: BinaryIO, name: str, tally: Tally) -> Iterator[Chunk]:
    """Yield records as soon as their lines are complete. Raises InputError if there are lines but no flows."""
    syntax, flows_read, first_fault = None, 0, ""

    def unreadable(count: int, cause: str) -> None:
        nonlocal first_fault
        tally.skipped[UNREADABLE] += count
        if not first_fault:
            first_fault = cause
            tally.faults.append(f"{name}: skipped {UNREADABLE}; in the first, {cause}")

    for block in blocks(stream, unreadable):
        if not (syntax := syntax or _syntax(block)):
            continue  # a title, or the start of Zeek's header
        try:
            for columns in syntax.parse(block, unreadable):
                flows = syntax.format.flows(columns, tally)
                if columns.spoiled.any():
                    unreadable(int(columns.spoiled.sum()), next(columns.reasons())[1])
                flows_read += len(flows)
                tally.read["flows"] += len(flows)
                if len(flows):
                    yield Chunk(flows)
        except InputError as error:
            raise InputError(f"{name}: {error}") from None
    if not flows_read and (cause := first_fault or (syntax.format.why_empty if syntax else "it is not a flow log")):
        raise InputError(f"{name}: no flow could be read: {cause}")


def _syntax(head: bytes) -> JsonLines | Delimited | None:
    for line in head.removeprefix(b"\xef\xbb\xbf").splitlines()[:_HEAD_LINES]:
        syntax = JsonLines if line.lstrip().startswith(b"{") else Delimited
        if found := syntax.detect(line, _FORMATS):
            return found
    return None
