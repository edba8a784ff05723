"""The command line. Command modules import heavy libraries inside their functions, so that `--help` is quick."""

import os
import sys
from collections.abc import Iterator
from typing import Annotated, Any

import typer

from floodmark import settings
from floodmark.cli import collect, console, demo, incidents, keys, models, replay, scan, services, sink
from wire.errors import FloodmarkError, InputError

app = typer.Typer(rich_markup_mode=None, pretty_exceptions_enable=False, add_completion=False, no_args_is_help=True)
for module in (demo, scan, replay, collect, models, services, sink, console, incidents, keys):
    app.add_typer(module.app)


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"floodmark {version('floodmark')}")
        raise typer.Exit


@app.callback()
def floodmark(
    context: typer.Context,
    config: Annotated[str | None, typer.Option(metavar="FILE", help="A TOML file of settings.")] = None,
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    """A streaming DDoS detector for IoT fleets. Start with `floodmark demo`."""
    if config:
        os.environ[settings.FILE_VARIABLE] = config
    context.default_map = _defaults(context.command, settings.load())


def main() -> None:
    command = typer.main.get_command(app)
    for name, option in _options(command):
        if name != "version":  # images and CI systems often set FLOODMARK_VERSION for their own purposes
            option.envvar = f"FLOODMARK_{name.upper()}"
    try:
        command(prog_name="floodmark")
    except FloodmarkError as error:
        print(f"floodmark: {error}", file=sys.stderr)
        sys.exit(error.exit_status)
    except ModuleNotFoundError as error:
        advice = "the site install only sends to Kafka, so give --brokers or install all of floodmark"
        print(f"floodmark: this command needs {error.name}; {advice}", file=sys.stderr)
        sys.exit(InputError.exit_status)


def _subcommands(command: Any) -> dict[str, Any]:
    return getattr(command, "commands", {})


def _setting_name(option: Any) -> str:
    return str(max(option.opts, key=len)).lstrip("-").replace("-", "_")


def _options(command: Any) -> Iterator[tuple[str, Any]]:
    """Every option of a command and of those below it, with its name as a setting."""
    yield from ((_setting_name(param), param) for param in command.params if param.param_type_name == "option")
    for subcommand in _subcommands(command).values():
        yield from _options(subcommand)


def _defaults(command: Any, table: dict[str, Any], inherited: dict[str, Any] | None = None) -> dict[str, Any]:
    """A key sets that option wherever it exists; a table named after a command sets it for that command alone."""
    subcommands = _subcommands(command)
    tables = {name: value for name, value in table.items() if isinstance(value, dict)}
    own = {name.replace("-", "_"): value for name, value in table.items() if name not in tables}
    unknown = (own.keys() - dict(_options(command)).keys()) | (tables.keys() - subcommands.keys() - settings.SECTIONS)
    if unknown:
        raise InputError(f"{os.environ[settings.FILE_VARIABLE]}: unknown setting {', '.join(sorted(unknown))}")
    values = (inherited or {}) | own
    defaults = {}
    for param in command.params:
        if param.param_type_name == "option" and (value := values.get(_setting_name(param))) is not None:
            defaults[param.name] = [value] if param.multiple and not isinstance(value, list) else value
    return defaults | {name: _defaults(child, tables.get(name, {}), values) for name, child in subcommands.items()}
