"""The framing of NetFlow v5, NetFlow v9 (RFC 3954) and IPFIX (RFC 7011): a header, then sets."""

import struct
from typing import NamedTuple

from wire.times import SECOND

V5, V9, IPFIX = 5, 9, 10
FIRST_DATA_SET = 256  # a data set has its template's id; lower ids hold templates
TEMPLATE_SETS = {V9: (0, 1), IPFIX: (2, 3)}  # of flows, of options
NO_UPTIME = -1

_V5_HEADER, _V5_RECORD = struct.Struct(">HHIIIIHH"), 48
_V9_HEADER, _IPFIX_HEADER, _SET_HEADER = struct.Struct(">HHIIII"), struct.Struct(">HHIII"), struct.Struct(">HH")


class Message(NamedTuple):
    version: int
    domain: int  # observation domain, source id or engine
    sequence: int
    exported: int  # by the exporter's clock
    uptime: int  # milliseconds, at export
    sampling: int  # v5 only; 0 if not given
    sets: list[tuple[int, bytes]]  # each one's id and body
    size: int  # of what made sense
    whole: bool


def parse_message(data: bytes) -> Message | None:
    """None unless `data` starts as one of the three. What stands before a damaged set is kept."""
    version = data[1] if len(data) >= _IPFIX_HEADER.size and not data[0] else 0
    if version == IPFIX:
        _, length, seconds, sequence, domain = _IPFIX_HEADER.unpack_from(data)
        sets, size = _sets(data, _IPFIX_HEADER.size, min(length, len(data)), TEMPLATE_SETS[IPFIX])
        whole = _IPFIX_HEADER.size <= length <= len(data) and not data[size:length].strip(b"\0")
        message = Message(IPFIX, domain, sequence, seconds * SECOND, NO_UPTIME, 0, sets, size, whole)
    elif version == V9 and len(data) >= _V9_HEADER.size:
        _, _, uptime, seconds, sequence, domain = _V9_HEADER.unpack_from(data)
        sets, size = _sets(data, _V9_HEADER.size, len(data), TEMPLATE_SETS[V9])
        message = Message(V9, domain, sequence, seconds * SECOND, uptime, 0, sets, size, not data[size:].strip(b"\0"))
    elif version == V5 and len(data) >= _V5_HEADER.size + _V5_RECORD:
        _, count, uptime, seconds, nanoseconds, sequence, engine, sampling = _V5_HEADER.unpack_from(data)
        size, exported = _V5_HEADER.size + count * _V5_RECORD, seconds * SECOND + nanoseconds // 1000
        if not count or size > len(data):
            return None  # a DNS message may start with a 5 too, and with no template to check, only its size tells
        sets = [(FIRST_DATA_SET, data[_V5_HEADER.size : size])]
        # The top two bits of the sampling field are its mode.
        message = Message(V5, engine, sequence, exported, uptime, sampling & 0x3FFF, sets, size, True)
    else:
        return None
    return message if message.sets or message.whole else None


def _sets(data: bytes, at: int, end: int, template_sets: tuple[int, int]) -> tuple[list[tuple[int, bytes]], int]:
    sets = []
    while at + _SET_HEADER.size <= end:
        set_id, length = _SET_HEADER.unpack_from(data, at)
        if not _SET_HEADER.size <= length <= end - at or (set_id < FIRST_DATA_SET and set_id not in template_sets):
            break
        sets.append((set_id, data[at + _SET_HEADER.size : at + length]))
        at += length
    return sets, at
