"""`floodmark keys`, and the Kafka settings that every command shares."""

import difflib
import os
import secrets
from typing import TYPE_CHECKING, Annotated, Any

import typer

from floodmark import settings
from wire.errors import InputError

if TYPE_CHECKING:
    from wire.connection import Connection

app = typer.Typer()
keys = typer.Typer(no_args_is_help=True)
app.add_typer(keys, name="keys", help="Make the keys with which sites sign their records.")


@keys.command("secret")
def new_secret() -> None:
    """Print a new signing secret. It stays with the workers."""
    print(secrets.token_hex(32))


@keys.command("site")
def site_key(site: Annotated[str, typer.Argument(metavar="NAME", help="The site's name.")]) -> None:
    """Print a site's key, derived from the secret in FLOODMARK_KAFKA_SIGNING_SECRET_FILE."""
    from wire.batch import check_name
    from wire.signing import derive_key

    secret = connect("localhost").signing_secret
    if secret is None:
        raise InputError("set FLOODMARK_KAFKA_SIGNING_SECRET_FILE to a file made by `floodmark keys secret`")
    print(derive_key(secret, check_name("site", site)).get_secret_value())


def connect(brokers: str) -> "Connection":
    """The settings for these brokers: FLOODMARK_KAFKA_*, then the file's [kafka] table. Opens no socket."""
    from pydantic import ValidationError

    from wire.connection import ENVIRONMENT_PREFIX, Connection

    _check_variables([ENVIRONMENT_PREFIX + name.upper() for name in Connection.model_fields])
    table = settings.load().get("kafka", {})
    if not isinstance(table, dict):  # `kafka = true` is the option of `demo`
        table = {}
    given: dict[str, Any] = {name.replace("-", "_"): value for name, value in table.items()}
    for name in list(given):
        variable = ENVIRONMENT_PREFIX + name.upper().removesuffix("_FILE")
        if os.environ.get(variable) or os.environ.get(f"{variable}_FILE"):
            del given[name]
    given["brokers"] = brokers
    try:
        return Connection(**given)
    except ValidationError as error:
        first = error.errors()[0]
        cause = "unknown setting" if first["type"] == "extra_forbidden" else first["msg"].removeprefix("Value error, ")
        raise InputError(": ".join(["Kafka settings", *map(str, first["loc"]), cause])) from None


def _check_variables(known: list[str]) -> None:
    """A slip here would silently turn a protection off. Names far from ours may be Kubernetes' service variables."""
    for name, value in os.environ.items():
        if name.upper() in known:
            if "SIGNING_SECRET" in name and not value:
                raise InputError(f"{name} is empty; unset it to accept unsigned records")
        elif meant := difflib.get_close_matches(name, known, 1, cutoff=0.95):
            raise InputError(f"{name} is not a setting; did you mean {meant[0]}?")
