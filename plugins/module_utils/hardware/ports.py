"""Find the RDMA ports in a snapshot, and the GPU nearest to each. Pure."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence

from .model import Port
from .snapshot import PCI, RDMA, Snapshot
from .text import label, number, pairs, pci_address, pci_order


def find_ports(snapshot: Snapshot, gpus: Sequence[str]) -> list[Port]:
    """Return the ports in PCI order. `gpus` are PCI addresses."""
    adapters = snapshot.below(RDMA)
    bus = snapshot.below(PCI) if adapters else {}
    cards = {address: bus.get(address, {}) for address in gpus}
    ports = []
    for name, files in adapters.items():
        for path in files:
            if found := re.fullmatch(r"ports/([0-9]{1,9})/state", path):
                ports.append(read_port(name, found[1], files, cards))
    return sorted(ports, key=lambda port: (pci_order(port.pci_address or ""), len(port.name), port.name))


def read_port(device: str, index: str, files: Mapping[str, str], cards: Mapping[str, Mapping[str, str]]) -> Port:
    """Read one port. `files` are those of /sys/class/infiniband/DEVICE, and `cards` those of each GPU."""
    uevent = pairs(files.get("device/uevent", ""), "=")
    address = pci_address(uevent.get("PCI_SLOT_NAME"))
    state, physical = (_named(files.get(f"ports/{index}/{name}")) for name in ("state", "phys_state"))
    rate = re.match(r"\s*([0-9]{1,6}(?:\.[0-9])?) Gb/sec", files.get(f"ports/{index}/rate", ""))
    # A port with no link still shows a rate, which means nothing.
    linked = state not in (None, "DOWN", "NOP")
    # In a virtual machine, a virtual function has no physfn and is the machine's real port.
    # An "smi" device shows the planes of another device's port, at the same PCI address.
    virtual = not address or "device/physfn/vendor" in files or re.fullmatch(r"smi[0-9]+", device)
    use = "virtual" if virtual else "management" if "SW_MNG" in files.get("device/vpd", "") else "network"
    nearest, path = _nearest(address, files, cards) if address else (None, None)
    return Port(
        name=f"{label(device)}:{index}",
        pci_address=address,
        adapter=" ".join(filter(None, [label(uevent.get("PCI_ID", "").lower()), label(files.get("board_id"))])) or None,
        link_layer=label(files.get(f"ports/{index}/link_layer")),
        state=state,
        physical_state=physical,
        rate_gbps=(float(rate[1]) or None) if rate and linked else None,
        use=use,
        nearest_gpu=nearest,
        gpu_path=path,
    )


def _named(text: str | None) -> str | None:
    """Read "4: ACTIVE"."""
    name = label((text or "").rpartition(":")[2])
    return None if name in ("<unknown>", "UNKNOWN") else name


def _nearest(
    address: str, files: Mapping[str, str], cards: Mapping[str, Mapping[str, str]]
) -> tuple[str | None, str | None]:
    node, above = number(files.get("device/numa_node")), _bridges(files.get("device/path", ""))
    near = []
    for gpu, card in cards.items():
        shared = len(above & _bridges(card.get("path", "")))
        if shared or (node is not None and node == number(card.get("numa_node"))):
            # Of GPUs that are equally near, this takes the one beside it on the bus.
            near.append((-shared, abs(_bus(gpu) - _bus(address)), gpu))
    if not near:
        return None, None
    fewest, _, gpu = min(near)
    return gpu, {0: "numa", -1: "host_bridge"}.get(fewest, "switch")


def _bridges(path: str) -> set[str]:
    """The host bridge ("pci0000:15") and every PCI bridge above a device."""
    return {part for part in path.split("/")[:-1] if re.fullmatch(r"pci[0-9a-f]+:[0-9a-f]+", part) or pci_address(part)}


def _bus(address: str) -> int:
    return int("".join(address.split(":")[:2]), 16)
