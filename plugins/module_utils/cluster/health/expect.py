"""Whether a node was delivered whole: by gpuyard_expect, or else beside the nodes that are like it. Pure."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass

from ...hardware.model import Hardware
from ...hardware.peers import judged, level


@dataclass(frozen=True)
class Counts:
    # Nodes with the same types of card are alike.
    kind: str
    # Whole cards, however they are divided.
    gpus: int
    # Active RDMA ports, or None where they were not read.
    ports: int | None = None


def counts_of(hardware: Hardware, with_ports: bool) -> Counts:
    kind = ", ".join(sorted({gpu.model or gpu.type for gpu in hardware.gpus}))
    ports = sum(level(port).active for port in judged(hardware.ports)) if with_ports else None
    return Counts(kind, len({gpu.pci_address for gpu in hardware.gpus}), ports)


def shortfalls(found: Counts, expected: Mapping[str, int | None]) -> list[str]:
    """Return a phrase for each thing of which the node has less than `expected`, which is gpuyard_expect."""
    return [
        f"it has {count} of the {expected[key]} {words} that are expected"
        for key, words, count in _each(found)
        if count < (expected.get(key) or 0)
    ]


def odd_ones(nodes: Mapping[str, Counts]) -> dict[str, list[str]]:
    """Return a phrase for each count in which a node differs from more than half of its like."""
    seen: dict[tuple[str, str], Counter[int]] = {}
    for counts in nodes.values():
        for key, _, count in _each(counts):
            seen.setdefault((counts.kind, key), Counter())[count] += 1
    odd: dict[str, list[str]] = {}
    for name, counts in nodes.items():
        for key, words, count in _each(counts):
            tally = seen[counts.kind, key]
            [(usual, times)] = tally.most_common(1)
            if count != usual and 2 * times > sum(tally.values()):
                odd.setdefault(name, []).append(f"it has {count} {words}, and most nodes like it have {usual}")
    return odd


def _each(counts: Counts) -> list[tuple[str, str, int]]:
    ports = [] if counts.ports is None else [("ports", "active RDMA ports", counts.ports)]
    return [("gpus", "GPUs", counts.gpus), *ports]
