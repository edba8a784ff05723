import ipaddress

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from wire.addresses import format_addresses, parse_address


@given(st.lists(st.ip_addresses()))
def test_a_column_of_addresses_is_spelled_as_python_spells_each(addresses):
    halves = np.array([parse_address(str(address)) for address in addresses], np.uint64).reshape(-1, 2)
    plain = [(isinstance(address, ipaddress.IPv6Address) and address.ipv4_mapped) or address for address in addresses]
    assert format_addresses(halves[:, 0], halves[:, 1]).to_pylist() == list(map(str, plain))
