"""One site's messages that wait to be scored."""

from collections import deque

from kafka.consumer.fetcher import ConsumerRecord

from wire.json_records import is_json

MAX_JSON_GROUP = 4096

_MESSAGE_OVERHEAD = 400  # what Python keeps beside each value


class Inbox:
    """The earliest are in memory. The rest may have been left in Kafka, for `Backlog` to fetch."""

    def __init__(self) -> None:
        self.messages: deque[ConsumerRecord] = deque()
        self.bytes = 0
        self.missing_from: int | None = None  # the offset from which messages were left in Kafka

    @property
    def oldest(self) -> int | None:
        """The offset of the first message that waits, here or in Kafka."""
        return int(self.messages[0].offset) if self.messages else self.missing_from

    def add(self, message: ConsumerRecord) -> None:
        self.messages.append(message)
        self.bytes += _weight(message)

    def take(self) -> list[ConsumerRecord]:
        """One batch, or as many JSON records as stand together."""
        messages = self.messages
        group = [messages.popleft()]
        if is_json(group[0].value):
            while messages and len(group) < MAX_JSON_GROUP and is_json(messages[0].value):
                group.append(messages.popleft())
        self.bytes = self.bytes - sum(map(_weight, group)) if messages else 0
        return group


def _weight(message: ConsumerRecord) -> int:
    return len(message.value) + int(message.serialized_header_size) + _MESSAGE_OVERHEAD
