"""The ways in which traffic can look like a flood, and how much of each is too much.

Each host has a leaky bucket for each direction and shape. The bucket fills with the shape's count and drains at the
host's allowance. A full bucket is flood evidence: a strong flood fills it in one slice, a weak one in seconds, and a
burst that ends in time never does.
"""

from typing import NamedTuple

import numpy as np


class Shape(NamedTuple):
    name: str
    text: str
    floor: float  # the least allowance a second, once the host is known
    cold_floor: float  # the allowance of a host that is still being learned: more than this is unmistakable
    depth: float


SHAPES = (
    Shape("half_open", "unanswered SYN", 10, 50, 120),
    Shape("stray_synack", "SYN-ACK without a SYN", 10, 50, 120),
    Shape("stray_rst", "RST without a connection", 20, 100, 150),
    Shape("stray_tcp_flows", "TCP flows without a connection", 30, 150, 150),
    # Seen from one side only, a download looks just like this, at any rate.
    Shape("stray_tcp", "unanswered TCP packets", 200, 1e12, 400),
    Shape("stray_flows", "unanswered datagram flows", 40, 200, 150),
    # A 4K camera sends about 2,500 packets a second.
    Shape("stray_datagrams", "unanswered datagrams", 100, 5000, 200),
    Shape("amplified", "replies without a request", 10, 50, 120),
    Shape("icmp", "ICMP packets", 20, 60, 120),
    Shape("connections", "new connections", 20, 100, 200),
    Shape("requests", "small requests", 60, 500, 200),
)
(
    HALF_OPEN,
    STRAY_SYNACK,
    STRAY_RST,
    STRAY_TCP_FLOWS,
    STRAY_TCP,
    STRAY_FLOWS,
    STRAY_DATAGRAMS,
    AMPLIFIED,
    ICMP_PACKETS,
    CONNECTIONS,
    REQUESTS,
) = range(len(SHAPES))
SHAPE_COUNT = len(SHAPES)

# A window counts these beside the shapes.
PACKETS, BYTES, FLOWS, SYNS, ICMP_REPLIES, TCP_ANSWERED, TCP_UNANSWERED = range(SHAPE_COUNT, SHAPE_COUNT + 7)
COUNTER_COUNT = TCP_UNANSWERED + 1
RATE_COUNT = FLOWS + 1  # the counters that are kept as rates

# [direction, shape]
FLOORS = np.array([[shape.floor for shape in SHAPES]] * 2, np.float64)
FLOORS[1, REQUESTS] *= 3  # a device may well start to send voice or telemetry in small pieces
COLD_FLOORS = np.array([shape.cold_floor for shape in SHAPES], np.float64)
DEPTHS = np.array([shape.depth for shape in SHAPES], np.float64)

MARGIN = 3.0  # the allowance is this many times the host's usual rate, if that is above the floor

# What the model sees of a window. Rates are per second.
FEATURES = (
    *(shape.name for shape in SHAPES),
    "packets",
    "bytes",
    "flows",
    "reverse_packets",
    "reverse_bytes",
    "outbound",
    "packets_over_usual",
    "shape_over_usual",
)

# UDP services that answer a small request with a large reply, after CISA's alert TA14-017A and later reports.
AMPLIFIERS = {
    17: "qotd",
    19: "chargen",
    53: "dns",
    69: "tftp",
    111: "portmap",
    123: "ntp",
    137: "netbios",
    161: "snmp",
    389: "cldap",
    427: "slp",
    500: "ike",
    520: "rip",
    623: "ipmi",
    1194: "openvpn",
    1434: "mssql",
    1900: "ssdp",
    3283: "ard",
    3389: "rdp",
    3702: "wsd",
    4500: "ike",
    5353: "mdns",
    5683: "coap",
    10001: "ubiquiti",
    11211: "memcached",
    27015: "steam",
    32414: "plex",
    37810: "dhdiscover",
    47808: "bacnet",
}
# Asked by multicast or broadcast, so that on a LAN their replies have no matching request.
_DISCOVERY = (137, 427, 1900, 3702, 5353, 10001, 32414, 37810, 47808)
# These carry bulk traffic, so many packets towards them are no flood of queries.
_TUNNELS = (69, 500, 1194, 3389, 4500, 27015)

QUERIED, TUNNEL, DISCOVERY = 1, 2, 3
SERVICES = np.zeros(65536, np.uint8)
SERVICES[list(AMPLIFIERS)] = QUERIED
SERVICES[list(_TUNNELS)] = TUNNEL
SERVICES[list(_DISCOVERY)] = DISCOVERY
