"""The SQL store: a SQLite file or a PostgreSQL database, from one piece of code. Reads are in `queries`."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Self, cast

import sqlalchemy as sa

from sinks import clock
from sinks.retention import STREAM_DAYS, Retention
from sinks.store import schema
from sinks.store.database import Database, upsert
from sinks.store.events import close_abandoned, write_events
from sinks.store.verdicts import write_verdicts
from sinks.streams import DAY, MINUTE
from wire.codec import decode_event
from wire.events import Control, Event
from wire.times import format_time
from wire.verdicts import Verdicts

EXPIRY_STEP = 20_000  # rows deleted in one transaction, so that writers never wait long
ABANDONED_AFTER = 60 * MINUTE  # an open incident is updated every few minutes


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

    def identity(self) -> str:
        """Names this store's position in Kafka, so that a new store starts from the oldest message."""
        with self.database.reading() as connection:
            return str(connection.scalar(sa.select(schema.about.c.store_id)))

    def notes(self, owner: str) -> dict[str, str]:
        query = sa.select(schema.notes.c.key, schema.notes.c.body).filter_by(owner=owner)
        with self.database.reading() as connection:
            return {row.key: row.body for row in connection.execute(query)}

    def change_notes(self, owner: str, changes: Mapping[str, str | None]) -> None:
        """None deletes a note."""
        kept = [{"owner": owner, "key": key, "body": body} for key, body in changes.items() if body is not None]
        with self.database.writing() as connection:
            upsert(connection, schema.notes, kept)
            if gone := [{"gone": key} for key, body in changes.items() if body is None]:
                connection.execute(schema.notes.delete().filter_by(owner=owner, key=sa.bindparam("gone")), gone)

    def acknowledge(self, incident_id: str) -> None:
        with self.database.writing() as connection:
            connection.execute(
                schema.incidents.update().filter_by(id=incident_id, review=None).values(review="acknowledged")
            )

    def set_maintenance(self, site: str, until: str) -> None:
        with self.database.writing() as connection:
            upsert(connection, schema.maintenance, [{"site": site, "until": until}])

    def expire(self, retention: Retention) -> bool:
        """Delete some of what is past its retention, and say whether more is left."""
        now = clock.now()
        ages = {schema.verdicts: retention.verdict_days, schema.series: retention.series_days}
        with self.database.writing() as connection:
            for table, days in ages.items():
                old = sa.select(*table.primary_key).where(table.c.stored < now - int(days * DAY)).limit(EXPIRY_STEP)
                deleted = connection.execute(table.delete().where(sa.tuple_(*table.primary_key).in_(old)))
                if deleted.rowcount == EXPIRY_STEP:
                    return True
            oldest = max(0, now - int(max(*ages.values(), STREAM_DAYS) * DAY))
            connection.execute(schema.streams.delete().where(schema.streams.c.stored < oldest))
            connection.execute(schema.silences.delete().where(schema.silences.c.ended < format_time(oldest)))
            connection.execute(schema.workers.delete().where(schema.workers.c.time < format_time(now - DAY)))
            close_abandoned(connection, format_time(now - ABANDONED_AFTER), format_time(now))
        return False
