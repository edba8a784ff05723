"""A stream as blocks of whole lines, large from a file and prompt from a pipe."""

from collections.abc import Callable, Iterator
from io import BufferedIOBase
from typing import BinaryIO, cast

BLOCK_BYTES = 4 << 20
MAX_LINE_BYTES = 1 << 20

Unreadable = Callable[[int, str], None]  # takes a number of lines, and what is wrong with the first


def blocks(stream: BinaryIO, unreadable: Unreadable) -> Iterator[bytes]:
    """Each block is valid UTF-8 and ends with a line end."""
    rest, too_long = b"", False
    while data := cast(BufferedIOBase, stream).read1(BLOCK_BYTES):
        if cut := (data.rfind(b"\n") + 1 or data.rfind(b"\r") + 1):
            first = data.find(data[cut - 1]) + 1 if too_long else 0
            yield as_utf8(rest + memoryview(data)[first:cut])
            rest, too_long = b"", False
        if not too_long:
            rest += data[cut:]
        if len(rest) > MAX_LINE_BYTES:
            unreadable(1, f"the line is longer than {MAX_LINE_BYTES:,} bytes")
            rest, too_long = b"", True
    if rest:
        yield as_utf8(rest + b"\n")


def as_utf8(block: bytes) -> bytes:
    return block if block.isascii() else block.decode("utf-8-sig", "replace").encode()
