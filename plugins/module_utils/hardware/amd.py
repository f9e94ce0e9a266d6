"""AMD GPUs and their compute partitions, from the kernel's KFD topology."""

from __future__ import annotations

import re
from typing import NamedTuple

from . import pcie
from .cards import Card, Findings, cards_of
from .cpus import Topology
from .model import Gpu
from .names import amd_model, amd_type, slice_type
from .snapshot import AMD, KFD, Snapshot
from .text import label, number, pairs

_XGMI = "11"
# Rage XL, Radeon 7000 and ES1000: the console video of older servers.
_CONSOLE_VIDEO = (0x4752, 0x5159, 0x515E)
# The graphics inside Ryzen processors.
_INTEGRATED = (0x13C0, 0x150E, 0x15BF, 0x15D8, 0x15DD, 0x15E7, 0x1636, 0x1638, 0x164C, 0x164E, 0x1681, 0x1900)


class _Node(NamedTuple):
    number: int
    properties: dict[str, int]
    files: dict[str, str]


def find_amd(snapshot: Snapshot, topology: Topology, findings: Findings) -> None:
    nodes = _nodes_by_card(snapshot)
    cards = [card for card in cards_of(snapshot, AMD, nodes) if card.device not in _CONSOLE_VIDEO]
    has_discrete = findings.gpus or findings.problems or any(card.device not in _INTEGRATED for card in cards)
    ids: dict[int | None, str] = {}
    for card in cards:
        if card.device in _INTEGRATED and (has_discrete or card.address not in nodes):
            findings.warnings.append(f"GPU {card.address} is the processor's own graphics: left out.")
        elif card.driver == "radeon":
            findings.warnings.append(f"GPU {card.address} has the driver radeon, which cannot compute: left out.")
        elif not findings.admits(card, "amdgpu", card.address in nodes):
            continue
        elif card.address not in nodes:
            findings.problem(card.address, "is not offered for compute. See what dmesg says of amdgpu and kfd.")
        else:
            gpus = _gpus(card, nodes[card.address], topology.socket(card.attributes))
            findings.gpus += [pcie.with_widths(gpu, card, None, snapshot) for gpu in gpus]
            ids.update((node.number, gpus[index].id) for index, node in enumerate(nodes[card.address]))
    for node in (node for group in nodes.values() for node in group if node.number in ids):
        for link in (pairs(text, " ") for path, text in node.files.items() if path.startswith("io_links/")):
            peer = ids.get(number(link.get("node_to")))
            if link.get("type") == _XGMI and peer and findings.links is not None:
                findings.links[ids[node.number], peer] = 1


def _nodes_by_card(snapshot: Snapshot) -> dict[str, list[_Node]]:
    on_bus = {card.address for card in cards_of(snapshot, AMD)}
    nodes: dict[str, list[_Node]] = {}
    for name, files in snapshot.below(KFD).items():
        properties = {key: number(value) or 0 for key, value in pairs(files.get("properties", ""), " ").items()}
        if not properties.get("drm_render_minor"):
            continue
        location = properties.get("location_id", 0)
        device = f"{properties.get('domain', 0):04x}:{location >> 8 & 0xFF:02x}:{location >> 3 & 0x1F:02x}"
        # A partition's number takes the place of the PCI function.
        address = f"{device}.{location & 7}" if f"{device}.{location & 7}" in on_bus else f"{device}.0"
        nodes.setdefault(address, []).append(_Node(number(name) or 0, properties, files))
    return {address: sorted(group, key=lambda node: node.number) for address, group in nodes.items()}


def _partition_mode(card: Card, nodes: list[_Node]) -> str | None:
    mode = card.attributes.get("current_compute_partition", "").strip().lower()
    if re.fullmatch(r"[a-rt-z]px", mode):
        return mode
    if len(nodes) == 1:
        return None
    return "cpx" if nodes[0].properties.get("num_xcc") == 1 else {2: "dpx", 3: "tpx", 4: "qpx"}.get(len(nodes), "cpx")


def _gpus(card: Card, nodes: list[_Node], socket: int | None) -> list[Gpu]:
    mode = _partition_mode(card, nodes)
    name = label(card.attributes.get("product_name"))
    device = nodes[0].properties.get("device_id") or card.device
    card_type = amd_type(name, device, nodes[0].properties.get("gfx_target_version"))
    gpus = []
    for index, node in enumerate(nodes):
        size = number(pairs(node.files.get("mem_banks/0/properties", ""), " ").get("size_in_bytes"))
        size = size or (None if mode else number(card.attributes.get("mem_info_vram_total")))
        unique_id = node.properties.get("unique_id")
        gpus.append(
            Gpu(
                id=f"{card.address}/p{index}" if mode else card.address,
                vendor="amd",
                model=amd_model(name, device),
                type=slice_type(card_type, mode) if mode else card_type,
                pci_address=card.address,
                devices=[f"/dev/dri/renderD{node.properties['drm_render_minor']}"],
                memory_mib=size >> 20 if size else None,
                # Partitions all carry their card's id.
                uuid=f"GPU-{unique_id:016x}" if unique_id and not mode else None,
                socket=socket,
                profile=mode,
            )
        )
    return gpus
