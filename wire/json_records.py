"""Single JSON records, one to a Kafka message, from any client. Many are decoded at once into batches."""

import struct
from collections.abc import Sequence
from contextlib import suppress
from itertools import groupby
from operator import itemgetter
from typing import Any

import numpy as np
import orjson
import pyarrow as pa

from wire.addresses import parse_networks
from wire.arrow import FORMAT_VERSION, check_version
from wire.batch import Batch, Chunk, Origin, check_name
from wire.codec import MAX_LOCAL_PREFIXES
from wire.columns import Columns, column_of
from wire.errors import InputError
from wire.json_flows import NUMBER_FIELDS, TEXT_FIELDS, parse_flows
from wire.records import MAX_COLUMNS, Flows, Matrix, Rows

Reject = tuple[int, str]  # a message's place among those given, and what is wrong with it
_Record = dict[str, Any]
_FLOW_FIELDS = (*TEXT_FIELDS, *NUMBER_FIELDS)
_ENVELOPE: _Record = {
    "version": FORMAT_VERSION,
    "site": None,
    "source": "json",
    "live": True,
    "baseline": False,
    "local": [],
}
_SHAPING = frozenset({*_ENVELOPE, "features"})


def is_json(message: bytes) -> bool:
    """Whether a message on the records topic is meant as JSON, not as an lz4 batch."""
    return not message.startswith(b"\x04\x22\x4d\x18")


def named_site(message: bytes) -> str:
    """The site of a message that has no key."""
    records, _ = _objects([message], [])
    if not records or not isinstance(site := records[0].get("site"), str):
        raise InputError('a message needs its site\'s name as its key, or in the JSON field "site"')
    return check_name("site", site)


def decode_records(site: str, messages: Sequence[bytes]) -> tuple[list[Batch], list[Reject]]:
    """Batches in message order, and the messages that were refused."""
    batches, rejects = [], list[Reject]()
    records, places = _objects(messages, rejects)
    done = 0
    for _, group in groupby(records, _shape):
        alike = list(group)
        first, done = done, done + len(alike)
        try:
            batch, reasons = _batch(site, alike)
        except InputError as error:
            batch, reasons = None, dict.fromkeys(range(len(alike)), str(error))
        rejects += [(places[first + row], reason) for row, reason in reasons.items()]
        if batch and len(batch.chunk.records):
            batches.append(batch)
    return batches, sorted(rejects)


def _objects(messages: Sequence[bytes], rejects: list[Reject]) -> tuple[list[_Record], list[int]]:
    records, places = [], []
    for place, message in enumerate(messages):
        try:
            record = orjson.loads(message)
        except orjson.JSONDecodeError as error:
            rejects.append((place, f"neither an lz4 Arrow batch nor JSON: {error}"))
            continue
        if type(record) is dict:
            records.append(record)
            places.append(place)
        else:
            rejects.append((place, "a JSON record is one object"))
    return records, places


def _shape(record: _Record) -> object:
    """Neighbours with equal shapes share a batch."""
    if _SHAPING.isdisjoint(record):
        return "src" in record
    features = record.get("features")
    return "src" in record, features.keys() if type(features) is dict else features, [*map(record.get, _ENVELOPE)]


def _batch(site: str, records: list[_Record]) -> tuple[Batch, dict[int, str]]:
    first = records[0]
    origin, baseline = _envelope(site, first)
    if first.get("features") is None and "src" not in first:
        raise InputError('a JSON record is a flow, with "start", "src", "dst" and "protocol", or has "features"')
    reasons: dict[int, str] = {}
    flows = _flows(records, reasons) if "src" in first else None
    rows = None if first.get("features") is None else _features(records, reasons)
    good = np.ones(len(records), np.bool_)
    good[list(reasons)] = False
    if flows is not None and reasons:
        flows = flows[good]
    content = flows if rows is None else Rows(rows[0], rows[1][good], flows)
    assert content is not None
    return Batch(origin, 0, Chunk(content), baseline), reasons


def _envelope(site: str, record: _Record) -> tuple[Origin, bool]:
    given = {name: default if record.get(name) is None else record[name] for name, default in _ENVELOPE.items()}
    check_version(given["version"])
    if given["site"] not in (None, site):
        raise InputError(f"the record names the site {str(given['site'])[:40]!r}, but its key is {site!r}")
    source, live, baseline, local = itemgetter("source", "live", "baseline", "local")(given)
    if not (isinstance(source, str) and isinstance(live, bool) and isinstance(baseline, bool)):
        raise InputError('"source" is a string, and "live" and "baseline" are true or false')
    if not isinstance(local, list) or len(local) > MAX_LOCAL_PREFIXES or not all(type(one) is str for one in local):
        raise InputError(f'"local" is a list of at most {MAX_LOCAL_PREFIXES} prefixes')
    parse_networks(local)
    return Origin(check_name("site", site), check_name("source", source), "", live, tuple(local)), baseline


def _flows(records: list[_Record], reasons: dict[int, str]) -> Flows:
    columns = Columns(_flow_columns(records), len(records))
    flows = parse_flows(columns)
    reasons.update(columns.reasons())
    return flows


def _flow_columns(records: list[_Record]) -> dict[str, pa.Array]:
    used = set[str]().union(*records)
    names = [name for name in _FLOW_FIELDS if name in used]
    with suppress(pa.ArrowException, OverflowError):  # quickest, if every record has the first one's types
        kinds = {name: type(records[0].get(name)) for name in names}
        fields = {name: {int: pa.int64(), float: pa.float64()}.get(kind, pa.string()) for name, kind in kinds.items()}
        return dict(zip(names, pa.array(records, pa.struct(fields)).flatten(), strict=True))
    return {name: column_of([record.get(name) for record in records]) for name in names}


def _features(records: list[_Record], reasons: dict[int, str]) -> tuple[tuple[str, ...], Matrix]:
    if type(features := records[0]["features"]) is not dict or not 0 < len(features) <= MAX_COLUMNS:
        raise InputError(f'"features" is an object of 1 to {MAX_COLUMNS} numbers')
    names = tuple(sorted(features))  # JSON objects have no order
    pick = itemgetter(*names) if len(names) > 1 else dict.values
    pack = struct.Struct(f"{len(names)}d").pack
    packed = []
    for row, record in enumerate(records):
        values = pick(record["features"])
        try:
            packed.append(pack(*values))
        except struct.error:
            for name, value in zip(names, values, strict=True):
                if not isinstance(value, int | float | None):
                    reasons.setdefault(row, f"the feature {name[:40]!r} must be a number or null")
            packed.append(pack(*(value if isinstance(value, int | float) else np.nan for value in values)))
    with np.errstate(over="ignore"):
        return names, np.frombuffer(b"".join(packed)).astype(np.float32).reshape(-1, len(names))
