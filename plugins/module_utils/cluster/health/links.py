"""Judge a node's PCIe links, NVLinks and XGMI links. Pure."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from dataclasses import replace
from itertools import combinations

from ...hardware.model import Gpu, Hardware
from .finding import FAULT, INSPECT, RESET, Finding

_ACCEPT = "If it is meant to be so, run site.yml with -e gpuyard_accept_hardware=NODE."
_RESEAT = f"Reboot the machine; if it stays, have the card and its bridges or baseboard checked. {_ACCEPT}"
# Machines with P100 and V100 cards join some pairs by one link and others by two.
_UNEVEN_BY_DESIGN = 2


def accepted(found: Hardware) -> Hardware:
    """Return the record of a node whose links an admin takes as they are."""
    gpus = [replace(gpu, pcie_expected_width=gpu.pcie_width) for gpu in found.gpus]
    return replace(found, gpus=gpus, uneven_links_accepted=any(_behind_peers(found)))


def judge_pcie(found: Hardware, recorded: Hardware | None, awake: Collection[str]) -> list[Finding]:
    """`awake` are the cards that cannot have narrowed their links to save power."""
    before = {(gpu.id, gpu.type): gpu.pcie_expected_width for gpu in recorded.gpus} if recorded else {}
    findings = []
    for gpu in found.gpus:
        expected = before.get((gpu.id, gpu.type)) or gpu.pcie_expected_width
        if gpu.pci_address in awake and gpu.pcie_width and expected and gpu.pcie_width < expected:
            cause = f"GPU {gpu.pci_address} has a PCIe link of x{gpu.pcie_width}, where x{expected} is expected"
            findings.append(
                Finding(FAULT, cause, INSPECT, gpu.pci_address, f"Reseat the card and its riser. {_ACCEPT}")
            )
    return findings


def judge_peer_links(found: Hardware, recorded: Hardware | None, tool_failed: bool) -> list[Finding]:
    """Compare the links between GPUs with the record, and then each card's with those of its peers."""
    lost = _behind_record(found, recorded, tool_failed) if recorded else []
    return lost or ([] if recorded and recorded.uneven_links_accepted else list(_behind_peers(found)))


def _behind_record(found: Hardware, recorded: Hardware, tool_failed: bool) -> list[Finding]:
    before, now = _links(recorded, found), _links(found, found)
    present = {gpu.id for gpu in found.gpus}
    short: dict[Finding, int] = {}
    for gpu in (gpu for gpu in recorded.gpus if gpu.id in present):
        # Links to a GPU that is gone are that GPU's loss.
        expected = {peer: count for peer, count in before.get(gpu.id, {}).items() if peer in present}
        if expected and gpu.id not in now:
            unknown = Finding(FAULT, "the links between GPUs cannot be counted", advice="Try `nvidia-smi topo -m`.")
            return [] if tool_failed else [unknown]
        if lost := sum(now[gpu.id].get(peer, 0) < count for peer, count in expected.items()):
            cause = f"GPU {gpu.pci_address} has {_kind(gpu)} down to {lost} of {len(expected)} peers"
            short[Finding(FAULT, cause, RESET, gpu.pci_address, _RESEAT)] = lost
    # A link has two ends. The card at fault lacks links to the most peers.
    return [finding for finding, lost in short.items() if lost == max(short.values())]


def _behind_peers(found: Hardware) -> Iterator[Finding]:
    links = _links(found, found)
    alike: dict[str, list[Gpu]] = {}
    for gpu in found.gpus:
        if gpu.id in links and not gpu.profile:
            alike.setdefault(gpu.model or gpu.type, []).append(gpu)
    for cards in alike.values():
        counts = {gpu.id: [links[gpu.id][peer.id] for peer in cards if peer.id in links[gpu.id]] for gpu in cards}
        best = max((count for each in counts.values() for count in each), default=0)
        thin = {name: sum(count < best for count in each) for name, each in counts.items()}
        linked = [name for name, each in counts.items() if each]
        # Bridges join cards in pairs, and may leave one over. Three or more that all reach each other are a mesh.
        mesh = len(linked) > max(2, len(cards) / 2) and all(b in links[a] for a, b in combinations(linked, 2))
        for gpu in cards:
            if mesh and not counts[gpu.id]:
                words = f"has no {_kind(gpu)} to its peers"
            elif best > _UNEVEN_BY_DESIGN and 0 < thin[gpu.id] == max(thin.values()):
                words = f"has {min(counts[gpu.id])} NVLinks where its peers have {best}"
            else:
                continue
            yield Finding(FAULT, f"GPU {gpu.pci_address} {words}", RESET, gpu.pci_address, _RESEAT)


def _links(hardware: Hardware, found: Hardware) -> dict[str, dict[str, int]]:
    """A record may hold only the GPUs that Slurm gets, while its rows have a count for each of the machine's."""
    peers = {len(each.gpus): each.gpus for each in (found, hardware)}
    return {
        gpu.id: {peer.id: count for peer, count in zip(peers[len(gpu.links)], gpu.links) if count > 0}
        for gpu in hardware.gpus
        if gpu.links is not None and len(gpu.links) in peers
    }


def _kind(gpu: Gpu) -> str:
    return "NVLink" if gpu.vendor == "nvidia" else "XGMI"
