"""Which exporters are accepted, the site that each belongs to, and sampling rates that override theirs."""

from collections.abc import Sequence
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network, ip_network
from typing import TypeVar

from producers.exports.sampling import MAX_RATE
from wire.batch import check_name
from wire.errors import InputError

Address = IPv4Address | IPv6Address
Network = IPv4Network | IPv6Network
Value = TypeVar("Value")

_LOOPBACK = ("127.0.0.0/8", "::1")
_EVERYWHERE = ("0.0.0.0/0", "::/0")


class Roster:
    """Exporters are `CIDR` or `CIDR=SITE`; with none, only this host is one. Rates are `N` or `CIDR=N`."""

    def __init__(self, exporters: Sequence[str], default_site: str, rates: Sequence[str] = ()) -> None:
        self._sites: dict[Network, str] = {}
        self._rates: dict[Network, int] = {}
        for entry in exporters or _LOOPBACK:
            prefix, named, site = entry.partition("=")
            self._sites[_network(prefix)] = check_name("site", site if named else default_site)
        for entry in rates:
            prefix, _, rate = entry.rpartition("=")
            if not (rate.isdecimal() and 1 <= int(rate) <= MAX_RATE):
                raise InputError(f"{entry!r} is not a sampling rate such as 1000 or 192.0.2.1=1000")
            self._rates |= dict.fromkeys(map(_network, [prefix] if prefix else _EVERYWHERE), int(rate))

    def site(self, address: Address) -> str | None:
        return _most_specific(self._sites, address)

    def sampling(self, address: Address) -> int:
        """0 if the exporter's own word stands."""
        return _most_specific(self._rates, address) or 0


def _network(text: str) -> Network:
    try:
        return ip_network(text.strip(), strict=False)
    except ValueError:
        raise InputError(f"{text!r} is not an exporter's address or prefix, such as 192.0.2.1") from None


def _most_specific(table: dict[Network, Value], address: Address) -> Value | None:
    matches = [network for network in table if address in network]
    return table[max(matches, key=lambda network: network.prefixlen)] if matches else None
