"""Render a simulated machine as sysfs and procfs files."""

import json
import uuid
from collections.abc import Iterator
from importlib import resources
from typing import Any, NamedTuple

from ansible_collections.gpuyard.cluster.plugins.module_utils.common.errors import GpuyardError

from . import nvidia_smi
from .machine import AMD, MODELS, NVIDIA, PARTITIONS, PORT_RATES, Card, Machine, Model

_BUSES = (0x18, 0x3B, 0x5E, 0x81, 0x9A, 0xAF, 0xC3, 0xD8)
_SWITCH = "0000:05:00.0"
_AMD_STATE = "amd-driver.json"
_XIDS = {
    "xid": "119, Timeout waiting for RPC from GSP",
    "fallen": "79, GPU has fallen off the bus.",
    "program_xid": "43, pid=827, name=python3, channel 0x0000000a",
    "needs_reset": "154, GPU recovery action changed from 0x0 (None) to 0x1 (GPU Reset Required)",
}
_PORT_COUNTERS = ("link_downed", "symbol_error", "local_link_integrity_errors", "excessive_buffer_overrun_errors")


class _Slot(NamedTuple):
    card: Card
    model: Model
    domain: int
    bus: int
    minor: int
    socket: int
    uuid: uuid.UUID

    @property
    def address(self) -> str:
        return f"{self.domain:04x}:{self.bus:02x}:00.0"

    @property
    def render_minors(self) -> range:
        first = 128 + self.minor * (8 if self.model.partitions else 1)
        return range(first, first + PARTITIONS[self.card.partition or "spx"])


def files(machine: Machine) -> dict[str, str]:
    """Return each file's text by its path below a fake root."""
    tree = {
        "SIMULATED": "The hardware below this folder is simulated.\n",
        "proc/meminfo": f"MemTotal:       {machine.memory_mib * 1024} kB\n",
        "kernel.log": "".join(_kernel_log(machine)),
        **_cpu_files(machine),
        # Servers have a BMC's video controller, which is no GPU.
        **_pci_files("0000:03:00.0", 0x1A03, 0x2000, 0x030000, "ast"),
    }
    for slot in _slots(machine):
        tree.update(_card_files(machine, slot))
    return {**tree, **_nvidia_files(machine), **_kfd_files(machine), **_port_files(machine), **_fault_files(machine)}


def device_files(machine: Machine) -> dict[str, int]:
    """Return the minor number, on the lab's own major, of each device file that the machine's drivers would make."""
    paths = [path for slot in _driven(machine, NVIDIA) for path in nvidia_smi.device_paths(_driver_record(slot))]
    for slot in _driven(machine, AMD):
        paths += ["/dev/kfd", *(f"/dev/dri/renderD{minor}" for minor in slot.render_minors)]
    minors = {path: nvidia_smi.lab_minor(path) for path in paths}
    if len(set(minors.values()) & set(range(nvidia_smi.MINORS))) < len(minors):
        raise GpuyardError(
            f"{machine.name} has more device files than the lab can number. "
            "Use at most 8 cards of one vendor, with minors below 8."
        )
    return minors


def nvidia_smi_script() -> str:
    """Return the stand-in for nvidia-smi, ready to be saved as a program."""
    return "#!/usr/bin/python3 -IS\n" + resources.files(__package__).joinpath("nvidia_smi.py").read_text("utf-8")


def _slots(machine: Machine) -> list[_Slot]:
    return [
        _Slot(
            card,
            MODELS[card.model],
            domain=position // len(_BUSES),
            bus=_BUSES[position % len(_BUSES)],
            minor=machine.minor(position),
            socket=position * machine.sockets // len(machine.cards),
            uuid=uuid.uuid5(uuid.NAMESPACE_OID, f"{machine.name}/{position}"),
        )
        for position, card in enumerate(machine.cards)
        if card.state != "missing"
    ]


def _driven(machine: Machine, vendor: int) -> list[_Slot]:
    return [slot for slot in _slots(machine) if slot.model.vendor == vendor and slot.card.state != "driverless"]


def _cpu_files(machine: Machine) -> dict[str, str]:
    cores = machine.sockets * machine.cores
    tree = {"sys/devices/system/cpu/online": f"0-{cores * machine.threads - 1}\n"}
    for cpu in range(cores * machine.threads):
        folder = f"sys/devices/system/cpu/cpu{cpu}/topology"
        socket, core = divmod(cpu % cores, machine.cores)
        tree[f"{folder}/physical_package_id"] = f"{socket}\n"
        tree[f"{folder}/core_id"] = f"{core}\n"
    return tree


def _pci_files(address: str, vendor: int, device: int, pci_class: int, driver: str | None) -> dict[str, str]:
    folder = f"sys/bus/pci/devices/{address}"
    return {
        f"{folder}/vendor": f"{vendor:#06x}\n",
        f"{folder}/device": f"{device:#06x}\n",
        f"{folder}/class": f"{pci_class:#08x}\n",
        f"{folder}/uevent": (f"DRIVER={driver}\n" if driver else "") + f"PCI_SLOT_NAME={address}\n",
    }


def _card_files(machine: Machine, slot: _Slot) -> dict[str, str]:
    model, state = slot.model, slot.card.state
    driver = None if state == "driverless" else "nvidia" if model.vendor == NVIDIA else "amdgpu"
    tree = _pci_files(slot.address, model.vendor, model.device, model.pci_class, driver)
    if model.pci_class == 0x030000:
        tree.update(_pci_files(slot.address[:-1] + "1", model.vendor, 0x22BA, 0x040300, "snd_hda_intel"))
    firsts = [(thread * machine.sockets + slot.socket) * machine.cores for thread in range(machine.threads)]
    attributes = {
        "max_link_width": "16",
        "numa_node": str(slot.socket),
        "local_cpulist": ",".join(f"{first}-{first + machine.cores - 1}" for first in firsts),
        # A card that is off the bus reads as all ones.
        "current_link_width": {"fallen": "63", "narrow": "1"}.get(state, "16"),
    }
    if driver == "amdgpu":
        attributes["product_name"] = model.name
        attributes["mem_info_vram_total"] = str(model.memory_mib << 20)
        attributes["mem_info_vram_used"] = "0"
        attributes["gpu_busy_percent"] = "0"
        # MI300 reports the power of the moment, and earlier cards an average. Both are in microwatts.
        attributes[f"hwmon/hwmon{slot.minor}/power1_{'input' if model.partitions else 'average'}"] = "90000000"
        sensors = {
            "power1_cap": model.watts * 10**6 // (2 if state == "low_power" else 1),
            "power1_cap_default": model.watts * 10**6,
            "temp2_input": 104000 if state == "throttled" else 41000,
            "temp2_crit": 100000,
            "freq1_input": (500 if state == "throttled" else 1700) * 10**6,
        }
        attributes |= {f"hwmon/hwmon{slot.minor}/{name}": str(value) for name, value in sensors.items()}
        attributes["ras/umc_err_count"] = f"ue: {2 if state == 'ecc' else 0}\nce: 0"
        if model.partitions:
            attributes["current_compute_partition"] = (slot.card.partition or "spx").upper()
    return tree | {f"sys/bus/pci/devices/{slot.address}/{name}": f"{text}\n" for name, text in attributes.items()}


def _driver_record(slot: _Slot) -> dict[str, Any]:
    return {
        "address": slot.address,
        "name": slot.model.name,
        "uuid": f"GPU-{slot.uuid}",
        "minor": slot.minor,
        "memory_mib": slot.model.memory_mib,
        "links": slot.model.links,
        "state": slot.card.state,
        "serial": f"SIMULATED{slot.uuid.int % 10**8:08}",
        "max_watts": slot.model.watts,
        "persistence": True,
        "profiles": slot.model.mig_profiles,
        "mig": bool(slot.card.mig),
        "instances": nvidia_smi.place([], slot.card.mig),
    }


def _nvidia_files(machine: Machine) -> dict[str, str]:
    cards = [_driver_record(slot) for slot in _driven(machine, NVIDIA)]
    if not cards:
        return {}
    tree = {
        nvidia_smi.STATE: json.dumps(cards, indent=1) + "\n",
        "proc/driver/nvidia/version": f"NVRM version: NVIDIA UNIX x86_64 Kernel Module  {nvidia_smi.DRIVER}\n",
    }
    minors = ["config 1\n", "monitor 2\n"]
    for card in cards:
        tree[f"proc/driver/nvidia/gpus/{card['address']}/information"] = (
            f"Model: \t\t {card['name']}\nGPU UUID: \t {card['uuid']}\nBus Type: \t PCIe\n"
            f"Bus Location: \t {card['address']}\nDevice Minor: \t {card['minor']}\nGPU Excluded:\t No\n"
        )
        tree.update(nvidia_smi.capability_files(card))
        # The driver lists every instance that could exist.
        for instance in range(15):
            number = nvidia_smi.capability(card["minor"], instance)
            minors.append(f"gpu{card['minor']}/gi{instance}/access {number}\n")
            minors += [f"gpu{card['minor']}/gi{instance}/ci{ci}/access {number + 1 + ci}\n" for ci in range(8)]
    return tree | {"proc/driver/nvidia-caps/mig-minors": "".join(minors)}


def _kfd_files(machine: Machine) -> dict[str, str]:
    parts = [(slot, part) for slot in _driven(machine, AMD) for part in range(len(slot.render_minors))]
    if not parts:
        return {}
    nodes = "sys/class/kfd/kfd/topology/nodes"
    tree = {f"{nodes}/{socket}/properties": "simd_count 0\ndrm_render_minor 0\n" for socket in range(machine.sockets)}
    cards = [
        {
            "address": slot.address,
            "name": slot.model.name,
            "state": slot.card.state,
            "render_minors": [*slot.render_minors],
        }
        for slot in _driven(machine, AMD)
    ]
    tree[_AMD_STATE] = json.dumps(cards, indent=1) + "\n"
    for node, (slot, part) in enumerate(parts, machine.sockets):
        tree[f"{nodes}/{node}/properties"] = (
            f"simd_count 152\nvendor_id {AMD}\ndevice_id {slot.model.device}\nlocation_id {slot.bus << 8 | part}\n"
            f"domain {slot.domain}\ndrm_render_minor {slot.render_minors[part]}\nunique_id {slot.uuid.int >> 64}\n"
        )
        size = (slot.model.memory_mib << 20) // len(slot.render_minors)
        tree[f"{nodes}/{node}/mem_banks/0/properties"] = f"heap_type 1\nsize_in_bytes {size}\n"
        links = [(2, slot.socket)] + [
            (11, other)
            for other, (peer, _) in enumerate(parts, machine.sockets)
            if other != node and peer.model == slot.model and "nvlink_down" not in (slot.card.state, peer.card.state)
        ]
        for number, (kind, other) in enumerate(links):
            tree[f"{nodes}/{node}/io_links/{number}/properties"] = f"type {kind}\nnode_from {node}\nnode_to {other}\n"
    return tree


def _port_files(machine: Machine) -> dict[str, str]:
    """Each port has an adapter of its own, on the bus after a GPU's."""
    tree: dict[str, str] = {}
    for position, port in enumerate(machine.ports):
        address = f"0000:{_BUSES[position % len(_BUSES)] + 1 + position // len(_BUSES):02x}:00.0"
        attributes = {
            "board_id": "SIMULATED",
            "device/uevent": f"DRIVER=mlx5_core\nPCI_ID=15B3:1021\nPCI_SLOT_NAME={address}",
            "device/numa_node": str(position * machine.sockets // len(machine.ports)),
            "ports/1/link_layer": "InfiniBand",
            "ports/1/state": {"down": "1: DOWN", "init": "2: INIT"}.get(port, "4: ACTIVE"),
            "ports/1/phys_state": "2: Polling" if port == "down" else "5: LinkUp",
            "ports/1/rate": f"{port} Gb/sec ({PORT_RATES[port]})" if port in PORT_RATES else "10 Gb/sec (4X SDR)",
            **{f"ports/1/counters/{name}": "0" for name in _PORT_COUNTERS},
        }
        if port != "missing":
            tree |= {f"sys/class/infiniband/mlx5_{position}/{name}": f"{text}\n" for name, text in attributes.items()}
    return tree


def _fault_files(machine: Machine) -> dict[str, str]:
    tree = {}
    if "full_disk" in machine.faults:
        tree["disk-free"] = "0\n"
    if "lost_mount" in machine.faults:
        tree["etc/fstab"] = "storage:/datasets /datasets nfs defaults 0 0\n"
    if "fabric_manager" in machine.faults:
        # No lab node runs Fabric Manager, so a switch is all that it takes.
        tree |= _pci_files(_SWITCH, NVIDIA, 0x22A3, 0x068000, "nvidia-nvswitch")
    return tree


def _kernel_log(machine: Machine) -> Iterator[str]:
    yield "Linux (simulated)\n"
    for slot in _driven(machine, NVIDIA):
        if slot.card.state in _XIDS:
            yield f"NVRM: Xid (PCI:{slot.address[:-2]}): {_XIDS[slot.card.state]}\n"
    if "sxid" in machine.faults:
        yield f"nvidia-nvswitch0: SXid (PCI:{_SWITCH}): 20034, Fatal, Link 30 LTSSM Fault Up\n"
