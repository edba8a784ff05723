import itertools
import os
import subprocess

import pytest

from sinks.mitigation import suggest_rule
from tests.sinks.made_up import incident
from tests.support import program, unavailable
from wire.events import Share

VECTORS = {
    **dict.fromkeys(("syn_flood", "synack_reflection", "ack_flood", "rst_flood", "connection_flood"), 6),
    **dict.fromkeys(("udp_flood", "fragment_flood", "ntp_amplification"), 17),
    "icmp_flood": 1,
}


def test_nft_accepts_every_kind_of_rule(tmp_path):
    # Even a check needs CAP_NET_ADMIN, which a network namespace of one's own gives.
    nft = [program("unshare"), "--net" if os.geteuid() == 0 else "-rn", program("nft"), "--check", "--file"]
    (rules := tmp_path / "rules.nft").write_text("add table inet filter\nadd chain inet filter forward\n")
    if (empty := subprocess.run([*nft, rules], capture_output=True, text=True)).returncode:
        unavailable(f"nft cannot run here: {empty.stderr}")
    kinds = [*VECTORS.items(), ("icmp_flood", 58), ("anomaly", 47), ("anomaly", None)]
    hosts = ("192.168.1.20", "192.168.1.0/24", "fd00::7", "fd00::/64")
    peers = ([], [Share("203.0.113.9", 200_000), Share("203.0.113.8", 90_000)], [Share("2001:db8::1", 300_000)])
    sides = ({}, {"direction": "outbound"}, {"direction": "outbound", "mac": "02:00:00:00:00:01"})
    suggested = {
        suggest_rule(incident(vector=vector, protocol=protocol, host=host, top_peers=top, **side))
        for (vector, protocol), host, top, side in itertools.product(kinds, hosts, peers, sides)
    }
    rules.write_text(rules.read_text() + "\n".join(suggested) + "\n")
    checked = subprocess.run([*nft, rules], capture_output=True, text=True)
    assert len(suggested) > 150
    assert checked.returncode == 0, checked.stderr[:2000]


@pytest.mark.parametrize(
    ("change", "matches"),
    [
        ({}, "ip daddr 192.168.1.20 tcp flags & (syn | ack) == syn tcp dport 80"),
        (
            {"vector": "ntp_amplification", "protocol": 17, "top_src_ports": [Share("123", 290_000)]},
            "ip daddr 192.168.1.20 udp sport 123",
        ),
        (
            {"vector": "icmp_flood", "protocol": 1, "direction": "outbound", "top_peers": [Share("203.0.113.9", 3e5)]},
            "ip saddr 192.168.1.20 ip daddr { 203.0.113.9 } meta l4proto icmp",
        ),
        (
            {"top_peers": [Share("1; flush ruleset", 3e5)], "top_dst_ports": [Share("80; flush ruleset", 3e5)]},
            "ip daddr 192.168.1.20 tcp flags & (syn | ack) == syn",
        ),
    ],
)
def test_a_rule_is_as_narrow_as_the_evidence(change, matches):
    expected = f"add rule inet filter forward {matches} limit rate over 500/second counter drop"
    assert suggest_rule(incident(**change)) == expected


@pytest.mark.parametrize("host", [None, "fe80::1%x; flush ruleset"])
def test_there_is_no_rule_without_an_address(host):
    assert suggest_rule(incident(host=host)) is None
