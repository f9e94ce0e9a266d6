"""What a host has of the driver, and what follows from that."""

from __future__ import annotations

import json
import os
import shutil
from dataclasses import dataclass, field
from pathlib import Path

from ...common import versioned
from ...hardware.snapshot import AMD, NVIDIA, PCI, gpu_vendor, is_simulated
from ..host import files, software, survey
from . import holds, kernels, vendors
from .apt import Apt
from .dnf import Dnf
from .running import FABRIC_MANAGER_MARK, MODULES, loaded_version, unit_state
from .vendors import Desired

# AMD's packages do not say which release they are of.
AMD_RECORD = files.STATE_DIR / "amd-driver.json"
# A reboot empties /run.
REBOOT_OWED = Path("/run/gpuyard/driver-reboot-owed")
_FORMAT = 1


@dataclass(frozen=True)
class State:
    desired: Desired
    cards: int = 0
    switches: str = "none"
    simulated: bool = False
    # What shows that the driver came in another way than as packages.
    foreign: str = ""
    packages: dict[str, str] = field(default_factory=dict)
    held: frozenset[str] = frozenset()
    # The holds that gpuyard set.
    ours: frozenset[str] = frozenset()
    # What has to be held to keep the kernel, and whether new kernels are barred besides (None where holds are enough).
    kernel_packages: list[str] = field(default_factory=list)
    bars_kernels: bool | None = None
    # The packages that would bring DKMS the headers of later kernels.
    missing_headers: list[str] = field(default_factory=list)
    # The kernel of the next boot, if it has no module.
    bare_kernel: str = ""
    bare_kernel_has_headers: bool = True
    amd_release: str = ""
    loaded: str | None = None
    nouveau: bool = False
    reboot_owed: bool = False
    in_service: bool = False
    marked: bool = False

    @property
    def note(self) -> str:
        """Why the host is left alone, where that may surprise."""
        if self.simulated:
            return "its GPUs are simulated, so no driver is installed."
        if self.foreign:
            return (
                f"its driver did not come as packages ({self.foreign}), so it is left alone, and nothing is held. "
                "To hand it over, drain the node, run nvidia-uninstall and reboot. Or unset gpuyard_driver for it."
            )
        return ""

    @property
    def managed(self) -> bool:
        return not self.note and (self.desired.baking or self.cards > 0)

    @property
    def has_dkms(self) -> bool:
        return any(map(vendors.is_dkms, self.packages))

    @property
    def wrong_packages(self) -> str:
        return self.wrong_driver or self._missing_tool

    @property
    def wrong_driver(self) -> str:
        """Why the module and the libraries have to be replaced."""
        desired, packages = self.desired, self.packages
        modules = [name for name in packages if vendors.is_module(name)]
        if desired.vendor == "amd":
            have = self.amd_release or (f"amdgpu-dkms {packages['amdgpu-dkms']}" if modules else "no amdgpu-dkms")
            return "" if have == desired.version else f"{have} is installed, {desired.version} is wanted"
        core = [name for name in packages if vendors.is_module(name) or vendors.is_library(name)]
        versions = {vendors.upstream(packages[n]) for n in core if vendors.has_driver_version(n, packages[n])}
        if versions != {desired.version}:
            return f"{' and '.join(sorted(versions)) or 'no driver'} is installed, {desired.version} is wanted"
        if not modules or not any(map(vendors.is_library, packages)):
            return f"{desired.version} is installed only in part"
        if any("open" in name for name in modules) != desired.open_modules:
            return f"the {'open' if desired.open_modules else 'proprietary'} kernel module is wanted"
        return self.no_next_module if not self.has_dkms else ""

    @property
    def no_next_module(self) -> str:
        return self.bare_kernel and f"the kernel {self.bare_kernel}, which boots next, has no module"

    @property
    def _missing_tool(self) -> str:
        desired, packages = self.desired, self.packages
        if self.has_dkms and self.missing_headers:
            return f"{' and '.join(self.missing_headers)} is wanted, so that later kernels get the module"
        if not self.bare_kernel_has_headers:
            return self.no_next_module
        if desired.vendor == "amd":
            return ""
        managers = {vendors.upstream(version) for name, version in packages.items() if vendors.is_fabric_manager(name)}
        if self.switches != "none" and managers != {desired.version}:
            return f"Fabric Manager {desired.version} is wanted"
        if not any(map(vendors.is_persistence, packages)):
            return "nvidia-persistenced is wanted"
        wanted = [vendors.TOOLKIT, *["nvlsm"] * (self.switches == "nvlink5")]
        return next((f"{name} is wanted" for name in wanted if name not in packages), "")

    @property
    def wrong_module(self) -> str:
        if self.desired.baking:
            return ""
        if self.loaded is None:
            return "nouveau holds the GPUs until a reboot" if self.nouveau else "the kernel module is not loaded"
        if self.desired.vendor == "amd":
            right = bool(self.loaded) and vendors.upstream(self.packages.get("amdgpu-dkms", "")).startswith(self.loaded)
        else:
            right = self.loaded == self.desired.version
        if right and not self.reboot_owed:
            return self.no_next_module
        return f"the module that was there before ({self.loaded or 'of the kernel'}) runs until a reboot"

    @property
    def may_install(self) -> bool:
        """Whether site.yml may, which drains nothing: only where no program can be using a packaged driver."""
        if self.desired.baking:
            return True
        if self.in_service:
            return self.loaded is None and not any(map(vendors.is_module, self.packages))
        return not self.loaded

    @property
    def awaited(self) -> bool:
        """Whether site.yml is about to give the GPUs their driver."""
        if not self.managed or not self.may_install:
            return False
        return bool(self.wrong_packages or self.wrong_module)

    @property
    def is_occupied(self) -> bool:
        """Whether a module has the cards now, so that only a reboot brings in another."""
        return self.nouveau or self.loaded is not None

    @property
    def pending(self) -> str:
        """What only a drain and a reboot can change."""
        return (self.wrong_packages or self.wrong_module) if self.managed and not self.awaited else ""

    @property
    def holds_kernel(self) -> str:
        """Why a new kernel would get no module."""
        if not self.managed or not any(map(vendors.is_module, self.packages)):
            return ""
        if not self.has_dkms:
            return "the driver's module is prebuilt"
        return f"DKMS lacks {' and '.join(self.missing_headers)}" if self.missing_headers else ""

    @property
    def to_hold(self) -> frozenset[str]:
        return frozenset([*self.packages, *(self.kernel_packages if self.holds_kernel else ())])

    @property
    def holds_are_off(self) -> bool:
        barred = self.bars_kernels in (None, bool(self.holds_kernel))
        return self.managed and not (barred and self.ours <= self.to_hold <= self.held)

    @property
    def needs_mark(self) -> bool:
        """Once Fabric Manager is there: marking sooner would drain every node before the roll-out reaches it."""
        has_manager = any(map(vendors.is_fabric_manager, self.packages))
        return self.managed and self.switches != "none" and has_manager and not self.desired.baking

    @property
    def has_work(self) -> bool:
        return self.awaited or self.holds_are_off or self.marked != self.needs_mark


def manager() -> Apt | Dnf:
    return Dnf() if software.system()[0] == "el" else Apt()


def read_state(desired: Desired) -> State:
    root = Path(desired.root)
    if is_simulated(root):
        return State(desired, simulated=True, marked=FABRIC_MANAGER_MARK.exists())
    # The machine that bakes an image says nothing of those that will run it.
    devices = [] if desired.baking else sorted((root / PCI).glob("*"))
    cards = [device for device in devices if _is_card(device, desired.vendor)]
    if not cards and not desired.baking:
        return State(desired, marked=FABRIC_MANAGER_MARK.exists())
    tool = manager()
    installed = tool.installed()
    packages = vendors.driver_packages(desired.vendor, installed)
    loaded = None if desired.baking else loaded_version(root, desired.vendor)
    bare = kernels.next_without(MODULES[desired.vendor], bool(loaded)) if any(map(vendors.is_module, packages)) else ""
    switches = switches_among(devices) if desired.switches == "auto" else desired.switches
    return State(
        desired,
        cards=len(cards),
        switches=switches if desired.vendor == "nvidia" else "none",
        foreign=_foreign(packages, loaded) if desired.vendor == "nvidia" else "",
        packages=packages,
        held=tool.held(),
        ours=holds.ours(),
        kernel_packages=tool.kernel_packages(installed),
        bars_kernels=tool.bars_kernels(),
        missing_headers=tool.missing_headers(installed),
        bare_kernel=bare,
        bare_kernel_has_headers=not bare or bare not in kernels.lacking_headers(),
        amd_release=_amd_release(packages) if desired.vendor == "amd" else "",
        loaded=loaded,
        nouveau=any(_driver_of(card) == "nouveau" for card in cards),
        reboot_owed=REBOOT_OWED.exists(),
        in_service=files.NODE_FILE.exists() or unit_state("slurmd") == "active" or survey.runs_jobs(),
        marked=FABRIC_MANAGER_MARK.exists(),
    )


def switches_among(devices: list[Path]) -> str:
    kinds = {device: (_attribute(device, "vendor"), _attribute(device, "class")[:6]) for device in devices}
    if ("0x10de", "0x0680") in kinds.values():
        return "nvswitch"
    # From the B200 on, the switches are off the PCI bus, behind a ConnectX bridge that says so in its product data.
    bridges = (device for device, kind in kinds.items() if kind == ("0x15b3", "0x0207"))
    return "nvlink5" if any("SW_MNG" in _attribute(device, "vpd") for device in bridges) else "none"


def note_amd_release(release: str, package: str) -> None:
    files.write(AMD_RECORD, json.dumps({"format": _FORMAT, "release": release, "package": package}))


def _amd_release(packages: dict[str, str]) -> str:
    try:
        record = versioned.loads(files.read_text(AMD_RECORD) or "", _FORMAT, AMD_RECORD)
        return str(record["release"]) if record["package"] == packages.get("amdgpu-dkms") else ""
    except (ValueError, KeyError, TypeError):
        return ""


def _foreign(packages: dict[str, str], loaded: str | None) -> str:
    if uninstaller := shutil.which("nvidia-uninstall"):
        return f"{uninstaller} is the runfile's"
    packaged = any(vendors.is_module(name) or vendors.is_library(name) for name in packages)
    return f"{loaded} is loaded, and no package has it" if loaded and not packaged and not REBOOT_OWED.exists() else ""


def _is_card(device: Path, vendor: str) -> bool:
    found = gpu_vendor({name: _attribute(device, name) for name in ("vendor", "class")})
    return found == (NVIDIA if vendor == "nvidia" else AMD) and _driver_of(device) not in ("vfio-pci", "pci-stub")


def _driver_of(device: Path) -> str:
    return os.path.basename(os.path.realpath(device / "driver"))


def _attribute(device: Path, name: str) -> str:
    return (files.read_text(device / name) or "").strip()
