"""Install, change, start and verify the driver."""

from __future__ import annotations

import shutil
import time
from collections.abc import Collection
from pathlib import Path
from typing import Any

from ...common.errors import GpuyardError
from ...common.process import run
from ..host import files, services, survey
from . import holds, kernels, running, secure_boot, transaction, vendors
from .change import unloadable
from .installing import SECONDS, must
from .state import REBOOT_OWED, State, manager, note_amd_release, read_state
from .vendors import Desired

_NO_NOUVEAU = Path("/etc/modprobe.d/gpuyard-nouveau.conf")
_AT_BOOT = Path("/etc/modules-load.d/gpuyard-driver.conf")
# Fabric Manager trains every link before it counts as started.
_START_SECONDS = 600


def set_up(desired: Desired, check_mode: bool) -> dict[str, Any]:
    """For site.yml: install where nothing can be using a driver, and elsewhere only hold what is there."""
    state = read_state(desired)
    if check_mode or not state.has_work:
        return {"changed": state.has_work, "reboot": False}
    awaited = state.awaited
    if awaited:
        state = _bring_in(state)
    _hold(state)
    reboot = awaited and not desired.baking and state.is_occupied
    if awaited and not desired.baking and not reboot:
        _start(state)
    _mark(state)
    return {"changed": True, "reboot": reboot and not state.in_service}


def preview_change(desired: Desired) -> dict[str, Any]:
    """Return what a change of driver would do, for the plan of the playbook `driver`."""
    state = read_state(desired)
    try:
        return {"steps": transaction.preview(state, manager()) if state.pending else []}
    except GpuyardError as error:
        return {"faults": [str(error)]}


def preview_reboot(desired: Desired) -> dict[str, Any]:
    """Check that the driver would load again, for the plan of a reboot that changes no driver."""
    state = read_state(desired)
    if not state.managed or not state.bare_kernel:
        return {}
    way = "Install its module, remove that kernel, or run the playbook gpuyard.cluster.driver, which builds one."
    return {"faults": [f"gpuyard_driver: {state.no_next_module}, so the node would come back without GPUs. {way}"]}


def turn_off(check_mode: bool) -> dict[str, Any]:
    """Undo gpuyard's holds. The packages stay."""
    tool, ours = manager(), holds.ours()
    installed = tool.installed()
    modules = set(filter(vendors.is_module, installed))
    # A prebuilt module that stays held would be missing from the next kernel.
    stuck = [] if any(map(vendors.is_dkms, modules)) else sorted(modules & tool.held() - ours)
    kept = sorted(ours.intersection(tool.kernel_packages(installed))) if stuck else []
    barred = bool(stuck and tool.bars_kernels())
    changed = ours != set(kept) or bool(tool.bars_kernels()) != barred or running.FABRIC_MANAGER_MARK.exists()
    if changed and not check_mode:
        holds.keep(tool, kept, barred)
        running.FABRIC_MANAGER_MARK.unlink(missing_ok=True)
    left = (
        f"The kernel stays held, since the prebuilt {', '.join(stuck)} is held too, and gpuyard has no record of "
        "holding that. docs/admin/drivers.md says how to release both."
    )
    return {"changed": changed, "left": left if kept or barred else ""}


def change(desired: Desired, check_mode: bool) -> dict[str, Any]:
    """Change the driver on a drained node that is about to be rebooted."""
    state = read_state(desired)
    if check_mode or not state.managed:
        return {"changed": bool(state.managed and state.wrong_packages)}
    if survey.runs_jobs():
        raise GpuyardError("A job still runs here, and another driver would break it. Drain the node, and let it end.")
    after = _bring_in(state)
    _hold(after)
    _mark(after)
    return {"changed": bool(state.wrong_packages or state.wrong_module)}


def verify(desired: Desired, check_mode: bool) -> dict[str, Any]:
    """Check after a reboot that the desired driver is at work."""
    state = read_state(desired)
    if check_mode or not state.managed:
        return {}
    if not state.wrong_packages and not state.nouveau and (state.loaded is None or not state.wrong_module):
        _start(state)
        state = read_state(desired)
    if fault := state.wrong_packages or state.wrong_module:
        raise GpuyardError(f"After the reboot the driver is not as wanted: {fault}. See `dkms status` and `dmesg`.")
    return {}


def _bring_in(state: State) -> State:
    # The plan has asked this too, but an image has no plan, and a roll's may be hours old.
    if why := unloadable(state):
        raise GpuyardError(why)
    if state.wrong_packages:
        _install(state)
    return _ready_for_boot(read_state(state.desired))


def _hold(state: State, admins: Collection[str] = ()) -> None:
    if state.holds_are_off:
        holds.keep(manager(), state.to_hold, bool(state.holds_kernel), admins)


def _install(state: State) -> None:
    desired, tool = state.desired, manager()
    transaction.prepare(state, tool)
    with transaction.planned(state, tool) as plan:
        tool.release(plan.change.released)
        try:
            plan.carry_out()
        finally:
            now = vendors.driver_packages(desired.vendor, tool.installed())
            if now != state.packages and state.loaded is not None:
                files.write(REBOOT_OWED, "")
            _hold(read_state(desired), admins=state.held - state.ours)
    if desired.vendor == "amd":
        note_amd_release(desired.version, now.get("amdgpu-dkms", ""))
    if fault := read_state(desired).wrong_packages:
        raise GpuyardError(f"gpuyard_driver: the packages went in, and still {fault}. Remove the other driver's.")


def _ready_for_boot(state: State) -> State:
    desired, module = state.desired, running.MODULES[state.desired.vendor]
    for kernel in kernels.in_use():
        if not _is_built(state, kernel):
            built = run(["dkms", "autoinstall", "-k", kernel], SECONDS)
            if not _is_built(state, kernel):
                raise GpuyardError(
                    f"gpuyard_driver: DKMS built no {module} {desired.version} for the kernel {kernel}: "
                    f"{built.complaint[-800:]}\nSee make.log below /var/lib/dkms. A new kernel may need a newer driver."
                )
        cause = "" if desired.baking else secure_boot.enforcer(Path(desired.root))
        if cause and not kernels.module_field(kernel, module, "signer").stdout.strip():
            raise GpuyardError(
                f"gpuyard_driver: {cause} is on, and {module} for the kernel {kernel} is not signed, so it would not "
                "load. Mend DKMS's signing (see `man dkms`), and build the module again."
            )
    modules = [module, *["nvidia_uvm"] * (desired.vendor == "nvidia"), *["ib_umad"] * (state.switches == "nvlink5")]
    files.put({str(_AT_BOOT): "\n".join([files.MARK, *modules, ""])})
    if desired.vendor == "nvidia":
        files.put({str(_NO_NOUVEAU): f"{files.MARK}\nblacklist nouveau\noptions nouveau modeset=0\n"})
    # It may hold nouveau, or the module that was there before.
    rebuild = manager().rebuild_initramfs()
    if shutil.which(rebuild[0]) and kernels.in_use():
        must(rebuild)
    for unit in _units(state):
        must(["systemctl", "enable", unit])
    return state


def _is_built(state: State, kernel: str) -> bool:
    found = kernels.module_field(kernel, running.MODULES[state.desired.vendor], "version").stdout.strip()
    if state.desired.vendor == "amd":
        return bool(found) and vendors.upstream(state.packages["amdgpu-dkms"]).startswith(found)
    return found == state.desired.version


def _units(state: State) -> list[str]:
    if state.desired.vendor == "amd":
        return []
    return ["nvidia-persistenced", *[running.FABRIC_MANAGER] * (state.switches != "none")]


def _start(state: State) -> None:
    listed = (files.read_text(_AT_BOOT) or running.MODULES[state.desired.vendor]).splitlines()
    for module in (line for line in listed if line and not line.startswith("#")):
        must(["modprobe", module], "See `dmesg`. With Secure Boot, enrol DKMS's key: mokutil --import.")
    if fault := read_state(state.desired).wrong_module:
        raise GpuyardError(f"gpuyard_driver: {fault}. Reboot this host, and run again.")
    services.systemctl("daemon-reload")
    for unit in _units(state):
        since = time.time()
        services.systemctl("reset-failed", unit)
        if not run(["systemctl", "start", unit], _START_SECONDS).ok or running.unit_state(unit) != "active":
            said = run(["journalctl", "--unit", unit, f"--since=@{int(since)}", "--output=cat", "--lines=8"]).stdout
            raise GpuyardError(f"gpuyard_driver: {unit} does not start:\n{said}See `journalctl -u {unit}`.")
    _mark(state)
    if faults := running.fabric_manager_faults(Path(state.desired.root)):
        raise GpuyardError(f"gpuyard_driver: {faults[0]}. See `journalctl -u {running.FABRIC_MANAGER}`.")


def _mark(state: State) -> None:
    files.put({str(running.FABRIC_MANAGER_MARK): f"{files.MARK}\n" if state.needs_mark else None})
