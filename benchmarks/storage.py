"""Each sink on one input and on ten times as much, and the console's pages over a million incidents."""

import argparse
import itertools
import logging
import shutil
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path

import pyarrow as pa

from benchmarks.harness import COST_HEADINGS, Cost, measure_call, print_table
from floodmark.console.app import create_app
from floodmark.console.guard import Guard
from sinks import notify
from sinks.archive import Archive
from sinks.operator import Operator
from sinks.store import Store, schema
from sinks.store.database import append
from sinks.verdict_file import VerdictFile
from tests.sinks.made_up import START, incident, part, status, verdicts
from tests.sinks.servers import Postgres, web_server
from wire.codec import encode_event
from wire.events import Incident
from wire.times import SECOND, format_time
from wire.verdicts import Verdicts

PAGES = [
    "/",
    "/api/sites",
    "/site?name=site-7",
    "/incidents",
    "/incidents/long",
    "/incidents?before={middle}",
    "/incidents?state=open",
    "/incidents?site=site-7&state=ended",
    "/incidents?host=10.0.3.9",
    "/incidents?vector=udp_flood",
    # These match nothing, so no first page ends the search early.
    "/incidents?state=benign",
    "/incidents?live=false",
    "/incidents?vector=syn_flood&direction=outbound&state=new",
    "/incidents?direction=inbound&live=false&state=ended",
]
VECTORS = ("syn_flood", "syn_flood", "udp_flood", "dns_amplification", "icmp_flood")


def many_incidents(count: int, sites: int) -> Iterator[Incident]:
    """One every 30 seconds, over all the sites. The latest thousandth is open."""
    ended, ongoing = incident(ended=True), incident()
    for n in range(count):
        started, vector = START + (n - count) * 30 * SECOND, VECTORS[n // 7 % len(VECTORS)]
        is_open = n >= count * 0.999
        yield replace(
            ongoing if is_open else ended,
            id=incident_id(n),
            site=f"site-{n % sites}",
            host=f"10.0.{n % 17}.{n % 251}",
            direction="outbound" if vector == "udp_flood" else "inbound",
            vector=vector,
            started=format_time(started),
            ended=None if is_open else format_time(started + 60 * SECOND),
        )


def incident_id(number: int) -> str:
    return f"{number * 0x9E3779B97F4A7C15 % (1 << 64):016x}"  # scattered, as real ones are


def load(store: Store, incidents: list[Incident]) -> None:
    """The rows that Store.write makes, by the bulk path, which saves minutes on a million."""
    names = ("id", "revision", "site", "live", "host", "direction", "vector", "open")
    columns = {name: [getattr(each, name) for each in incidents] for name in names}
    started = [each.started for each in incidents]
    bodies = pa.array(map(encode_event, incidents), pa.string())
    history = pa.table({"id": columns["id"], "revision": columns["revision"], "body": bodies})
    with store.database.writing() as connection:
        append(connection, schema.incidents, pa.table(columns | {"time": started, "updated": started}))
        append(connection, schema.history, history)


def fill(store: Store, incidents: int, sites: int) -> None:
    """With ten minutes of verdicts for each site, a day for one, and an incident that lasted four hours."""
    made = many_incidents(incidents, sites)
    while batch := list(itertools.islice(made, 100_000)):
        load(store, batch)
    names = [f"site-{n}" for n in range(sites)]
    store.write(map(status, names), [verdicts(site=name) for name in names])
    long = incident("long", ended=True, site="site-7")
    day = replace(verdicts(86_400, "site-7", suspicious_every=1), stream="day")
    store.write([replace(long, ended=format_time(START + 4 * 3600 * SECOND))], [day])
    if "://" in store.database.name:
        with store.database.writing() as connection:
            connection.exec_driver_sql("ANALYZE")  # as autovacuum would have done by now


def time_pages(store: Store, incidents: int, repeats: int = 5) -> list[Cost]:
    web = create_app(store, Operator(store), Guard()).test_client()

    def get(page: str) -> None:
        assert web.get(page.format(middle=incident_id(incidents // 2))).status_code == 200

    return [measure_call(lambda page=page: get(page), repeats=repeats) for page in PAGES]


def time_sinks(folder: Path, stores: dict[str, Store], url: str) -> Iterator[list[object]]:
    fresh = map(str, itertools.count())

    def stream(count: int, suspicious_every: int) -> Callable[[], list[Verdicts]]:
        whole = verdicts(count, suspicious_every=suspicious_every)
        whole.rows["time"] = START + (whole.rows["time"] - START) // 50
        parts = [part(whole, start, start + 10_000) for start in range(0, count, 10_000)]
        return lambda: [replace(each, stream=name) for name in [next(fresh)] for each in parts]

    def news(count: int) -> list[Incident]:
        return [incident(next(fresh), ended=True) for _ in range(count)]

    def to_file(suffix: str, batches: list[Verdicts]) -> None:
        with VerdictFile(folder / f"verdicts.{suffix}") as file:
            for batch in batches:
                file.write([batch])

    writers = {name: lambda batches, store=store: store.write([], batches) for name, store in stores.items()}
    archive = Archive(folder / "archive")
    writers["Parquet archive"] = lambda batches: archive.write([], batches)
    writers |= {f"--verdicts {kind}": lambda batches, kind=kind: to_file(kind, batches) for kind in ("parquet", "csv")}
    for (name, write), every, count in itertools.product(writers.items(), (100, 1), (50_000, 500_000)):
        cost = measure_call(lambda write=write, make=stream(count, every): write(make()), repeats=3)  # noqa: B008
        yield [name, f"verdicts, {100 // every}% suspicious", count, *cost.cells()]

    tables = {"slack": {"url": url}, "alertmanager": {"url": url}, "webhook": {"url": url, "secret": "x" * 16}}
    tables |= {"ocsf": {"path": folder / "ocsf.jsonl"}}
    takers = stores | {sink.name: sink for sink in notify.notifiers(notify.configure(tables), stores["SQLite"])}
    for (name, sink), count in itertools.product(takers.items(), (500, 5000)):
        cost = measure_call(lambda sink=sink, count=count: sink.write(news(count), []), repeats=3)
        yield [name, "incidents", count, *cost.cells()]

    def ban(count: int) -> None:
        table = {"kind": "script", "path": shutil.which("true"), "armed": True}
        (hook,) = notify.notifiers(notify.configure({f"hook{next(fresh)}": table}), stores["SQLite"])
        hook.write([incident(next(fresh), host=f"10.0.0.{n + 1}") for n in range(count)], [])

    for count in (10, 100):
        yield ["script", "bans", count, *measure_call(lambda count=count: ban(count), repeats=3).cells()]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--incidents", type=int, default=1_000_000)
    parser.add_argument("--sites", type=int, default=1000)
    size = parser.parse_args()
    logging.getLogger("sinks.notify.script").setLevel(logging.ERROR)  # it announces every ban
    with tempfile.TemporaryDirectory() as scratch, Postgres() as postgres, web_server() as web:
        with Store(Path(scratch, "sinks.db")) as sqlite, Store(postgres.new_database()) as server:
            rows = time_sinks(Path(scratch), {"SQLite": sqlite, "PostgreSQL": server}, web.url)
            print_table("Sinks (PostgreSQL's own CPU time apart)", ["Sink", "Input", "Count", *COST_HEADINGS], rows)
        columns = []
        for location in (Path(scratch, "console.db"), postgres.new_database()):
            with Store(location) as store:
                fill(store, size.incidents, size.sites)
                costs = time_pages(store, size.incidents)
                columns += [[1000 * cost.wall for cost in costs], [1000 * cost.cpu for cost in costs]]
        title = f"Console with {size.sites:,} sites and {size.incidents:,} incidents, in ms"
        print_table(
            title, ["Page", "SQLite wall", "CPU", "PostgreSQL wall", "client CPU"], zip(PAGES, *columns, strict=True)
        )


if __name__ == "__main__":
    main()
