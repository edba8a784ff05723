"""`floodmark incidents`: read the store, and say what an incident was."""

from typing import Annotated

import typer

from floodmark.cli import options, sites
from floodmark.cli.sites import inherited, operating

TABLE_ROWS = 200

app = typer.Typer()
incidents = typer.Typer()
app.add_typer(incidents, name="incidents")
app.add_typer(sites.sites, name="sites")

Id = Annotated[str, typer.Argument(metavar="ID", help="As listed by `floodmark incidents`.")]


@incidents.callback(invoke_without_command=True)
def list_incidents(
    context: typer.Context,
    store: options.Store = options.DEFAULT_STORE,
    json: options.Json = False,
    site: Annotated[str | None, options.not_a_setting("--site", metavar="NAME", help="At this site.")] = None,
    host: Annotated[str | None, options.not_a_setting("--host", metavar="IP", help="On this host.")] = None,
    only_open: Annotated[bool, options.not_a_setting("--open", help="Not yet ended.")] = False,
    since: Annotated[
        str | None, options.not_a_setting("--since", metavar="TIME", help="Started at or after this time.")
    ] = None,
) -> None:
    """List the stored incidents, oldest first, or act on one."""
    if context.invoked_subcommand:
        inherited(context)
        return
    from floodmark import display
    from sinks.store import Store, queries
    from wire.codec import encode_event

    search = queries.Search(site, host, state="open" if only_open else None, since=since)
    with Store(store, create=False) as opened:
        if json:
            for incident in queries.all_incidents(opened, search):
                print(encode_event(incident).decode())
            return
        latest = queries.latest_incidents(opened, search, TABLE_ROWS + 1)
    display.print_incidents([stored.incident for stored in reversed(latest[:TABLE_ROWS])], json=False)
    if not latest:
        print("No incidents.")
    elif len(latest) > TABLE_ROWS:
        display.say(f"These are the latest {TABLE_ROWS}; --json prints them all.")


@incidents.command()
def show(incident_id: Id, store: options.Store = options.DEFAULT_STORE, json: options.Json = False) -> None:
    """Print an incident in full, with its reasons and a suggested nftables rule."""
    import orjson

    from sinks import describe
    from sinks.store import Store, queries

    with Store(store, create=False) as opened:
        stored = queries.find_incident(opened, incident_id)
    if json:
        print(orjson.dumps(describe.document(stored.incident) | {"review": stored.review}).decode())
    else:
        print(f"{describe.report(stored.incident)}\nReview: {stored.review or 'none yet'}")


@incidents.command()
def acknowledge(incident_id: Id, store: options.Store = options.DEFAULT_STORE) -> None:
    """Show others that someone is dealing with an incident."""
    with operating(store) as operator:
        print(operator.acknowledge(incident_id))


@incidents.command()
def benign(incident_id: Id, store: options.Store = options.DEFAULT_STORE, brokers: options.Brokers = None) -> None:
    """Say that an incident was no attack, so that its site learns that traffic."""
    with operating(store, brokers) as operator:
        print(operator.benign(incident_id))
