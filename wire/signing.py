"""Kafka's ACLs do not cover message keys, so a site proves its name with a key derived from one central secret."""

import hashlib
import hmac
from collections.abc import Iterable

from pydantic import SecretStr

from wire.errors import InputError

HEADER = "floodmark-signature"
MIN_SECRET_LENGTH = 32


def check_secret(secret: SecretStr) -> None:
    if min(map(len, _generations(secret)), default=0) < MIN_SECRET_LENGTH:
        raise InputError(
            f"a signing secret has at least {MIN_SECRET_LENGTH} characters and no spaces; "
            "`floodmark keys secret` makes one"
        )


def derive_key(secret: SecretStr, site: str) -> SecretStr:
    return _derive(_generations(secret)[0], site)


def check_key(key: SecretStr, site: str) -> None:
    """A site never sees the rejects topic, so it has to notice by itself that it was given another site's key."""
    if not key.get_secret_value().startswith(_label(site)):
        raise InputError(f"the site key was not made for the site {site!r}; `floodmark keys site` makes one")


def sign(key: SecretStr, message: bytes) -> tuple[str, bytes]:
    """The Kafka header to send with the message."""
    return HEADER, hmac.digest(key.get_secret_value().encode(), message, "sha256").hex().encode()


def verify(secret: SecretStr | None, site: str, message: bytes, headers: Iterable[tuple[str, bytes]]) -> None:
    """Without a secret everything passes. The caller must hold the message's contents to this same site."""
    if secret is None:
        return
    signature = dict(headers).get(HEADER)
    if not signature:
        raise InputError(f"the message has no {HEADER} header")
    expected = (sign(_derive(generation, site), message)[1] for generation in _generations(secret))
    if not any(hmac.compare_digest(signature.lower(), one) for one in expected):
        raise InputError(f"the signature was not made with the key of the site {site!r}")


def _generations(secret: SecretStr) -> list[str]:
    """The current secret, then the older ones that are still accepted while sites change keys."""
    return secret.get_secret_value().split()


def _derive(secret: str, site: str) -> SecretStr:
    digest = hmac.digest(secret.encode(), f"floodmark site key:{site}".encode(), "sha256")
    return SecretStr(_label(site) + digest.hex())


def _label(site: str) -> str:
    return f"fm1-{hashlib.sha256(site.encode()).hexdigest()[:8]}-"
