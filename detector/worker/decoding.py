"""From one site's messages to batches, keeping track of which messages each batch came from."""

from collections.abc import Callable, Iterator, Sequence

from kafka.consumer.fetcher import ConsumerRecord

from wire.batch import Batch
from wire.codec import decode_batch
from wire.errors import InputError
from wire.json_records import decode_records, is_json

Messages = Sequence[ConsumerRecord]


def decode(
    site: str, messages: Messages, reject: Callable[[ConsumerRecord, str], None]
) -> Iterator[tuple[Batch, Messages]]:
    """`messages` is one batch, or any number of JSON records."""
    if is_json(messages[0].value):
        batches, rejects = decode_records(site, [message.value for message in messages])
        for place, reason in rejects:
            reject(messages[place], reason)
        if refused := dict(rejects):
            messages = [message for place, message in enumerate(messages) if place not in refused]
        done = 0
        for batch in batches:
            first, done = done, done + len(batch.chunk.records)
            yield batch, messages[first:done]
        return
    try:
        batch = decode_batch(messages[0].value)
        if batch.origin.site != site:
            raise InputError(f"the batch names the site {batch.origin.site!r}, but its key is {site!r}")
    except InputError as error:
        reject(messages[0], str(error))
    else:
        yield batch, messages
