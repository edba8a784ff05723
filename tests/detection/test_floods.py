"""Each kind of flood is one incident, named rightly and found soon."""

import numpy as np
import pytest

from tests.detection.traffic import (
    ANY,
    BULB,
    CAMERA,
    VICTIM,
    Watch,
    connections,
    everyday,
    merge,
    packets,
    replies,
    since_start,
    watch,
)
from wire.records import ACK, ICMP, PSH, RST, SYN, TCP, UDP

AT = 900.07  # the hosts are ready, and the flood starts within a slice


def answered(flows, *answer):
    return merge(flows, replies(flows, *answer))


def modbus(rate):
    return answered(packets(AT, 5, rate, VICTIM, CAMERA, (50_000, 502), flags=PSH | ACK, size=66), PSH | ACK, 85)


def fragmented(rate, port):
    firsts = packets(AT, 5, rate / 3, ANY, CAMERA, (port, ANY), UDP, size=1500)
    rest = np.concatenate([firsts, firsts])
    rest["fragment"], rest["src_port"], rest["dst_port"] = 1, 0, 0
    return merge(firsts, rest)


INBOUND = {
    "syn_flood": lambda rate: answered(packets(AT, 5, rate, ANY, CAMERA), SYN | ACK),
    "syn_flood on closed ports": lambda rate: answered(packets(AT, 5, rate, VICTIM, CAMERA, (ANY, ANY)), RST | ACK),
    "synack_reflection": lambda rate: answered(packets(AT, 5, rate, ANY, CAMERA, (443, ANY), flags=SYN | ACK), RST),
    "ack_flood": lambda rate: answered(packets(AT, 5, rate, ANY, CAMERA, flags=ACK), RST),
    "rst_flood": lambda rate: packets(AT, 5, rate, ANY, CAMERA, flags=RST | ACK),
    "udp_flood": lambda rate: packets(AT, 5, rate, ANY, CAMERA, protocol=UDP),
    "udp_flood of queries": lambda rate: answered(packets(AT, 5, rate, VICTIM, CAMERA, (ANY, 5683), UDP)),
    "icmp_flood": lambda rate: merge(
        packets(AT, 5, rate, VICTIM, CAMERA, (0, 8 << 8), ICMP), packets(AT, 5, rate, CAMERA, VICTIM, (0, 0), ICMP)
    ),
    "fragment_flood": lambda rate: fragmented(rate, ANY),
    "dns_amplification in fragments": lambda rate: fragmented(rate, 53),
    "ntp_amplification": lambda rate: packets(AT, 5, rate, ANY, CAMERA, (123, ANY), UDP, size=480),
    "bacnet_amplification": lambda rate: packets(AT, 5, rate, ANY, CAMERA, (47808, ANY), UDP, size=480),
    "connection_flood over HTTP": lambda rate: connections(AT, 5, rate, ANY, CAMERA),
    "connection_flood of Modbus queries": modbus,
    "anomaly of GRE": lambda rate: packets(AT, 5, rate, ANY, CAMERA, (0, 0), 47),
}


@pytest.mark.parametrize(("rate", "within"), [(2000, 0.5), (300, 2)])
@pytest.mark.parametrize("attack", INBOUND)
def test_a_flood_is_one_incident_and_the_victims_answers_are_none(attack, rate, within):
    site = watch(everyday(1000), INBOUND[attack](rate))
    assert site.found == [(CAMERA, "inbound", attack.split()[0])]
    (incident,) = site.incidents
    assert AT - 0.001 <= since_start(incident.started) <= since_start(incident.detected) <= AT + within
    assert since_start(incident.ended) == pytest.approx(AT + 5, abs=0.5)
    assert incident.score > incident.threshold


@pytest.mark.parametrize("model", ["autoencoder", "rbm", "kmeans", "em"])
def test_every_model_confirms_a_slow_flood(model):
    site = watch(everyday(1000), packets(AT, 30, 20, ANY, BULB), model=model)
    assert site.found == [(BULB, "inbound", "syn_flood")]
    assert site.incidents[0].model_version == 1


def test_an_incident_explains_itself():
    flood = merge(packets(AT, 10, 4000, ANY, CAMERA), packets(AT, 10, 1000, VICTIM, CAMERA, seed=1))
    site = watch(everyday(1000), flood)
    (incident,) = site.incidents
    assert [reason.text for reason in incident.reasons] == ["unanswered SYN 5,000/s; usually none"]
    assert (incident.packets, incident.bytes, incident.protocol) == (50_000, 3_000_000, TCP)
    assert (incident.peak_packet_rate, incident.peak_bit_rate) == pytest.approx((5000, 2_400_000), rel=0.01)
    assert incident.distinct_peers == pytest.approx(40_000, rel=0.1)
    assert (incident.top_peers[0].value, incident.top_dst_ports[0].value) == (VICTIM, "80")
    assert 9_000 <= incident.top_peers[0].packets <= 10_000
    assert [(state.revision, state.open) for state in site.history] == [(1, True), (2, True), (3, False)]


def test_a_pulsing_flood_is_one_incident_and_a_later_flood_is_another():
    pulses = [packets(AT + 40 * pulse, 2, 1000, ANY, CAMERA, seed=pulse) for pulse in range(5)]
    site = watch(everyday(1600), *pulses, packets(1400, 2, 1000, ANY, CAMERA))
    assert [round(since_start(incident.ended)) for incident in site.incidents] == [1062, 1402]


@pytest.mark.parametrize("rate", [300, 30_000])
def test_a_flood_spread_over_a_prefix_is_one_incident(rate):
    site = watch(everyday(1000), packets(AT, 4, rate, ANY, "192.168.1.0/24"))
    assert site.found == [("192.168.1.0/24", "inbound", "syn_flood")]


def test_a_cameras_own_stream_does_not_hide_resets_sent_to_it():
    stream = packets(0, 1000, 800, CAMERA, VICTIM, (40_000, 5004), UDP, size=1200)
    site = watch(everyday(1000), stream, packets(AT, 5, 300, ANY, CAMERA, flags=RST))
    assert site.found == [(CAMERA, "inbound", "rst_flood")]


def test_bots_are_named_one_by_one():
    bots = [f"192.168.1.{number}" for number in range(30, 42)]
    floods = [packets(AT, 5, 200, bot, VICTIM, src_mac=0x02BB00000000 + n, seed=n) for n, bot in enumerate(bots)]
    assert sorted(watch(everyday(1000), *floods).found) == [(bot, "outbound", "syn_flood") for bot in bots]


def test_a_bot_that_spoofs_its_address_is_named_by_its_mac():
    site = watch(everyday(1000), packets(AT, 5, 2000, ANY, VICTIM, src_mac=0x02AA00000014))
    assert site.found == [(BULB, "outbound", "syn_flood")]
    assert site.incidents[0].mac == "02:aa:00:00:00:14"


def test_a_bot_that_scans_all_the_time_is_caught_when_it_floods():
    site = watch(everyday(1000), packets(700, 300, 160, BULB, ANY, (ANY, 23)), packets(AT, 20, 500, BULB, VICTIM))
    assert site.found == [(BULB, "outbound", "syn_flood")]
    assert since_start(site.incidents[0].detected) < AT + 2


def test_a_bot_that_forges_its_neighbours_addresses_is_one_incident_with_its_mac():
    site = watch(everyday(1000), packets(AT, 5, 20_000, "192.168.1.0/24", VICTIM, src_mac=0x02AA00000014))
    assert [(incident.host, incident.mac) for incident in site.incidents] == [("192.168.1.0/24", "02:aa:00:00:00:14")]


def test_an_unmistakable_flood_alerts_from_the_first_second():
    site = watch(packets(0, 3, 2000, ANY, "fd00::5"))
    assert site.found == [("fd00::5", "inbound", "syn_flood")]
    assert since_start(site.incidents[0].detected) <= 0.5
    assert site.status.state == "learning"


def test_the_destination_is_inferred_only_when_neither_end_is_watched():
    flood = packets(0, 3, 2000, ANY, VICTIM)
    assert [incident.inferred for incident in watch(flood).incidents] == [True]
    watching = Watch().feed(flood, local=["203.0.113.0/24"]).finish()
    assert [incident.inferred for incident in watching.incidents] == [False]


def test_a_baseline_makes_a_short_recording_as_sensitive_as_a_long_one():
    slow = packets(0, 30, 20, ANY, BULB)
    assert watch(slow).found == []
    site = Watch().feed(everyday(300, at=5000), baseline=True).feed(slow).finish()
    assert site.found == [(BULB, "inbound", "syn_flood")]
    assert len(site.verdicts) == 150  # none for the baseline


def test_the_model_can_overrule_flood_evidence():
    site = Watch().feed(everyday(890))
    site.learner._threshold.value = site.learner._threshold._calibrated = 1e30
    site.feed(packets(AT, 5, 2000, ANY, CAMERA)).finish()
    assert site.found == []
    assert site.status.counters["flood-shaped windows that the model found usual"] > 0
