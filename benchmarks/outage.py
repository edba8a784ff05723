"""Kill the broker for two minutes during a replay, and check that the store ends with what `scan` finds."""

import argparse
import tempfile
import time
from pathlib import Path

from benchmarks.harness import print_table
from tests.cluster import fleet
from tests.kafka_fixtures import launcher, read_topic, running_broker, wait_until
from tests.support import floodmark, json_lines
from wire import topics
from wire.codec import decode_batch
from wire.json_flows import format_flows

SPEED = 4


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=int, default=120, help="how long the broker is away")
    seconds = parser.parse_args().seconds
    with tempfile.TemporaryDirectory() as name, running_broker() as broker, launcher(Path(name)) as start:
        recording, store = Path(name, "flows.jsonl"), Path(name, "store.db")
        length = SPEED * (seconds + 40)
        batches = list(fleet.recording("farm", length, [(length // 3, 10), (length // 2, 10)]))
        recording.write_bytes(b"".join(format_flows(batch.chunk.records) for batch in batches))
        expected = json_lines(floodmark("scan", recording, "--site", "farm", "--json").stdout)

        start("worker", "--brokers", broker.address).wait_for("took over")
        start("sink", "--brokers", broker.address, "--store", store)
        replay = start("replay", recording, "--site", "farm", "--speed", SPEED, "--brokers", broker.address)
        wait_until(lambda: read_topic(broker.address, topics.RECORDS), "the replay to begin")
        broker.stop(kill=True)
        before = _resident_megabytes(replay.pid)
        time.sleep(seconds)
        after = _resident_megabytes(replay.pid)
        broker.start()
        replay.finish(timeout=300)

        arrived = (decode_batch(message.value) for message in read_topic(broker.address, topics.RECORDS))
        received = sum({batch.sequence: len(batch.chunk.records) for batch in arrived}.values())
        sent = sum(len(batch.chunk.records) for batch in batches)
        assert expected and received == sent, (expected, received, sent)

        def stored() -> list[dict[str, object]]:
            return json_lines(floodmark("incidents", "--json", "--store", store).stdout)

        wait_until(lambda: _essentials(stored()) == _essentials(expected), "the incidents that scan found", 300)
    headings = ["Outage s", "Flows sent", "Flows in Kafka", "Incidents, as in scan", "Replay MB before", "After"]
    print_table("A broker outage during a replay", headings, [[seconds, sent, received, len(expected), before, after]])


def _essentials(incidents: list[dict[str, object]]) -> set[tuple[object, ...]]:
    return {tuple(incident[name] for name in ("id", "vector", "ended", "packets")) for incident in incidents}


def _resident_megabytes(pid: int) -> int:
    return int(Path(f"/proc/{pid}/status").read_text().partition("VmRSS:")[2].split()[0]) // 1024


if __name__ == "__main__":
    main()
