"""Readings that are taken on a clock of our own and expire, and requests from one exporter to another."""

from __future__ import annotations

import contextlib
import http.client
import ipaddress
import json
import re
import sys
import time
from collections.abc import Callable
from http import HTTPStatus
from pathlib import Path
from typing import Any, Generic, TypeVar

from ...common.errors import GpuyardError
from ..host.files import read_text

FORMAT = 1
_LONGEST_ANSWER = 1 << 20
# Short, since an answer to most of them would have no way back.
_OTHER_ADDRESS_TIMEOUT = 0.4
_accepted_sources: set[str] = set()

Value = TypeVar("Value")


class Reading(Generic[Value]):
    """A scrape never waits for a tool, and gets nothing rather than something old."""

    def __init__(self, take: Callable[[Value | None], Value], interval: float, lifetime: float) -> None:
        self._take, self._interval, self._lifetime = take, interval, lifetime
        self._latest: tuple[Value, float] | None = None
        self._complaint = ""

    def refresh(self) -> None:
        try:
            value = self._take(self.get())
            self._latest, self._complaint = (value, time.monotonic()), ""
        except Exception as error:
            # Whatever went wrong, the next round has to come.
            self._latest = None
            words = str(error) if isinstance(error, (GpuyardError, OSError)) else repr(error)
            if words != self._complaint:
                print(f"gpuyard-metrics: {words}", file=sys.stderr, flush=True)
            self._complaint = words

    def follow(self) -> None:
        while True:
            self.refresh()
            time.sleep(self._interval)

    def get(self) -> Value | None:
        latest = self._latest
        return latest[0] if latest and time.monotonic() - latest[1] <= self._lifetime else None


def fetch(address: str, port: int, path: str, timeout: float) -> dict[str, Any]:
    try:
        status, body = _get(address, port, path, timeout)
        if status == HTTPStatus.FORBIDDEN:
            status, body = _get_from_other_addresses(address, port, path) or (status, body)
        if status != HTTPStatus.OK:
            raise ValueError(f"HTTP status {status}: {body[:200].decode(errors='replace').strip()}")
        answer: dict[str, Any] = json.loads(body)
        if answer["format"] != FORMAT:
            raise ValueError("it is of another release of gpuyard")
    except (OSError, ValueError, KeyError, TypeError, http.client.HTTPException) as error:
        raise GpuyardError(f"the exporter at {address}:{port} gave no {path}: {error}") from None
    return answer


def own_addresses() -> list[str]:
    four = re.findall(r"-- ([0-9.]+)\n\s+/32 host LOCAL", read_text(Path("/proc/net/fib_trie")) or "")
    six = re.findall(r"^([0-9a-f]{32}) ", read_text(Path("/proc/net/if_inet6")) or "", re.MULTILINE)
    found = [*map(ipaddress.ip_address, dict.fromkeys(four)), *(ipaddress.IPv6Address(int(each, 16)) for each in six)]
    return [str(address) for address in found if not (address.is_loopback or address.is_link_local)]


def _get_from_other_addresses(address: str, port: int, path: str) -> tuple[int, bytes] | None:
    """A host with several addresses may be known to the cluster by another than the one that its route chose."""
    for source in sorted(own_addresses(), key=lambda source: source not in _accepted_sources):
        with contextlib.suppress(OSError, http.client.HTTPException):
            status, body = _get(address, port, path, _OTHER_ADDRESS_TIMEOUT, source)
            if status != HTTPStatus.FORBIDDEN:
                _accepted_sources.add(source)
                return status, body
    return None


def _get(address: str, port: int, path: str, timeout: float, source: str | None = None) -> tuple[int, bytes]:
    """Make one GET request without urllib, which would go through the site's proxy."""
    connection = http.client.HTTPConnection(address, port, timeout, (source, 0) if source else None)
    with contextlib.closing(connection):
        connection.request("GET", path)
        response = connection.getresponse()
        return response.status, response.read(_LONGEST_ANSWER)
