"""The SQL store: a SQLite file or a PostgreSQL database, from one piece of code. Reads are in `queries`."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Self, cast

import sqlalchemy as sa

from sinks import clock
from sinks.store import schema
from sinks.store.database import Database, upsert
from sinks.store.events import write_events
from sinks.store.verdicts import write_verdicts
from sinks.streams import DAY
from wire.codec import decode_event
from wire.events import Control, Event
from wire.times import format_time
from wire.verdicts import Verdicts

EXPIRY_STEP = 20_000  # rows deleted in one transaction, so that writers never wait long


@dataclass(frozen=True)
class Retention:
    """Days from when a row was stored. Incidents, their history and controls are kept for good."""

    verdict_days: float = 7
    series_days: float = 30


class Store:
    """Safe to share between threads. Nothing is opened until it is used or entered."""

    def __init__(self, location: str | Path, *, create: bool = True, from_kafka: bool = False) -> None:
        self.database = Database(str(location), create)
        self._from_kafka = from_kafka

    def __enter__(self) -> Self:
        with self.database.reading():
            return self

    def __exit__(self, *_: object) -> None:
        self.database.close()

    def write(self, events: Iterable[Event] = (), verdicts: Iterable[Verdicts] = ()) -> None:
        """One transaction, durable on return. What was written before counts once, however it is batched."""
        now = clock.now()
        with self.database.writing() as connection:
            write_events(connection, events, format_time(now), self._from_kafka)
            write_verdicts(connection, verdicts, now)

    def controls(self, site: str, after: int = 0) -> list[Control]:
        """The site's controls in the order they were given, without the first `after`."""
        query = sa.select(schema.controls.c.body).filter_by(site=site).order_by(schema.controls.c.number)
        with self.database.reading() as connection:
            return [cast(Control, decode_event(body)) for body in connection.scalars(query.offset(after))]

    def acknowledge(self, incident_id: str) -> None:
        with self.database.writing() as connection:
            connection.execute(
                schema.incidents.update().filter_by(id=incident_id, review=None).values(review="acknowledged")
            )

    def set_maintenance(self, site: str, until: int, note: str = "") -> None:
        with self.database.writing() as connection:
            upsert(connection, schema.maintenance, [{"site": site, "until": format_time(until), "note": note}])

    def expire(self, retention: Retention = Retention()) -> bool:
        """Delete some of what is past its retention, and say whether more is left."""
        now = clock.now()
        ages = {schema.verdicts: retention.verdict_days, schema.series: retention.series_days}
        with self.database.writing() as connection:
            for table, days in ages.items():
                old = sa.select(*table.primary_key).where(table.c.stored < now - int(days * DAY)).limit(EXPIRY_STEP)
                deleted = connection.execute(table.delete().where(sa.tuple_(*table.primary_key).in_(old)))
                if deleted.rowcount == EXPIRY_STEP:
                    return True
            # A stream is forgotten only when Kafka can hardly still hold a repeat of it.
            oldest = max(0, now - int(max(*ages.values(), Retention.series_days) * DAY))
            connection.execute(schema.streams.delete().where(schema.streams.c.stored < oldest))
            connection.execute(schema.silences.delete().where(schema.silences.c.ended < format_time(oldest)))
            connection.execute(schema.workers.delete().where(schema.workers.c.time < format_time(now - DAY)))
        return False
