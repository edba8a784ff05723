"""floodmark's own spelling of flows, as `floodmark flows` prints it."""

from producers.logs.format import Format, with_packets
from producers.tally import Tally
from wire.columns import Columns
from wire.json_flows import NUMBER_FIELDS, TEXT_FIELDS, parse_flows
from wire.records import Flows


class Native(Format):
    signatures = (("start", "src", "dst", "protocol"),)
    texts = TEXT_FIELDS
    numbers = NUMBER_FIELDS

    def flows(self, columns: Columns, tally: Tally) -> Flows:
        return with_packets(columns, parse_flows(columns))
