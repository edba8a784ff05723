"""Events into rows. Writing an event again changes nothing."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace
from typing import Any, cast

import sqlalchemy as sa

from sinks.store import schema
from sinks.store.database import insert, upsert
from wire.codec import decode_event, encode_event
from wire.events import Control, Event, Heartbeat, Incident, Silence, SiteStatus


def write_events(connection: sa.Connection, events: Iterable[Event], now: str, from_kafka: bool) -> None:
    of_kind: dict[type, list[Any]] = defaultdict(list)
    for event in events:
        of_kind[type(event)].append(event)
    if incidents := of_kind[Incident]:
        _write_incidents(connection, incidents, now)
        # An incident can overtake its site's first status, which travels on another topic.
        sites = {(incident.site, incident.live) for incident in incidents}
        first = [SiteStatus(site=site, live=live, state="learning", time=None) for site, live in sites]
        rows = [_site_row(status, from_kafka) for status in first]
        connection.execute(insert(connection, schema.sites).on_conflict_do_nothing(), rows)
    upsert(connection, schema.sites, [_site_row(status, from_kafka) for status in of_kind[SiteStatus]])
    # A worker whose clock is ahead must not seem alive after it has stopped.
    upsert(
        connection,
        schema.workers,
        [{"worker": beat.worker, "time": min(beat.time, now)} for beat in of_kind[Heartbeat]],
    )
    for silence in of_kind[Silence]:
        _write_silence(connection, silence)
    for control in of_kind[Control]:
        _write_control(connection, control, now)


def close_abandoned(connection: sa.Connection, updated_before: str, now: str) -> None:
    """A run that was killed never closes its incidents. Workers resume their live ones, so those are left alone."""
    incidents, sites = schema.incidents, schema.sites
    query = schema.CURRENT.join(sites, (sites.c.site == incidents.c.site) & (sites.c.live == incidents.c.live)).where(
        schema.IS_OPEN, incidents.c.updated < updated_before, ~(sites.c.live & sites.c.from_kafka)
    )
    if found := [cast(Incident, decode_event(body)) for body in connection.scalars(query.limit(1000))]:
        _write_incidents(connection, [replace(each, revision=each.revision + 1, open=False) for each in found], now)


def _fields(event: Event, *names: str) -> dict[str, Any]:
    return {name: getattr(event, name) for name in names}


def _body(event: Event) -> dict[str, str]:
    return {"body": encode_event(event).decode()}


def _site_row(status: SiteStatus, from_kafka: bool) -> dict[str, Any]:
    searched = _fields(status, "site", "live", "state", "time", "model_version", "device_count")
    return searched | _body(status) | {"from_kafka": from_kafka}


def _write_incidents(connection: sa.Connection, incidents: list[Incident], now: str) -> None:
    upsert(connection, schema.history, [_fields(each, "id", "revision") | _body(each) for each in incidents])
    names = ("id", "revision", "site", "live", "host", "direction", "vector", "open")
    statement = insert(connection, schema.incidents)
    changes = {name: statement.excluded[name] for name in (*names, "updated")}
    newer = statement.excluded.revision >= schema.incidents.c.revision
    rows = [_fields(incident, *names) | {"time": incident.started or now, "updated": now} for incident in incidents]
    connection.execute(statement.on_conflict_do_update(index_elements=["id"], set_=changes, where=newer), rows)


def _write_silence(connection: sa.Connection, silence: Silence) -> None:
    statement = insert(connection, schema.silences).values(_fields(silence, "id", "site", "started", "ended"))
    ended = sa.func.coalesce(statement.excluded.ended, schema.silences.c.ended)
    connection.execute(statement.on_conflict_do_update(index_elements=["id"], set_={"ended": ended}))


def _write_control(connection: sa.Connection, control: Control, now: str) -> None:
    row = _fields(control, "id", "site") | _body(control) | {"time": now}
    connection.execute(insert(connection, schema.controls).values(row).on_conflict_do_nothing())
    if control.incident:
        marked = schema.incidents.c.id == control.incident.id
        connection.execute(schema.incidents.update().where(marked).values(review="benign"))
