"""What each node's RDMA ports are held to: the best that they have done, or at first what their peers do. Pure."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from typing import Any

from ...module_utils.hardware import peers
from ...module_utils.hardware.model import Hardware, Port, hardware_from_dict
from ...module_utils.hardware.peers import Level, Twins, level, slot

# In a node's stored hardware: the slots whose ports were down when the admin accepted the node.
_EXCUSED = "ports_accepted_down"


@dataclass(frozen=True)
class Sighting:
    found: Hardware
    ignore: Sequence[str]
    # The node's stored hardware. Empty for a new node.
    recorded: Mapping[str, Any]
    accept: bool


@dataclass(frozen=True)
class PortRecord:
    # To add to the node's stored hardware.
    fields: dict[str, Any]
    faults: list[str]


def port_records(seen: Mapping[str, Sighting], unseen: Collection[Mapping[str, Any]]) -> dict[str, PortRecord]:
    """`unseen` is the stored hardware of nodes out of this run's reach, which count as peers."""
    now = {name: _watched(each.found.ports, each.ignore) for name, each in seen.items()}
    kinds: dict[tuple[str, ...], list[Sequence[Port]]] = {}
    for name, each in seen.items():
        kinds.setdefault(_kind(each.found), []).append(now[name])
    for hardware in (hardware_from_dict(stored) for stored in unseen if stored.get("ports")):
        kinds.setdefault(_kind(hardware), []).append(hardware.ports)
    twins = {kind: Twins(nodes) for kind, nodes in kinds.items()}
    return {name: _record(each, now[name], twins[_kind(each.found)]) for name, each in seen.items()}


def _record(seen: Sighting, ports: Sequence[Port], twins: Twins) -> PortRecord:
    if seen.accept and (seen.found.ports or not seen.found.port_problems):
        down = [slot(port) for port in ports if not level(port).active]
        return PortRecord(_fields([_at(port, level(port)) for port in ports], down), [])
    # A port may be ignored under a name that it did not have when it was recorded.
    unwatched = set(map(slot, seen.found.ports)) - set(map(slot, ports))
    recorded = [
        old for old in _watched(hardware_from_dict(seen.recorded).ports, seen.ignore) if slot(old) not in unwatched
    ]
    excused = seen.recorded.get(_EXCUSED, [])
    matches = list(zip(recorded, peers.counterparts(recorded, ports), strict=True))
    before = {slot(new): level(old) for old, new in matches if new}
    nearby = peers.within_node(ports, len({gpu.pci_address for gpu in seen.found.gpus}))
    kept = [old for old, new in matches if not new]
    # Beside a port that worked, one that was recorded as down is how the node is cabled.
    working = {(old.adapter, old.link_layer) for old in recorded if level(old).active}
    for port in ports:
        settled = slot(port) in before and (port.adapter, port.link_layer) in working
        wanted = before.get(slot(port), peers.DOWN)
        # Peers have a say only until a port is on record, so that faster nodes which join later drain nobody.
        if not (wanted.active or settled) and slot(port) not in excused:
            here = nearby.get(slot(port), peers.DOWN)
            # What is the same on most nodes is how the site is cabled.
            wanted = max(twins.most(port), min(here, twins.half(port) or here))
        kept.append(_at(port, max(wanted, level(port))))
    return PortRecord(_fields(kept, excused), peers.port_losses(sorted(kept, key=slot), seen.found))


def _fields(ports: Sequence[Port], excused: Sequence[str]) -> dict[str, Any]:
    fields = {"ports": [dict(vars(port)) for port in sorted(ports, key=slot)], _EXCUSED: list(excused)}
    return {key: value for key, value in fields.items() if value}


def _at(port: Port, wanted: Level) -> Port:
    """Return the port as it is recorded: at this level, and without the fields that vary between readings."""
    state = "ACTIVE" if wanted.active else "DOWN"
    return replace(
        port, state=state, physical_state=None, rate_gbps=wanted.rate or None, nearest_gpu=None, gpu_path=None
    )


def _watched(ports: Sequence[Port], ignore: Sequence[str]) -> list[Port]:
    def names(port: Port) -> tuple[str, ...]:
        return port.name, port.name.rpartition(":")[0], port.pci_address or ""

    return [
        port
        for port in peers.judged(ports)
        if not any(fnmatchcase(name.lower(), pattern.lower()) for name in names(port) for pattern in ignore)
    ]


def _kind(hardware: Hardware) -> tuple[str, ...]:
    return tuple(sorted({gpu.model or "" for gpu in hardware.gpus}))
