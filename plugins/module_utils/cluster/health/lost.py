"""Which cards are lost: gone from the PCI bus, or on it and dead. Pure."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Collection

from ...hardware import nvidia_smi
from ...hardware.cards import Card
from ...hardware.model import Hardware
from ...hardware.snapshot import AMD, NVIDIA, NVIDIA_PROC, PCI, Snapshot, gpu_vendor
from .card import fallen
from .finding import FATAL, REBOOT, Finding

_VENDORS = {"nvidia": NVIDIA, "amd": AMD}
_LOST = re.compile("Unknown Error|GPU is lost")
_GO_WITHOUT = "To go without it, run site.yml with -e gpuyard_accept_hardware=NODE."


def judge_presence(snapshot: Snapshot, cards: Collection[str], recorded: Hardware | None) -> list[Finding]:
    """Return a finding for each of `cards` that is lost. A bus that cannot be read proves nothing."""
    bus, driven = snapshot.below(PCI), snapshot.below(f"{NVIDIA_PROC}/gpus")
    said = "\n".join(f"{answer.stdout}\n{answer.stderr}" for answer in snapshot.answers.values())
    # The tool also gets no handle on a card for lack of rights, which says nothing of the card.
    dead = nvidia_smi.unreachable_cards("\n".join(filter(_LOST.search, said.splitlines())))
    dead |= {address for address in driven if bus and address not in bus}
    vendors = {gpu.pci_address: _VENDORS.get(gpu.vendor, 0) for gpu in recorded.gpus} if recorded else {}
    # New firmware, or a virtual machine's new host, can renumber the bus with no card lost.
    fewer = Counter(vendors.values()) - Counter(gpu_vendor(files) or -1 for files in bus.values())
    findings = []
    for address in cards:
        if address in dead or (address in bus and Card(address, bus[address]).fallen):
            findings.append(fallen(address))
        elif bus and address not in bus and vendors.get(address) in fewer:
            advice = "Power-cycle the machine, and check the card's seat and power. " + _GO_WITHOUT
            findings.append(Finding(FATAL, f"GPU {address} is missing", REBOOT, address, advice))
    return findings
