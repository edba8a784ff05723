"""`floodmark incidents`: read the store, and tell it what an incident was."""

import typer

from floodmark.cli import options

app = typer.Typer()
incidents = typer.Typer()
app.add_typer(incidents, name="incidents")


@incidents.callback(invoke_without_command=True)
def list_incidents(
    context: typer.Context, store: options.Store = options.DEFAULT_STORE, json: options.Json = False
) -> None:
    """List the stored incidents."""
    from floodmark import display
    from sinks.store import Store, queries

    with Store(store, create=False) as opened:
        display.print_incidents(list(queries.all_incidents(opened, queries.Search())), json)
