"""A capture through `replay`, Kafka, `worker` and `sink`."""

import pytest

from tests.cluster.fleet import wait_until_scored
from tests.kafka_fixtures import wait_until
from tests.packets import craft
from tests.support import DATA, floodmark, json_lines, needs_data

PUBLIC = DATA / "traffic/attack/stopddos/pkt.TCP.synflood.spoofed.pcap"


@pytest.mark.parametrize("capture", [None, pytest.param(PUBLIC, marks=needs_data)], ids=["generated", "public"])
def test_the_store_holds_exactly_what_scan_prints(brokers, start, tmp_path, capture):
    if capture is None:
        frames = (craft.frame(1024 + n, src=f"198.18.{n >> 8}.{n & 255}") for n in range(12_000))
        (capture := tmp_path / "flood.pcap").write_bytes(craft.pcap([(250 * n, one) for n, one in enumerate(frames)]))
    store = tmp_path / "store.db"
    services = start("worker", "--brokers", brokers), start("sink", "--brokers", brokers, "--store", store)
    scanned = json_lines(floodmark("scan", capture, "--site", "home", "--json").stdout)
    assert "syn_flood" in [incident["vector"] for incident in scanned]

    for _ in range(2):
        floodmark("replay", capture, "--site", "home", "--speed", "max", "--brokers", brokers)
    wait_until_scored(brokers)
    wait_until(lambda: json_lines(floodmark("incidents", "--json", "--store", store).stdout) == scanned, timeout=60)
    for service in services:
        service.stop()
