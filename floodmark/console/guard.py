"""Who may use the console: by the Host that they ask for, where a write comes from, and their token."""

import hmac
import ipaddress
from collections.abc import Iterable
from urllib.parse import urlsplit

from flask import Request

from wire.errors import InputError

COOKIE = "floodmark_session"
SHORTEST_TOKEN = 16
HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; style-src 'self'; script-src 'self'; img-src 'self'; connect-src 'self'; "
        "form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "Cache-Control": "no-store",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


class Guard:
    def __init__(self, listening_on: str = "127.0.0.1", token: str | None = None, names: Iterable[str] = ()) -> None:
        self._names = {"localhost", *(_host_name(name) for name in (listening_on, *names))}
        self._anywhere = bool((address := _address(listening_on)) and address.is_unspecified)
        self._token = token
        # A name given for a proxy in front opens the console to others just as an outside address does.
        if token is None and not all(map(_is_loopback, self._names)):
            raise InputError(
                "others could reach this console, so it needs a token: set FLOODMARK_CONSOLE_TOKEN or give "
                "--token-file. `floodmark keys secret` prints a good one"
            )
        if token is not None and len(token) < SHORTEST_TOKEN:
            raise InputError(f"the console's token must have at least {SHORTEST_TOKEN} characters")

    def knows_host(self, request: Request) -> bool:
        """Another name means that a page elsewhere has pointed its own at this address."""
        name = _host_name(request.headers.get("Host", ""))
        return name in self._names or _is_loopback(name) or (self._anywhere and _address(name) is not None)

    def admits(self, request: Request) -> bool:
        if self._token is None:
            return True
        bearer = request.headers.get("Authorization", "").removeprefix("Bearer ")
        return self.is_token(bearer) or _same(request.cookies.get(COOKIE, ""), self.session())

    def is_token(self, text: str) -> bool:
        return self._token is not None and _same(text, self._token)

    def session(self) -> str:
        """The browser keeps this in place of the token."""
        return hmac.new((self._token or "").encode(), b"floodmark console session", "sha256").hexdigest()


def is_cross_site(request: Request) -> bool:
    """Browsers say where a request comes from. A program says nothing, and carries nobody's cookies."""
    if (fetched_from := request.headers.get("Sec-Fetch-Site")) is not None:
        return fetched_from != "same-origin"
    origin = request.headers.get("Origin")
    return origin is not None and origin.partition("://")[2] != request.headers.get("Host")


def _same(given: str, secret: str) -> bool:
    return hmac.compare_digest(given.encode(), secret.encode())


def _host_name(host: str) -> str:
    try:
        return host if _address(host) else urlsplit(f"//{host}").hostname or ""
    except ValueError:
        return ""


def _address(text: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        return ipaddress.ip_address(text)
    except ValueError:
        return None


def _is_loopback(name: str) -> bool:
    return name == "localhost" or bool((address := _address(name)) and address.is_loopback)
