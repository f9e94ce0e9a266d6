"""Read a machine into plain data. This is the only part of detection that touches the machine."""

from __future__ import annotations

import os
import threading
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from pathlib import Path

from ..common.errors import GpuyardError
from ..common.process import Outcome, run
from . import nvidia_smi
from .text import hexadecimal, pairs

DEFAULT_TIMEOUT = 20.0
_LONGEST_TIMEOUT = 3600
_DRIVER_TIMEOUT = 10
_VPD_TIMEOUT = 3

NVIDIA = 0x10DE
AMD = 0x1002

PCI = "sys/bus/pci/devices"
CPU = "sys/devices/system/cpu"
NVIDIA_PROC = "proc/driver/nvidia"
MIG_MINORS = "proc/driver/nvidia-caps/mig-minors"
KFD = "sys/class/kfd/kfd/topology/nodes"
RDMA = "sys/class/infiniband"
# In a snapshot in place of the adapters' files, when reading them hung.
RDMA_HUNG = f"{RDMA}/hung"
# In a snapshot of a virtual machine.
HYPERVISOR = "proc/cpuinfo/hypervisor"

# VGA, 3D, other display controllers, and accelerators. Audio functions and NVSwitches have other classes.
_GPU_CLASSES = (0x0300, 0x0302, 0x0380, 0x1200)
_CARD_FILES = (
    "device",
    "revision",
    "numa_node",
    "local_cpulist",
    "current_link_width",
    "product_name",
    "mem_info_vram_total",
    "current_compute_partition",
    "ras/*_err_count",
    "physfn/vendor",
    "gpu_busy_percent",
    "hwmon/hwmon*/temp[0-9]_input",
    "hwmon/hwmon*/temp[0-9]_crit",
    "hwmon/hwmon*/power1_cap",
    "hwmon/hwmon*/power1_cap_default",
)
_MACHINE_FILES = (
    "proc/meminfo",
    f"{CPU}/online",
    f"{CPU}/cpu[0-9]*/topology/physical_package_id",
    f"{CPU}/cpu[0-9]*/topology/core_id",
    f"{CPU}/cpu[0-9]*/topology/thread_siblings_list",
    "sys/devices/system/node/node[0-9]*/cpulist",
    "sys/module/amdgpu/version",
    f"{KFD}/*/properties",
    f"{KFD}/*/mem_banks/0/properties",
    f"{KFD}/*/io_links/*/properties",
)
_NVIDIA_FILES = (
    f"{NVIDIA_PROC}/version",
    f"{NVIDIA_PROC}/gpus/*/information",
    f"{NVIDIA_PROC}/capabilities/mig/config",
    f"{NVIDIA_PROC}/capabilities/gpu*/mig/gi*/access",
    f"{NVIDIA_PROC}/capabilities/gpu*/mig/gi*/ci*/access",
    MIG_MINORS,
)
_ADAPTER_FILES = (
    "board_id",
    "device/uevent",
    "device/numa_node",
    "device/physfn/vendor",
    *(f"ports/*/{name}" for name in ("state", "phys_state", "link_layer", "rate")),
)
_DEVICE_FILES = ("dev/nvidia*", "dev/nvidia-caps/*", "dev/dri/renderD*", "dev/kfd")


@dataclass(frozen=True)
class Snapshot:
    # Text by path below the root. A card's "driver" holds the driver's name, and its "config" 12 bytes in hex.
    files: dict[str, str] = field(default_factory=dict)
    # The GPU device files that exist, or None if the root has no dev folder.
    devices: list[str] | None = None
    # What nvidia-smi answered, by its arguments.
    answers: dict[str, Outcome] = field(default_factory=dict)
    simulated: bool = False

    def below(self, folder: str) -> dict[str, dict[str, str]]:
        """Return the files of each subfolder of `folder`."""
        found: dict[str, dict[str, str]] = {}
        for path, text in self.files.items():
            if path.startswith(folder + "/"):
                name, _, rest = path[len(folder) + 1 :].partition("/")
                found.setdefault(name, {})[rest] = text
        return found

    def printed(self, arguments: str) -> str:
        return self.answers[arguments].stdout if arguments in self.answers else ""


def take_snapshot(root: Path, timeout: float = DEFAULT_TIMEOUT, ports: bool = False) -> Snapshot:
    """Read sys, proc and dev below `root`. All calls of nvidia-smi together get `timeout` seconds.

    RDMA ports are read only on request, since each read is a question to the adapter's firmware.
    """
    if not os.path.isdir(root):
        raise GpuyardError(f'{root} is not a folder. Name the one that holds sys, proc and dev, which is usually "/".')
    if not 0 <= timeout <= _LONGEST_TIMEOUT:
        raise GpuyardError(f"A timeout of {timeout:g} s is out of range. Choose from 0 to {_LONGEST_TIMEOUT} seconds.")
    files = {**_read(root, _MACHINE_FILES), **read_bus(root)}
    if b" hypervisor" in (_head(root / "proc/cpuinfo", 4096) or b""):
        files[HYPERVISOR] = ""
    nvidia_cards = 0
    for name, attributes in Snapshot(files).below(PCI).items():
        vendor = gpu_vendor(attributes)
        if vendor:
            files.update(read_card(root, f"{PCI}/{name}"))
            files.update(_read_link(root, f"{PCI}/{name}"))
            nvidia_cards += vendor == NVIDIA and files[f"{PCI}/{name}/driver"] in ("nvidia", "")
    known_to_driver = _find(root, [f"{NVIDIA_PROC}/gpus/*"])
    files.update({f"{folder}/information": "" for folder in known_to_driver})
    nvidia_cards = nvidia_cards or len(known_to_driver)
    answers = _ask_nvidia_smi(nvidia_cards, timeout, tool_environment(root)) if nvidia_cards else {}
    # These come last, since nvidia-smi wakes the driver and creates the device files that are missing.
    files.update(_in_time(lambda: _read(root, _NVIDIA_FILES), _DRIVER_TIMEOUT) or {})
    if ports and (adapters := read_adapters(root)):
        cards = [f"{PCI}/{name}" for name, attributes in Snapshot(files).below(PCI).items() if gpu_vendor(attributes)]
        files.update({f"{card}/path": _pci_path(root, card) for card in cards})
        files.update({**adapters, **(_in_time(lambda: _read_vpd(root, adapters), _VPD_TIMEOUT) or {})})
    devices = [f"/{path}" for path in _find(root, _DEVICE_FILES) if os.path.exists(root / path)]
    return Snapshot(files, devices if os.path.isdir(root / "dev") else None, answers, is_simulated(root))


def read_bus(root: Path) -> dict[str, str]:
    """Return the vendor and class of every PCI device, which the kernel knows without asking the device."""
    return _read(root, (f"{PCI}/*/vendor", f"{PCI}/*/class"))


def read_adapters(root: Path) -> dict[str, str]:
    """Return the files of the RDMA adapters."""
    files = _in_time(lambda: _read(root, (f"{RDMA}/*/{name}" for name in _ADAPTER_FILES)), _DRIVER_TIMEOUT)
    if files is None:
        return {RDMA_HUNG: ""}
    devices = [f"{RDMA}/{name}/device" for name in Snapshot(files).below(RDMA)]
    return {**files, **{f"{device}/path": _pci_path(root, device) for device in devices}}


def is_simulated(root: Path) -> bool:
    """Whether `root` is a simulated machine. "/" never is, so a stray file cannot relax the checks on real cards."""
    return os.path.isfile(root / "SIMULATED") and not os.path.samefile(root, "/")


def tool_environment(root: Path) -> dict[str, str]:
    return {"GPUYARD_SIMULATED_ROOT": os.path.abspath(root)} if is_simulated(root) else {}


def gpu_vendor(attributes: dict[str, str]) -> int | None:
    """Return NVIDIA or AMD for a PCI function that is one of their GPUs."""
    vendor, pci_class = hexadecimal(attributes.get("vendor")), hexadecimal(attributes.get("class")) or 0
    return vendor if vendor in (NVIDIA, AMD) and pci_class >> 8 in _GPU_CLASSES else None


def _find(root: Path, patterns: Iterable[str]) -> list[str]:
    try:
        return sorted(path.relative_to(root).as_posix() for pattern in patterns for path in root.glob(pattern))
    except OSError as error:
        raise GpuyardError(f"Cannot read {error.filename}: {error.strerror}. Run this as root.") from error


def _read(root: Path, patterns: Iterable[str]) -> dict[str, str]:
    contents = {path: _head(root / path, 1 << 20) for path in _find(root, patterns)}
    return {path: data.decode("utf-8", "replace") for path, data in contents.items() if data is not None}


def _head(path: Path, size: int) -> bytes | None:
    try:
        # Buffering would read past `size`, and some cards object to reads of their whole configuration space.
        with open(path, "rb", buffering=0 if size < 64 else -1) as file:
            return bytes(file.read(size))
    except OSError:
        # Drivers refuse attributes that a card lacks, and a card can vanish while it is read.
        return None


def read_card(root: Path, folder: str) -> dict[str, str]:
    files = _read(root, (f"{folder}/{name}" for name in _CARD_FILES))
    try:
        driver = os.path.basename(os.readlink(root / folder / "driver").rstrip("/"))
    except OSError:
        uevent = _head(root / folder / "uevent", 4096) or b""
        driver = pairs(uevent.decode("utf-8", "replace"), "=").get("DRIVER", "")
    config = _head(root / folder / "config", 12) or b""
    return {**files, f"{folder}/driver": driver, f"{folder}/config": config.hex()}


def _read_link(root: Path, folder: str) -> dict[str, str]:
    """Return the widths at both ends of a card's link: "edge" is the card's end, and "slot" the machine's."""
    edge = Path(os.path.realpath(root / folder))
    # An AMD card has bridges of its own, behind which the GPU's link is always whole.
    while _is_amd_card_bridge(edge.parent):
        edge = edge.parent
    places = {"edge/current_link_width": edge, "edge/max_link_width": edge, "slot/max_link_width": edge.parent}
    contents = {name: _head(place / os.path.basename(name), 32) for name, place in places.items()}
    return {f"{folder}/{name}": data.decode("utf-8", "replace") for name, data in contents.items() if data}


def _is_amd_card_bridge(folder: Path) -> bool:
    vendor, device = ((_head(folder / name, 32) or b"").strip() for name in ("vendor", "device"))
    return vendor == b"0x1002" or (vendor == b"0x1022" and device in (b"0x1500", b"0x1501"))


def _pci_path(root: Path, folder: str) -> str:
    """Where a device's link leads, which names the bridges above it."""
    return os.path.relpath(os.path.realpath(root / folder), os.path.realpath(root))


def _read_vpd(root: Path, adapters: dict[str, str]) -> dict[str, str]:
    """Mark the functions of the adapter that manages NVSwitches. The rest of its VPD is serial numbers."""
    cards: dict[str, list[str]] = {}
    for name, files in Snapshot(adapters).below(RDMA).items():
        if "InfiniBand" in files.get("ports/1/link_layer", "") and "device/physfn/vendor" not in files:
            address = pairs(files.get("device/uevent", ""), "=").get("PCI_SLOT_NAME", "")
            cards.setdefault(address.partition(".")[0], []).append(f"{RDMA}/{name}/device/vpd")
    # VPD is slow to read, and that adapter has several functions, of which only some carry the mark.
    marked = (
        paths
        for paths in cards.values()
        if len(paths) > 1 and any(b"SW_MNG" in (_head(root / path, 4096) or b"") for path in paths)
    )
    return {path: "SW_MNG" for paths in marked for path in paths}


def _in_time(read: Callable[[], dict[str, str]], timeout: float) -> dict[str, str] | None:
    """Return what `read` gives, or None after `timeout`. A driver's files can hang just as nvidia-smi does."""
    results: list[dict[str, str]] = []
    reader = threading.Thread(target=lambda: results.append(read()), daemon=True)
    reader.start()
    reader.join(timeout)
    return results[0] if results else None


def _ask_nvidia_smi(cards: int, timeout: float, environment: dict[str, str]) -> dict[str, Outcome]:
    answers: dict[str, Outcome] = {}
    deadline = time.monotonic() + timeout

    def ask(arguments: str) -> str:
        if any(answer.code in (None, 127) for answer in answers.values()):
            return ""
        left = deadline - time.monotonic()
        answer = run(["nvidia-smi", *arguments.split()], left, environment) if left > 0 else Outcome(None)
        answers[arguments] = answer if answer.code is not None else Outcome(None)
        return answer.stdout

    full = nvidia_smi.parse_report(ask(nvidia_smi.REPORT))
    reports = full or nvidia_smi.parse_query(ask(nvidia_smi.QUERY))
    with_mig = sum(bool(report.mig) for report in reports.values())
    if with_mig or not full:
        listed = nvidia_smi.parse_listing(ask(nvidia_smi.LISTING))
        if with_mig or any(report.mig_devices for report in listed):
            ask(nvidia_smi.INSTANCES)
    if cards - with_mig > 1:
        ask(nvidia_smi.TOPOLOGY)
    return answers
