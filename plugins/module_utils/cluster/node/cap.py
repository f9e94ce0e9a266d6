"""The cap on drains, which keeps a fault that all nodes share, or a bug of ours, from emptying the cluster."""

from __future__ import annotations

import time
from collections.abc import Collection, Mapping
from typing import TYPE_CHECKING

from ...slurm.live import NodeState
from .reasons import FAILED_FATALLY, FAILED_PROOF, HARDWARE, HEALTH, is_fatal

if TYPE_CHECKING:
    from .controller import Controller

_RECHECKS = 6
_PAUSE = 1


def counted(nodes: Mapping[str, NodeState], held: Collection[str]) -> set[str]:
    """Return the nodes that use up the cap: those that we drained or hold, unless their fault is fatal."""
    return {
        name
        for name, node in nodes.items()
        if (name in held or (node.drained and node.reason.startswith((HARDWARE, HEALTH, FAILED_PROOF))))
        and not (is_fatal(node) or node.reason.startswith(FAILED_FATALLY) or node.out_by_admin)
    }


def drain_within_cap(controller: Controller, name: str, why: str, cap: int) -> bool:
    """Drain the node unless that makes more than `cap`, with every other node doing the same at this moment.

    A node stays drained only once it has seen, after its own drain, that the cap holds. So the last one to look
    counts all that stay. When there are too many, those whose names come first wait for the others to give way.
    """
    earlier = counted(controller.nodes(), controller.held()) - {name}
    if len(earlier) >= cap:
        return False
    controller.drain(why)
    stays = False
    try:
        for _ in range(_RECHECKS):
            drained = counted(controller.nodes(), earlier)
            stays = len(drained) <= cap
            if stays or sum(other in earlier or other < name for other in drained) >= cap:
                break
            time.sleep(_PAUSE)
    finally:
        # Also when the count timed out, as it is likely to while every node is asking.
        if not stays and controller.this_node().reason == why:
            controller.undrain()
    return stays
