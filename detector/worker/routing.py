"""Whose message is this? Only the envelope is read here; decoding waits for the site's own turn."""

from functools import lru_cache

from kafka.consumer.fetcher import ConsumerRecord
from pydantic import SecretStr

from wire import json_records, signing
from wire.batch import check_name
from wire.errors import InputError

MAX_RECORD_BYTES = 1_000_000  # with its headers. It leaves room to forward a message within Kafka's default limit.
FORWARDED_HEADER = "floodmark-forwarded"


def site_of(message: ConsumerRecord, secret: SecretStr | None) -> str:
    """Raises InputError for a message that no site's detector should see."""
    if not message.value:
        unreadable = message.headers is None
        raise InputError("a header's name in its Kafka batch is not UTF-8" if unreadable else "the message is empty")
    if (size := len(message.value) + max(0, message.serialized_header_size)) > MAX_RECORD_BYTES:
        raise InputError(f"the message is too large: {size:,} bytes, where the limit is {MAX_RECORD_BYTES:,}")
    site = _site_named(message.key) if message.key else json_records.named_site(message.value)
    signing.verify(secret, site, message.value, message.headers)
    return site


def forwarding_headers(message: ConsumerRecord) -> list[tuple[str, bytes]]:
    """The signature, and where the message was: a worker may forward it again after a crash."""
    signature = dict(message.headers).get(signing.HEADER)
    place = (FORWARDED_HEADER, f"{message.partition}:{message.offset}".encode())
    return [place, (signing.HEADER, signature)] if signature else [place]


def is_repeat(message: ConsumerRecord, forwarded: dict[str, int], partitions: int) -> bool:
    """Whether this message has been forwarded before. If not, `forwarded` notes it."""
    partition, _, offset = (dict(message.headers).get(FORWARDED_HEADER) or b"")[:24].partition(b":")
    if not (partition.isdigit() and int(partition) < partitions and offset.isdigit() and int(offset) < 1 << 63):
        return False
    source = str(int(partition))
    if int(offset) <= forwarded.get(source, -1):
        return True
    forwarded[source] = int(offset)
    return False


@lru_cache(maxsize=1 << 14)
def _site_named(key: bytes) -> str:
    try:
        return check_name("site", key.decode())
    except UnicodeDecodeError:
        raise InputError("the key must be the site's name in UTF-8") from None
