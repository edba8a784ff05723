"""`floodmark console`: the web page and its JSON API."""

import os
from pathlib import Path
from typing import Annotated

import typer

from floodmark.cli import options
from floodmark.settings import connect
from wire.errors import InputError

TOKEN_VARIABLE = "FLOODMARK_CONSOLE_TOKEN"  # not an option, because other users can read a command line

app = typer.Typer()


@app.command()
def console(
    store: options.Store = options.DEFAULT_STORE,
    brokers: options.Brokers = None,
    address: Annotated[
        str, typer.Option("--listen", "--address", metavar="HOST:PORT", help="Beyond loopback it needs a token.")
    ] = "127.0.0.1:8410",
    token_file: Annotated[
        Path | None, typer.Option(metavar="FILE", help=f"Holds the token; or set {TOKEN_VARIABLE}.")
    ] = None,
    allow_host: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="A host name by which people reach it; repeatable.")
    ] = None,
) -> None:
    """Show the fleet and its incidents in a browser."""
    from floodmark.console.app import create_app
    from floodmark.console.guard import Guard
    from floodmark.console.server import serve
    from sinks.operator import Operator
    from sinks.store import Store
    from wire.settings import split_address

    host, port = split_address(address)
    guard = Guard(host, _token(token_file), allow_host or ())
    connection = connect(brokers) if brokers else None
    # Beside Kafka it may start before the sink has made the store. Otherwise a missing store is a mistake.
    with Store(store, create=connection is not None) as opened:
        serve(create_app(opened, Operator(opened, connection), guard), host, port)


def _token(file: Path | None) -> str | None:
    try:
        return file.read_text(encoding="utf-8-sig").strip() if file else os.environ.get(TOKEN_VARIABLE) or None
    except (OSError, ValueError) as error:
        raise InputError(f"{file}: cannot read the token: {error}") from None
