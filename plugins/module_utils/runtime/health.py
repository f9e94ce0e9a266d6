"""Slurm's periodic health check: drain this node while it is unwell, and resume it afterwards."""

from __future__ import annotations

import time

from ..health.check import STUCK, examine
from .config import NodeConfig
from .controller import Controller
from .log import log
from .reasons import HARDWARE, HEALTH, reason

# slurmd waits for this check as it starts, perhaps before the controller is up.
_CONTROLLER_TIMEOUT = 5
_RECHECKS = 6
_PAUSE = 1


def health(config: NodeConfig) -> None:
    why = diagnose(config)
    stuck = why == reason(HEALTH, [STUCK])
    if why:
        log(f"found {why}")
    controller = Controller(config, _CONTROLLER_TIMEOUT)
    # The state is read after the slow part, which leaves an admin's drain little time to slip in unseen.
    node = controller.this_node()
    if why is None:
        # Resuming would cancel the reboot.
        if node.ours and "REBOOT_REQUESTED" not in node.flags:
            controller.resume()
            log(f"resumed {node.name}, which was drained for {node.reason}")
    elif node.held_by_others:
        log(f"left {node.name} as it is, out of service for another reason: {node.reason}")
    elif node.ours and node.drained:
        # The check that left the tool stuck had more to say.
        if node.reason != why and not stuck:
            controller.drain(why)
    elif drain_within_cap(controller, node.name, why, config.max_drained):
        log(f"drained {node.name}")
    else:
        log(f"did not drain {node.name}: slurm_health_check_max_drained ({config.max_drained}) is reached")


def drain_within_cap(controller: Controller, name: str, why: str, cap: int) -> bool:
    """Drain the node unless that makes more than `cap`, with every other node doing the same at this moment.

    A node stays drained only once it has seen, after its own drain, that the cap holds. So the last one to look
    counts all that stay. When there are too many, those whose names come first wait for the others to give way.
    """
    earlier = controller.drained_by_us()
    if len(earlier) >= cap:
        return False
    controller.drain(why)
    for _ in range(_RECHECKS):
        drained = controller.drained_by_us()
        if len(drained) <= cap:
            return True
        if sum(other in earlier or other < name for other in drained) >= cap:
            break
        time.sleep(_PAUSE)
    if controller.this_node().reason == why:
        controller.undrain()
    return False


def diagnose(config: NodeConfig) -> str | None:
    """Return the reason to drain this node for, if there is one."""
    report, _ = examine(config.root, config.hardware, config.timeout)
    draining = [finding for finding in report.findings if finding.drains]
    prefix = HARDWARE if any(finding.differs for finding in draining) else HEALTH
    return reason(prefix, [finding.cause for finding in draining]) if draining else None
