"""HTTP for notifiers. A URL is often a secret, so no error repeats it."""

from functools import cache
from typing import TYPE_CHECKING

from pydantic import AnyHttpUrl

from wire.errors import ServiceError

if TYPE_CHECKING:
    import httpx

_FAULTS_OF_THE_MESSAGE = (400, 413, 422)


class MessageRefused(ServiceError):
    """The receiver works, and would refuse the same message again."""


def post(url: AnyHttpUrl | str, body: bytes, headers: dict[str, str] | None = None) -> None:
    """Anything but a 2xx answer is a failure. A redirect is not followed, and the answer's body is not read."""
    import httpx

    headers = {"Content-Type": "application/json", "User-Agent": "floodmark"} | (headers or {})
    try:
        with _client().stream("POST", str(url), content=body, headers=headers) as response:
            if not response.is_success:
                failure = MessageRefused if response.status_code in _FAULTS_OF_THE_MESSAGE else ServiceError
                raise failure(f"{response.url.host} answered {response.status_code} {response.reason_phrase}")
    except httpx.TransportError as error:
        raise ServiceError(f"{error.request.url.host}: {str(error) or type(error).__name__}") from None


@cache
def _client() -> "httpx.Client":
    import httpx  # here, because most runs notify nobody and it is slow to import

    return httpx.Client(timeout=10)
