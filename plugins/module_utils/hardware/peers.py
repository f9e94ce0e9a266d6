"""Which RDMA ports are worse than they should be: than their peers, or than they were. Pure.

Many a port is down or slow by design, so a port is only held to what most ports in the same place do.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import NamedTuple

from .model import Hardware, Port

NO_ANSWER = "the RDMA adapters gave no answer in time"


class Level(NamedTuple):
    active: bool
    # 0 where it is unknown.
    rate: float


DOWN = Level(False, 0)


def level(port: Port) -> Level:
    return Level(True, port.rate_gbps or 0) if port.state in ("ACTIVE", "ACTIVE_DEFER") else DOWN


def slot(port: Port) -> str:
    """Identify a port by its PCI address, which outlasts udev's renaming and a change in the order of probing."""
    return f"{port.pci_address}/{port.name.rpartition(':')[2]}"


def judged(ports: Iterable[Port]) -> list[Port]:
    return [port for port in ports if port.use == "network"]


def within_node(ports: Sequence[Port], gpus: int) -> dict[str, Level]:
    """Return, by slot, the level that most of a node's ports of the same number and adapter model reach."""
    groups: dict[Hashable, list[Port]] = {}
    for port in ports:
        # An adapter's second port is either its second PCI function or its port 2.
        groups.setdefault((port.adapter, port.link_layer, slot(port).rpartition(".")[2]), []).append(port)
    expected = {}
    for group in groups.values():
        levels = sorted(map(level, group), reverse=True)
        usual = levels[len(levels) // 2]
        # Once each GPU has its share of good ports, the rest have another purpose, such as storage.
        if not gpus or sum(each >= usual for each in levels) % gpus:
            expected.update({slot(port): usual for port in group})
    return expected


class Twins:
    """The ports that nodes have in the same slot, on the same model of adapter."""

    def __init__(self, nodes: Iterable[Sequence[Port]]) -> None:
        self._levels: dict[Hashable, list[Level]] = {}
        for port in (port for ports in nodes for port in ports):
            self._levels.setdefault(self._key(port), []).append(level(port))
        for levels in self._levels.values():
            levels.sort(reverse=True)

    def most(self, port: Port) -> Level:
        """Return the level that more than half of the port's twins reach."""
        levels = self._levels[self._key(port)]
        return levels[len(levels) // 2]

    def half(self, port: Port) -> Level | None:
        """Return the level that at least half of the port's twins reach, or None if it has none."""
        levels = self._levels[self._key(port)]
        return levels[(len(levels) - 1) // 2] if len(levels) > 1 else None

    @staticmethod
    def _key(port: Port) -> Hashable:
        return slot(port), port.adapter, port.link_layer


def shortfall(port: Port, expected: Level) -> str | None:
    """Return a short phrase if the port does not reach that level."""
    now = level(port)
    if expected.active and not now.active:
        if port.state in ("INIT", "ARMED"):
            return f"port {port.name} has a link but no subnet manager ({port.state})"
        return f"port {port.name} is down" + (f" ({port.physical_state})" if port.physical_state else "")
    if 0 < now.rate < expected.rate:
        return f"port {port.name} runs at {now.rate:g} of {expected.rate:g} Gb/s"
    return None


def shortfalls(ports: Sequence[Port], expected: Mapping[str, Level]) -> list[tuple[Port, str]]:
    # With no subnet manager at all, every port is like its peers.
    managed = any(level(port).active for port in ports if port.link_layer == "InfiniBand")
    found = []
    for port in ports:
        waits = not managed and port.state in ("INIT", "ARMED")
        if phrase := shortfall(port, Level(True, 0) if waits else expected.get(slot(port), DOWN)):
            found.append((port, phrase))
    return found


def counterparts(recorded: Sequence[Port], found: Sequence[Port]) -> list[Port | None]:
    """Return what each recorded port is now. A virtual machine's ports may keep their names and change slots."""
    by_slot, known = {slot(port): port for port in found if port.use != "virtual"}, set(map(slot, recorded))
    moved = {(port.name, port.adapter): port for place, port in by_slot.items() if place not in known}
    return [by_slot.get(slot(old)) or moved.get((old.name, old.adapter)) for old in recorded]


def port_losses(recorded: Sequence[Port], found: Hardware) -> list[str]:
    """Return a short phrase for each recorded port that is gone, down or slower."""
    phrases = [
        shortfall(new, level(old)) if new else f"port {old.name} ({old.pci_address}) is missing"
        for old, new in zip(recorded, counterparts(recorded, found.ports))
        if level(old).active
    ]
    return [NO_ANSWER] if phrases and found.port_problems and not found.ports else list(filter(None, phrases))
