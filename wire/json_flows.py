"""A flow as a JSON object, both ways: what `floodmark flows` prints is what files and Kafka clients may send."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from wire.addresses import format_addresses, format_mac
from wire.columns import MAX_COUNT, Columns, protocol_number
from wire.records import Flows

# Each whole-numbered field that may be left out: its default, and its largest value.
_OPTIONAL = {
    "packets": (1, MAX_COUNT),
    "bytes": (0, MAX_COUNT),
    "tcp_flags": (0, 0xFF),
    "fragment": (0, 1),
    "sampling": (1, 0xFFFFFFFF),
    "flows": (1, 0xFFFFFFFF),
    "peers": (1, 0xFFFFFFFF),
}
TEXT_FIELDS = ("start", "end", "src", "dst", "src_mac")
NUMBER_FIELDS = ("src_port", "dst_port", "protocol", *_OPTIONAL)


def format_flows(flows: Flows) -> bytes:
    """One line of JSON for each record."""
    if not len(flows):
        return b""
    macs = pa.array(flows["src_mac"]).dictionary_encode()
    spelled = pa.array([f'"{format_mac(mac)}"' if mac else "null" for mac in macs.dictionary.to_pylist()])
    start, end = (
        pc.binary_replace_slice(pa.array(flows[name], pa.timestamp("us")).cast(pa.string()), 10, 11, "T")
        for name in ("start", "end")
    )
    src, dst = (format_addresses(flows[f"{side}_high"], flows[f"{side}_low"]) for side in ("src", "dst"))
    parts = ['{"start":"', start, 'Z","end":"', end, 'Z","src":"', src, '","dst":"', dst, '"']
    for name in NUMBER_FIELDS:
        parts += [f',"{name}":', pa.array(flows[name]).cast(pa.string())]
    lines = pc.binary_join_element_wise(*parts, ',"src_mac":', spelled.take(macs.indices), "}\n", "")
    return bytes(lines.buffers()[2][: pc.sum(pc.binary_length(lines)).as_py()])


def parse_flows(columns: Columns) -> Flows:
    """A record for each row, spoiled or not."""
    flows = columns.conversations("src", "dst", "src_port", "dst_port")
    start, end = columns.times("start"), columns.times("end", 0)
    flows["start"], flows["end"] = start, np.where(end == 0, start, end)
    columns.spoil(flows["end"] < start, "end", "no earlier than start")
    flows["protocol"] = columns.lookup("protocol", protocol_number, "a number from 0 to 255, or a name such as tcp")
    flows["src_mac"] = columns.macs("src_mac")
    for name, (default, limit) in _OPTIONAL.items():
        counts = columns.counts(name, default, limit)
        flows[name] = counts if name == "packets" else np.maximum(counts, default)
    return flows
