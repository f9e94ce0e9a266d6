"""Slurm's periodic health check: drain this node while it is unwell, and hand it to the proof afterwards."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from ...hardware.detect import detect
from ...hardware.model import Hardware
from ...hardware.snapshot import Snapshot, read_adapters
from ..health.check import STUCK, examine
from ..health.expect import counts_of, shortfalls
from ..health.finding import FATAL, FAULT, Finding
from ..health.pyxis import LOST, judge_pyxis
from ..health.report import Report, keep
from .cap import drain_within_cap
from .cards import hold_if_changed, note_fatal_fault
from .config import NodeConfig
from .controller import Controller, is_ours, is_out_by_others
from .log import log
from .reasons import HARDWARE, HEALTH, NEW, finding_of, is_fatal, reason, with_note
from .strays import stray_processes

# slurmd waits for this check as it starts, perhaps before the controller is up.
CONTROLLER_TIMEOUT = 5


def check(config: NodeConfig) -> tuple[Report, Hardware]:
    report, hardware = diagnose(config)
    controller = Controller(config, CONTROLLER_TIMEOUT)
    hold_if_changed(config, report, controller)
    act(config, controller, report.findings)
    return report, hardware


def check_pyxis(config: NodeConfig) -> None:
    """Run before slurmd starts. Where the health check is on, it is that which ends the drain."""
    controller, lost = Controller(config, CONTROLLER_TIMEOUT), judge_pyxis(config.root)
    if lost and not is_ours(controller.this_node()):
        act(config, controller, lost)
    elif not lost and not config.is_checked and finding_of(controller.this_node()) == why_drain([LOST]):
        act(config, controller, [])


def diagnose(config: NodeConfig) -> tuple[Report, Hardware]:
    """Judge the node, and tell Slurm nothing."""
    report, hardware = examine(config.root, config.hardware, config.timeout, config.mounts)
    if config.expect.get("ports") and not config.hardware.ports:
        hardware = replace(hardware, ports=detect(Snapshot(read_adapters(config.root))).ports)
    # A card or a port that is at fault is not also called absent.
    short = [] if why_drain(report.findings) else shortfalls(counts_of(hardware, with_ports=True), config.expect)
    more = [Finding(FAULT, phrase, advice="Mend that, or change gpuyard_expect.", differs=True) for phrase in short]
    if more := [*more, *stray_processes(config.hardware.gpus)]:
        report = replace(report, findings=[*report.findings, *more])
        keep(config.root, report)
    return report, hardware


def why_drain(findings: Sequence[Finding]) -> str:
    """Return the reason to drain a node for these findings, if there is one."""
    draining = sorted((each for each in findings if each.drains), key=lambda each: each.severity != FATAL)
    prefix = HARDWARE if any(each.differs for each in draining) else HEALTH
    return reason(prefix, (each.cause for each in draining)) if draining else ""


def act(config: NodeConfig, controller: Controller, findings: Sequence[Finding]) -> None:
    name, why, fatal = config.name, why_drain(findings), any(each.severity == FATAL for each in findings)
    if why:
        log(f"found {why}")
    if fatal:
        note_fatal_fault()
    # The state is read after the slow part, which leaves an admin's drain little time to slip in unseen.
    node = controller.this_node()
    if any(each.cause == STUCK for each in findings) and (is_fatal(node) or is_ours(node)) and node.drained:
        # The check that left the tool stuck had more to say.
        return
    if not why and finding_of(node) and node.out_by_admin:
        # An admin has mended it. First, since the note is the only sign of the fault.
        controller.hold()
    if (comment := with_note(node.comment, why, fatal)) != node.comment:
        controller.comment(comment)
    if not why:
        # Resuming would cancel the reboot.
        if is_ours(node) and "REBOOT_REQUESTED" not in node.flags:
            controller.hold()
            controller.resume()
            log(f"{name} no longer shows {node.reason}")
    elif is_out_by_others(node):
        if fatal:
            controller.hold()
        log(f"left {name} as it is, out of service for another reason: {node.reason}")
    elif fatal or node.reason == NEW or (is_ours(node) and node.drained):
        if node.reason != why or not node.drained:
            controller.drain(why)
            log(f"drained {name}")
        controller.hold()
    elif drain_within_cap(controller, name, why, config.max_drained):
        controller.hold()
        log(f"drained {name}")
    else:
        log(f"did not drain {name}: slurm_health_check_max_drained ({config.max_drained}) is reached")
