"""What runs now: the kernel module, and Fabric Manager. The health check uses this too."""

from __future__ import annotations

import re
from pathlib import Path

from ...common.process import run
from ..host import files

MODULES = {"nvidia": "nvidia", "amd": "amdgpu"}
FABRIC_MANAGER = "nvidia-fabricmanager"
# Present where gpuyard_driver is set and the machine has switches.
FABRIC_MANAGER_MARK = files.STATE_DIR / "needs-fabric-manager"


def loaded_version(root: Path, vendor: str) -> str | None:
    """None where the module is not loaded, and "" for the kernel's own amdgpu, which has no version."""
    folder = root / "sys/module" / MODULES[vendor]
    return (files.read_text(folder / "version") or "").strip() if folder.is_dir() else None


def unit_state(unit: str) -> str:
    """Empty where systemd gives no answer."""
    return run(["systemctl", "is-active", unit], timeout=5).stdout.strip()


def fabric_manager_faults(root: Path, has_switches: bool = False) -> list[str]:
    """Check Fabric Manager where it is needed. Without it every CUDA program fails, while nvidia-smi looks well."""
    if not (has_switches or FABRIC_MANAGER_MARK.exists()):
        return []
    found = re.search(r"[0-9]{3}\.[0-9]+(\.[0-9]+)?", run(["nv-fabricmanager", "--version"], timeout=5).stdout)
    driver = loaded_version(root, "nvidia")
    if found and driver and found[0] != driver:
        return [f"Fabric Manager is {found[0]}, but the driver is {driver}"]
    stopped = unit_state(FABRIC_MANAGER) in ("inactive", "failed")
    # A site may run it in a container, or under another unit. The kernel keeps 15 letters of a program's name.
    if stopped and not any(files.read_text(path / "comm") == "nv-fabricmanage\n" for path in root.glob("proc/[0-9]*")):
        return ["Fabric Manager is not running"]
    return []
