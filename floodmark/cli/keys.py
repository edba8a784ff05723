"""`floodmark keys`."""

import secrets
from typing import Annotated

import typer

from floodmark.settings import connect
from wire.errors import InputError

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
