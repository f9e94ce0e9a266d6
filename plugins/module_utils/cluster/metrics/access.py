"""Who may read an exporter. Names are looked up in the background, so that slow DNS holds up no answer."""

from __future__ import annotations

import contextlib
import ipaddress
import socket
import sys
import threading
import time
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Union

Address = Union[ipaddress.IPv4Address, ipaddress.IPv6Address]
Network = Union[ipaddress.IPv4Network, ipaddress.IPv6Network]

# In seconds. A refusal brings the next look-up forward, since an address may have changed.
_LOOK_UP_EVERY, _LOOK_UP_AT_MOST_EVERY = 600, 30
_FIRST_LOOK_UP = 1
_LOOK_UPS_AT_ONCE = 16
_MOST_LOGGED = 100


class AllowList:
    """Loopback, and the given names, addresses and networks."""

    def __init__(self, entries: Iterable[str]) -> None:
        parsed = {entry: network_of(entry) for entry in entries}
        self._networks = [network for network in parsed.values() if network]
        self._named: dict[str, set[Address]] = {entry: set() for entry, network in parsed.items() if not network}
        self._looked_up, self._refused = threading.Event(), threading.Event()
        self._logged: set[Address] = set()

    def allows(self, client: str) -> bool:
        address = address_of(client)
        if address.is_loopback or any(address in network for network in self._networks) or self._is_named(address):
            return True
        if self._named and self._looked_up.wait(_FIRST_LOOK_UP) and self._is_named(address):
            return True
        self._refused.set()
        if address not in self._logged and len(self._logged) < _MOST_LOGGED:
            self._logged.add(address)
            print(f"gpuyard-metrics: {refusal(client)}", file=sys.stderr, flush=True)
        return False

    def refresh(self) -> None:
        self._refused.clear()
        with ThreadPoolExecutor(_LOOK_UPS_AT_ONCE) as pool:
            list(pool.map(self._look_up, self._named))
        self._looked_up.set()

    def follow(self) -> None:
        while True:
            self.refresh()
            time.sleep(_LOOK_UP_AT_MOST_EVERY)
            self._refused.wait(_LOOK_UP_EVERY - _LOOK_UP_AT_MOST_EVERY)

    def _is_named(self, address: Address) -> bool:
        return any(address in addresses for addresses in self._named.values())

    def _look_up(self, name: str) -> None:
        """While DNS does not answer, a name keeps the addresses that it had."""
        try:
            found = socket.getaddrinfo(name, None, type=socket.SOCK_STREAM)
            self._named[name] = {address_of(str(each[4][0])) for each in found}
        except (OSError, UnicodeError) as error:
            if isinstance(error, socket.gaierror) and error.errno == socket.EAI_NONAME:
                self._named[name] = set()


def refusal(client: str) -> str:
    return f"{address_of(client)} may not read this exporter. Add it to gpuyard_metrics_allow, and run site.yml."


def address_of(text: str) -> Address:
    """A socket for both families shows an IPv4 client as ::ffff:a.b.c.d, and a link-local one with its interface."""
    address = ipaddress.ip_address(text.partition("%")[0])
    return getattr(address, "ipv4_mapped", None) or address


def network_of(entry: str) -> Network | None:
    """Return None for a name."""
    with contextlib.suppress(ValueError):
        return ipaddress.ip_network(entry if "/" in entry else address_of(entry), strict=False)
    return None
