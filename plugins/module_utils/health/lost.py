"""Which cards are lost: gone from the PCI bus, or on it and dead. Pure."""

from __future__ import annotations

from collections.abc import Collection

from ..hardware import nvidia_smi
from ..hardware.cards import Card
from ..hardware.model import Hardware
from ..hardware.snapshot import AMD, NVIDIA, NVIDIA_PROC, PCI, Snapshot, gpu_vendor
from .card import fallen
from .finding import FATAL, REBOOT, Finding

_VENDORS = {"nvidia": NVIDIA, "amd": AMD}


def judge_presence(snapshot: Snapshot, cards: Collection[str], recorded: Hardware | None) -> list[Finding]:
    """Return a finding for each of `cards` that is lost. A bus that cannot be read proves nothing."""
    bus, driven = snapshot.below(PCI), snapshot.below(f"{NVIDIA_PROC}/gpus")
    unreachable = nvidia_smi.unreachable_cards(
        "\n".join(each.stdout + each.stderr for each in snapshot.answers.values())
    )
    vendors = {gpu.pci_address: gpu.vendor for gpu in recorded.gpus} if recorded else {}
    on_bus = [gpu_vendor(files) for files in bus.values()]
    findings = []
    for address in cards:
        vendor = vendors.get(address)
        if address in unreachable or (
            Card(address, bus[address]).fallen if address in bus else bus and address in driven
        ):
            findings.append(fallen(address))
        # New firmware, or a virtual machine's new host, can renumber the bus with no card lost.
        elif (
            vendor
            and bus
            and address not in bus
            and on_bus.count(_VENDORS.get(vendor)) < [*vendors.values()].count(vendor)
        ):
            advice = "Power-cycle the machine, and check the card's seat and power."
            findings.append(Finding(FATAL, f"GPU {address} is missing", REBOOT, address, advice))
    return findings
