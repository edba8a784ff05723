"""`floodmark scan` of public logs."""

import pytest

from tests.support import DATA, floodmark, json_lines, needs_data
from wire.times import SECOND, parse_time

pytestmark = needs_data
TRAFFIC = DATA / "traffic"

# The Mirai bot's outbound floods in IoT-23's capture 34-1, model-labelled from the log's counters.
LARGE_FLOODS = {
    "66.67.61.168": (1545426295, 1545426316),
    "50.50.50.53": (1545457280, 1545457291),
    "123.59.209.185": (1545466959, 1545466989),
    "74.91.117.248": (1545474445, 1545474469),
    "71.61.66.148": (1545475807, 1545475829),
}
SMALL_FLOODS = {"1.1.1.1": (1545456184, 1545456196)}


def scan(path):
    return json_lines(floodmark("scan", TRAFFIC / path, "--json").stdout)


def test_the_mirai_bots_floods_and_nothing_else():
    incidents = scan("mixed/iot23/iot23-malware-34-1_mirai.conn.log.labeled")
    targets = [incident["top_peers"][0]["value"] for incident in incidents]
    assert sorted(target for target in targets if target not in SMALL_FLOODS) == sorted(LARGE_FLOODS)
    for target, incident in zip(targets, incidents, strict=True):
        start, end = (LARGE_FLOODS | SMALL_FLOODS)[target]
        assert (incident["host"], incident["direction"]) == ("192.168.1.195", "outbound")
        assert start - 2 <= parse_time(incident["started"]) / SECOND <= end


def test_the_sampled_udp_flood_is_one_incident():
    (incident,) = scan("flows/nfdump/udp-flood.csv.gz")
    assert (incident["host"], incident["direction"], incident["vector"]) == ("127.0.0.1", "inbound", "udp_flood")


@pytest.mark.parametrize("device", ["4-1_philips-hue", "5-1_amazon-echo"])
def test_benign_devices_raise_nothing(device):
    assert scan(f"flows/zeek/iot23-honeypot-{device}.conn.log.labeled") == []
