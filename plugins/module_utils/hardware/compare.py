"""Compare the hardware that was accepted for a node with what it has now. Pure."""

from __future__ import annotations

from .model import Cpus, Hardware

# A new kernel or firmware moves MemTotal a little. A failed module takes more.
_MEMORY_TOLERANCE = 0.04


def losses(recorded: Hardware, found: Hardware) -> list[str]:
    """Return a short phrase for each thing that is gone or unusable. Gains are not reported."""
    ids = {gpu.id for gpu in found.gpus}
    cards = {gpu.pci_address for gpu in found.gpus}
    phrases = []
    for gpu in recorded.gpus:
        address = gpu.pci_address
        causes = [
            problem.message.split(". ")[0].rstrip(".") for problem in found.problems if problem.pci_address == address
        ]
        phrases += [cause if address in cause else f"GPU {address}: {cause}" for cause in causes]
        if not causes and gpu.id not in ids:
            phrases.append(f"GPU {gpu.id if address in cards else address} is missing")
    if recorded.cpus and found.cpus and _count(found.cpus) < _count(recorded.cpus):
        phrases.append(f"{_count(found.cpus)} of {_count(recorded.cpus)} CPUs are left")
    if recorded.memory_mib and found.memory_mib and found.memory_mib < recorded.memory_mib * (1 - _MEMORY_TOLERANCE):
        phrases.append(f"{found.memory_mib} of {recorded.memory_mib} MiB of memory are left")
    return list(dict.fromkeys(phrases))


def moves(recorded: Hardware, found: Hardware) -> list[str]:
    """Return a short phrase for each GPU that is still there, but no longer as gres.conf describes it."""
    now = {gpu.id: gpu for gpu in found.gpus}
    owners = {path: gpu.pci_address for gpu in found.gpus for path in gpu.devices}
    phrases = []
    for old in recorded.gpus:
        new = now.get(old.id, old)
        if new.type != old.type:
            phrases.append(f"GPU {old.id} was {old.type}, is now {new.type}")
        if new.devices == old.devices:
            continue
        taken = [path for path in old.devices if owners.get(path, old.pci_address) != old.pci_address]
        if taken:
            phrases.append(f"{taken[0]} was {old.pci_address}, is now {owners[taken[0]]}")
        else:
            phrases.append(f"GPU {old.id} was {','.join(old.devices)}, is now {','.join(new.devices)}")
    return list(dict.fromkeys(phrases))


def _count(cpus: Cpus) -> int:
    return cpus.sockets * cpus.cores_per_socket * cpus.threads_per_core
