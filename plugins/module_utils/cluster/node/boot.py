"""Before slurmd starts: make the GPUs what gres.conf says they are, or drain the node."""

from __future__ import annotations

import re
import shutil
import time
from collections.abc import Callable

from ...common.process import Outcome, run
from ...hardware import nvidia_smi
from ...hardware.compare import losses, moves
from ...hardware.detect import detect
from ...hardware.model import Gpu
from ...hardware.peers import port_losses
from ...hardware.snapshot import NVIDIA_PROC, Snapshot, read_adapters, take_snapshot, tool_environment
from ..health.finding import FATAL
from .cards import hold_if_changed
from .config import NodeConfig
from .controller import Controller, ControllerAway, is_out_by_others
from .health import act, diagnose
from .log import log
from .reasons import HARDWARE, reason

# The first use of the driver after a boot starts every card, one by one.
_TOOL_TIMEOUT = 120
_PATIENCE = 600
_PAUSE = 5
_LINK_PATIENCE = 120


def boot(config: NodeConfig) -> None:
    found = detect(_prepared(config))
    phrases = losses(config.hardware, found) + moves(config.hardware, found)
    controller = Controller(config, timeout=30)
    if phrases:
        log(f"the hardware differs from the record: {'; '.join(phrases)}")
        _patiently(lambda: _drain(controller, reason(HARDWARE, phrases)))
        return
    log("the hardware is as recorded")
    _await_ports(config)
    # slurmd runs the health check as it starts, but registers whether or not that reached the controller.
    report, _ = diagnose(config)
    _patiently(lambda: hold_if_changed(config, report, controller))
    if config.is_checked and any(each.severity == FATAL for each in report.findings):
        _patiently(lambda: act(config, controller, report.findings))


def _patiently(tell_controller: Callable[[], None]) -> None:
    deadline = time.monotonic() + _PATIENCE
    while True:
        try:
            tell_controller()
            return
        except ControllerAway as error:
            if time.monotonic() >= deadline:
                raise
            log(f"{error}; trying again")
            time.sleep(_PAUSE)


def mig_commands(slices: list[Gpu]) -> list[list[str]]:
    """Return the arguments of nvidia-smi that give an empty card these slices, under the same instance ids."""
    instances: dict[int, list[Gpu]] = {}
    for gpu in slices:
        instances.setdefault(int(gpu.id.split("/")[1][2:]), []).append(gpu)
    commands = []
    # The place decides the id. Where none was recorded, large instances go first or they may not fit.
    for number, parts in sorted(instances.items(), key=lambda item: (-int(_instance(item[1][0])[0]), item[0])):
        first = parts[0]
        card = ["mig", "-i", first.pci_address]
        create = [*card, "-cgi", first.placement or _instance(first)]
        if first.profile == _instance(first):
            commands.append([*create, "-C"])
        else:
            commands += [create, *([*card, "-gi", str(number), "-cci", part.profile or ""] for part in parts)]
    return commands


def _instance(gpu: Gpu) -> str:
    """Return "3g.20gb" for that profile, and for a part of it such as "1c.3g.20gb"."""
    return re.sub(r"^[0-9]+c\.", "", gpu.profile or "")


def _await_ports(config: NodeConfig) -> None:
    """Links take a while to come up, and the health check, which judges them, runs as soon as slurmd starts."""
    deadline = time.monotonic() + _LINK_PATIENCE
    while config.hardware.ports:
        phrases = port_losses(config.hardware.ports, detect(Snapshot(read_adapters(config.root))))
        if not phrases:
            return
        if time.monotonic() >= deadline:
            log(f"waited {_LINK_PATIENCE} s in vain: {'; '.join(phrases)}")
            return
        time.sleep(_PAUSE)


def _prepared(config: NodeConfig) -> Snapshot:
    """Bring up what a reboot takes away, and return the machine as it is then."""
    if not any(gpu.vendor == "nvidia" for gpu in config.hardware.gpus):
        return take_snapshot(config.root)
    # This loads the driver and creates the cards' device files.
    if _tool(config, "nvidia-smi", "-L").code is None:
        return take_snapshot(config.root, timeout=0)
    # Without persistence mode the driver forgets its error counts whenever a job ends, and every call starts each card.
    _tool(config, "nvidia-smi", "-pm", "1")
    snapshot = take_snapshot(config.root, _TOOL_TIMEOUT)
    if _restore_mig(config, snapshot):
        snapshot = take_snapshot(config.root, _TOOL_TIMEOUT)
    if snapshot.simulated or not shutil.which("nvidia-modprobe"):
        return snapshot
    # CUDA needs nvidia_uvm, and a job in a container cannot load it.
    _tool(config, "nvidia-modprobe", "-u", "-c", "0")
    minors = [gpu.devices[0].removeprefix("/dev/nvidia") for gpu in config.hardware.gpus]
    for minor in filter(str.isdigit, dict.fromkeys(minors)):
        if f"/dev/nvidia{minor}" not in (snapshot.devices or ()):
            _tool(config, "nvidia-modprobe", "-c", minor)
    for path in snapshot.files:
        if path.startswith(f"{NVIDIA_PROC}/capabilities/gpu"):
            _tool(config, "nvidia-modprobe", "-f", f"/{path}")
    return take_snapshot(config.root, _TOOL_TIMEOUT)


def _restore_mig(config: NodeConfig, snapshot: Snapshot) -> bool:
    """Return whether anything was tried."""
    reports = nvidia_smi.parse_report(snapshot.printed(nvidia_smi.REPORT))
    # A GPU instance with no compute instance in it shows only here.
    divided = {index for index, _ in nvidia_smi.parse_instances(snapshot.printed(nvidia_smi.INSTANCES))}
    tried = False
    for index, (address, report) in enumerate(reports.items()):
        slices = [gpu for gpu in config.hardware.gpus if gpu.id.startswith(f"{address}/gi")]
        if not slices or report.mig_devices or report.lost or index in divided:
            continue
        tried = True
        commands = ([] if report.mig else [["-i", address, "-mig", "1"]]) + mig_commands(slices)
        if all(_tool(config, "nvidia-smi", *command).ok for command in commands):
            log(f"restored {len(slices)} MIG instances on GPU {address}")
    return tried


def _tool(config: NodeConfig, *argv: str) -> Outcome:
    outcome = run(argv, _TOOL_TIMEOUT, tool_environment(config.root))
    if not outcome.ok:
        log(f"`{' '.join(argv)}` failed: {' '.join(outcome.complaint.split())[:300]}")
    return outcome


def _drain(controller: Controller, why: str) -> None:
    node = controller.this_node()
    controller.hold()
    if not is_out_by_others(node):
        controller.drain(why)
        log(f"drained the node: {why}")
        return
    if not node.drained:
        # A node that is merely down can return to service as it registers.
        controller.drain(node.reason)
    log(f"the node is drained, and keeps the reason that it had: {node.reason}")
