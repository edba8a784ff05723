"""Which of a table's columns are features, and why the others are left out."""

import re
from collections import defaultdict
from collections.abc import Sequence

from wire.errors import InputError
from wire.features import bind, column_key
from wire.records import MAX_COLUMNS

# Patterns match column keys. Of several label columns, the one that is first here gives the labels.
_LABELS = (
    "label",
    "attacktype",
    "attackcat(egory)?",
    "class",
    "(sub)?category",
    "target",
    "type",
    ".*label.*",
    "(is)?(attack|malicious|anomaly|benign)",
)
CONTEXT = {  # read for incidents, and never scored
    "src": "(source|src)(ip|addr(ess)?)|saddr|idorigh",
    "dst": "(destination|dst)(ip|addr(ess)?)|daddr|idresph",
    "src_port": "(source|src|s)port|idorigp",
    "dst_port": "(destination|dst|ds?)port|idrespp",
    "time": "timestamp|s?time|ts|(date|start)time|date",
}
_LEFT_OUT = {
    "labels": "|".join(_LABELS),
    "identifiers": "|".join(CONTEXT.values())
    + r"|(unnamed|indexlevel)\d*|index|(flow|row|u|pkseq)?id|device(id|name)?|(src|dst)ipdec|ltime|endtime|",
    # N-BaIoT's jitter means hold a Unix time on a channel's first packet, and each attack has its own dates.
    "giving the label away": r"simillarhttp|inbound|hhjitl[\d.]+mean",
    "repeats": "fwdheaderlength1",
}
_KAGGLE_INDEX = {"filename", "datacount", "featurecount"}  # data_summary.csv, beside N-BaIoT's tables


class Layout:
    """Columns go by their position, since names can repeat."""

    def __init__(self, names: Sequence[str], numeric: Sequence[bool], label: str | None = None) -> None:
        self.names = [name.strip() for name in names]
        self._keys = [column_key(name) for name in self.names]
        if set(self._keys) == _KAGGLE_INDEX:
            raise InputError("this is a list of a dataset's files, not a table of features")
        self.label = self.find(re.escape(column_key(label))) if label else self.find(*_LABELS)
        if label and self.label is None:
            raise InputError(f"there is no column {label!r}")
        self.left_out: dict[str, list[str]] = defaultdict(list)
        self.features = []
        for place, name in enumerate(self.names):
            if cause := self._why_left_out(place, numeric[place]):
                self.left_out[cause].append(name or f"column {place + 1}")
            else:
                self.features.append(place)
        if not 0 < len(self.features) <= MAX_COLUMNS:
            raise InputError(
                f"a table needs 1 to {MAX_COLUMNS:,} columns of numeric features, not {len(self.features)}"
            )
        self.features.sort(key=self._keys.__getitem__)
        self.columns = tuple(self.names[place] for place in self.features)
        bind(self.columns, self.columns)  # refuses two spellings of one name
        self.context = {role: at for role, pattern in CONTEXT.items() if (at := self.find(pattern)) is not None}

    def find(self, *patterns: str) -> int | None:
        found = (place for pattern in patterns for place, key in enumerate(self._keys) if re.fullmatch(pattern, key))
        return next(found, None)

    def describe_left_out(self) -> str:
        return "; ".join(f"{', '.join(names)} ({cause})" for cause, names in self.left_out.items())

    def _why_left_out(self, place: int, numeric: bool) -> str | None:
        if place == self.label:
            return "labels"
        if self.names.index(self.names[place]) < place:
            return "repeats"
        causes = (cause for cause, pattern in _LEFT_OUT.items() if re.fullmatch(pattern, self._keys[place]))
        return next(causes, None if numeric else "text")
