"""The store's tables. Times are RFC 3339 text, except in verdicts and roll-ups, where they are microseconds."""

from typing import Any

from sqlalchemy import (
    REAL,
    BigInteger,
    Boolean,
    Column,
    Computed,
    Double,
    Index,
    Integer,
    MetaData,
    Table,
    Text,
    select,
    true,
)

VERSION = 1
metadata = MetaData()


def _key(name: str, kind: Any = Text) -> Column[Any]:
    return Column(name, kind, primary_key=True)


def _required(name: str, kind: Any = Text) -> Column[Any]:
    return Column(name, kind, nullable=False)


about = Table("floodmark", metadata, _required("version", Integer), _required("store_id"))

# The columns that have few values, as one. Any search on them is then a short read for each kind that matches.
_KIND = (
    "vector || ' ' || direction || CASE WHEN live THEN ' live ' ELSE ' replay ' END"
    " || CASE WHEN open THEN 'open ' ELSE 'ended ' END || coalesce(review, 'new')"
)

# Only what is searched by. The rest is in the history, which keeps this table quick to scan.
incidents = Table(
    "incidents",
    metadata,
    _key("id"),
    _required("revision", BigInteger),
    _required("site"),
    _required("live", Boolean),
    Column("host", Text),
    _required("direction"),
    _required("vector"),
    _required("time"),  # when it started or, for feature rows without times, when it was first stored
    _required("open", Boolean),
    _required("updated"),  # by the wall clock
    Column("review", Text),  # acknowledged or benign
    Column("kind", Text, Computed(_KIND, persisted=True)),
    Index("incidents_by_time", "time", "id"),
    *(Index(f"incidents_by_{name}", name, "time", "id") for name in ("site", "host", "kind")),
)
IS_OPEN = incidents.c.open == true()
Index("open_incidents", *incidents.c["site", "live", "review"], sqlite_where=IS_OPEN, postgresql_where=IS_OPEN)

history = Table("incident_history", metadata, _key("id"), _key("revision", BigInteger), _required("body"))

CURRENT = select(history.c.body, incidents.c.review).join_from(
    incidents, history, (history.c.id == incidents.c.id) & (history.c.revision == incidents.c.revision)
)

sites = Table(
    "sites",
    metadata,
    _key("site"),
    _key("live", Boolean),
    _required("state"),
    Column("time", Text),
    _required("model_version", BigInteger),
    _required("device_count", BigInteger),
    _required("from_kafka", Boolean),  # if so, only the control topic reaches its detector
    _required("body"),
)

silences = Table("silences", metadata, _key("id"), _required("site"), _required("started"), Column("ended", Text))
Index("silences_by_site", silences.c.site, silences.c.started)

workers = Table("workers", metadata, _key("worker"), _required("time"))

maintenance = Table("maintenance", metadata, _key("site"), _required("until"))

# What each notifier must remember across a restart: the alerts that are firing, the hosts that are banned.
notes = Table("notifier_notes", metadata, _key("owner"), _key("key"), _required("body"))

controls = Table(
    "controls",
    metadata,
    _key("number", Integer),
    Column("id", Text, nullable=False, unique=True),
    Column("site", Text, nullable=False, index=True),
    _required("time"),
    _required("body"),
)

# `stored` is the wall clock, by which rows expire.
streams = Table(
    "streams",
    metadata,
    _key("id", Integer),
    _required("site"),
    _required("name"),
    _required("live", Boolean),
    _required("next_position", BigInteger),  # every verdict before this one has been counted
    _required("stored", BigInteger),
    Index("streams_by_name", "site", "name", "live", unique=True),
)

verdicts = Table(
    "verdicts",
    metadata,
    _key("stream", Integer),
    _key("position", BigInteger),
    Column("time", BigInteger),
    Column("host", Text),
    Column("direction", Text),
    *(Column(name, REAL) for name in ("packets", "bytes", "score", "threshold")),
    _required("model_version", BigInteger),
    _required("suspicious", Boolean),
    _required("flood", Boolean),
    Column("stored", BigInteger, nullable=False, index=True),
    sqlite_with_rowid=False,
)
_named = verdicts.c.host.is_not(None)
Index(
    "verdicts_by_host",
    verdicts.c.host,
    verdicts.c.stream,
    verdicts.c.time,
    sqlite_where=_named,
    postgresql_where=_named,
)

SERIES_SUMS = ("inbound_packets", "outbound_packets", "inbound_bytes", "outbound_bytes", "verdicts", "suspicious")
series = Table(
    "series",
    metadata,
    _key("stream", Integer),
    _key("minute", BigInteger),
    *(_required(name, Double) for name in SERIES_SUMS),
    Column("stored", BigInteger, nullable=False, index=True),
    sqlite_with_rowid=False,
)
