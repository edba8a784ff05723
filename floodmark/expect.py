"""`scan --expect`: do the incidents match an earlier `--json` output, or a short list that someone wrote?"""

import ipaddress
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

import orjson

from sinks.mitigation import spell
from wire.errors import InputError
from wire.events import Incident
from wire.times import SECOND, format_time, parse_time
from wire.verdicts import DIRECTIONS

MAX_BYTES = 256 << 20
ROW_TOLERANCE = 100  # feature rows without times are placed by position
_VECTOR = re.compile(r"\w+_(flood|amplification|reflection)|anomaly")


@dataclass(frozen=True)
class Expected:
    """What is None matches anything."""

    host: str | None = None
    direction: str | None = None
    vector: str | None = None
    started: int | None = None
    detected: int | None = None
    ended: int | None = None
    rows: tuple[int, int] | None = None

    def __str__(self) -> str:
        times = [f"{name} {format_time(time)}" for name in _TIMES if (time := getattr(self, name)) is not None]
        rows = [f"rows {self.rows[0]} to {self.rows[1]}"] if self.rows else []
        return " ".join([*filter(None, (self.host, self.direction, self.vector)), *times, *rows])


def load(path: Path) -> list[Expected]:
    """JSON lines, a JSON array, or lines of words such as `192.168.1.20 inbound syn_flood`. Empty expects nothing."""
    try:
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
        # PowerShell's `>` writes UTF-16.
        text = data.decode("utf-16" if data.startswith((b"\xff\xfe", b"\xfe\xff")) else "utf-8-sig")
    except (OSError, ValueError) as error:
        raise InputError(f"{path}: cannot read the expected incidents: {getattr(error, 'strerror', error)}") from None
    if len(data) > MAX_BYTES:
        raise InputError(f"{path}: a list of expected incidents has at most {MAX_BYTES >> 20} MiB")
    expected = []
    for place, entry in _entries(text):
        try:
            expected.append(_expected(_line(entry) if isinstance(entry, str) else entry))
        except (TypeError, ValueError, AttributeError) as error:
            raise InputError(f"{path}, {place}: {error}") from None
    return expected


def compare(expected: Sequence[Expected], incidents: Iterable[Incident], tolerance_seconds: float = 5) -> list[str]:
    """One line for each difference. Each incident can meet one expectation; ids, sites and rates are not compared."""
    found = [_expected(vars(incident)) for incident in incidents]
    pairs = _pair(expected, found, tolerance_seconds * SECOND)
    met = set(pairs.values())
    missing = [f"- missing     {each}" for index, each in enumerate(expected) if index not in pairs]
    return missing + [f"+ unexpected  {each}" for index, each in enumerate(found) if index not in met]


def _pair(expected: Sequence[Expected], found: Sequence[Expected], tolerance: float) -> dict[int, int]:
    """As many pairs as there can be, so that a loose expectation never takes the incident that a strict one needs."""
    from scipy.sparse import csr_array
    from scipy.sparse.csgraph import maximum_bipartite_matching

    by_host: dict[str | None, list[int]] = {None: list(range(len(found)))}
    for index, each in enumerate(found):
        if each.host:
            by_host.setdefault(each.host, []).append(index)
    edges = [
        (row, column)
        for row, wanted in enumerate(expected)
        for column in by_host.get(wanted.host, ())
        if _meets(found[column], wanted, tolerance)
    ]
    if not edges:
        return {}
    graph = csr_array(([1] * len(edges), tuple(zip(*edges, strict=True))), shape=(len(expected), len(found)))
    matched = maximum_bipartite_matching(graph, perm_type="column").tolist()
    return {row: column for row, column in enumerate(matched) if column >= 0}


def _meets(found: Expected, wanted: Expected, tolerance: float) -> bool:
    if wanted.direction not in (None, found.direction) or wanted.vector not in (None, found.vector):
        return False
    for name in _TIMES:
        time, actual = getattr(wanted, name), getattr(found, name)
        if time is not None and (actual is None or abs(actual - time) > tolerance):
            return False
    if wanted.rows is None or wanted.started is not None:
        return True
    return found.rows is not None and all(abs(found.rows[end] - wanted.rows[end]) <= ROW_TOLERANCE for end in (0, 1))


def _entries(text: str) -> list[tuple[str, Any]]:
    try:
        whole = orjson.loads(text)
    except orjson.JSONDecodeError:
        lines = enumerate(map(str.strip, text.splitlines()), 1)
        return [(f"line {number}", line) for number, line in lines if line.strip(",;\t ") and line[0] != "#"]
    return [(f"entry {number}", entry) for number, entry in enumerate(whole if isinstance(whole, list) else [whole], 1)]


def _line(line: str) -> Any:
    if line.startswith(("{", "[")):
        return orjson.loads(line)
    entry: dict[str, str] = {}
    joined = re.sub(r"(\d{4}-\d\d-\d\d) (?=\d\d:\d\d(?![\da-f]))", r"\1T", line.partition("#")[0])
    for word in re.findall(r"[^\s,;\"]+", joined):
        if re.match(r"\d{4}-\d\d-\d\d", word):
            name = "ended" if "started" in entry else "started"
        elif word.lower() in DIRECTIONS:
            name = "direction"
        elif _VECTOR.fullmatch(word.lower()):
            name = "vector"
        elif re.search(r"\d\.\d|:", word):
            name = "host"
        else:
            raise InputError(f"{word!r} is not a host, a direction, a vector such as syn_flood, or a time")
        if name in entry:
            raise InputError(f"{word!r} is a second {name}; write one incident on each line")
        entry[name] = word
    return entry


def _expected(entry: Any) -> Expected:
    if not isinstance(entry, dict):
        raise InputError('an incident is a JSON object such as {"host": "192.168.1.20", "vector": "syn_flood"}')
    if unknown := entry.keys() - _KNOWN:  # a misspelt field would otherwise match anything
        raise InputError(f"an incident has no field {', '.join(sorted(unknown))}")
    expected = Expected(**{name: read(entry[name]) for name, read in _READERS.items() if entry.get(name) is not None})
    if expected == Expected():
        raise InputError(f"give at least one of {', '.join(_READERS)}")
    if expected.direction not in (None, *DIRECTIONS):
        raise InputError(f"a direction is inbound or outbound, not {expected.direction!r}")
    return expected


def _host(text: str) -> str:
    return spell(ipaddress.ip_network(str(text), strict=False))


def _rows(ends: Iterable[int]) -> tuple[int, int]:
    first, last = map(int, ends)
    return first, last


_TIMES = ("started", "detected", "ended")
_READERS: dict[str, Callable[[Any], Any]] = {
    "host": _host,
    "direction": lambda word: str(word).lower(),
    "vector": lambda word: str(word).lower(),
    **dict.fromkeys(_TIMES, lambda time: parse_time(str(time).upper())),
    "rows": _rows,
}
_KNOWN = {"version", "note", *(field.name for field in fields(Incident))}
