"""Take nodes out of service and put them back, leaving other people's drains as they are."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterable, Mapping, Sequence

from ...common.process import output_of
from ...slurm.hostlist import compress
from ...slurm.live import NO_REASON, NodeState, busy_nodes, read_jobs, read_nodes
from ..node.reasons import APPLY, HARDWARE, HEALTH, PROOF, REBOOT

_FOR_A_CHANGE = APPLY + "waiting to be idle for a change of configuration"


def drain_and_wait(names: Sequence[str], seconds: float, env: Mapping[str, str], on_poll: Callable[[], None]) -> None:
    """Drain the nodes, and return when they are idle or the time is up."""
    nodes = read_nodes(env)
    # A hardware drain becomes ours, since the health check would resume it in mid-change.
    update([name for name in names if name in nodes and _may_relabel(nodes[name], HEALTH)], env, _FOR_A_CHANGE)
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline and busy_nodes(read_jobs(env)).intersection(names):
        time.sleep(2)
        on_poll()


def keep_down_nodes_out(env: Mapping[str, str]) -> None:
    """With ReturnToService=2, a node that an admin set down returns as its slurmd registers. A drain outlasts that."""
    for name, node in read_nodes(env).items():
        if node.out_by_admin and "DOWN" in node.flags and not node.drained and "REBOOT_ISSUED" not in node.flags:
            update([name], env, node.reason)


def needs_holding(node: NodeState, reason: str) -> bool:
    return node.reason != reason and _may_relabel(node)


def hold(reasons: Mapping[str, str], env: Mapping[str, str]) -> None:
    nodes = read_nodes(env) if reasons else {}
    for name, reason in reasons.items():
        if name in nodes and needs_holding(nodes[name], reason):
            update([name], env, reason)


def is_ours_to_resume(node: NodeState) -> bool:
    return node.reason.startswith((APPLY, HARDWARE))


def release(names: Iterable[str], restarted: Iterable[str], env: Mapping[str, str]) -> None:
    """Resume our own drains, and Slurm's over a registration that a restart of ours has just mended."""
    nodes, fresh = read_nodes(env), set(restarted)
    sound = [name for name in names if name in nodes and not nodes[name].invalid]
    mended = {name for name in sound if name in fresh and nodes[name].out_by_slurm and nodes[name].registered}
    resume([name for name in sound if name in mended or is_ours_to_resume(nodes[name])], env)


def resume(names: Sequence[str], env: Mapping[str, str]) -> None:
    """Slurm would go on showing the reason of a node that is not idle, and takes no empty one."""
    if names:
        output_of(["scontrol", "update", f"NodeName={compress(names)}", "State=RESUME", f"Reason={NO_REASON}"], env=env)


def give_back(names: Iterable[str], unfit: Mapping[str, str], env: Mapping[str, str]) -> None:
    """End our drains for a change that was not made. A node that is unfit without it stays out, with that reason."""
    nodes = read_nodes(env)
    ours = [name for name in names if name in nodes and nodes[name].reason.startswith(APPLY)]
    hold({name: unfit[name] for name in ours if name in unfit}, env)
    release([name for name in ours if name not in unfit], (), env)


def _may_relabel(node: NodeState, *spared: str) -> bool:
    # A node that a rolling reboot or the proof left out still owes a pass, so no change may resume it.
    return not node.out_by_admin and not node.reason.startswith((REBOOT, PROOF, *spared))


def update(names: Sequence[str], env: Mapping[str, str], reason: str | None = None) -> None:
    """Drain the nodes for a reason, or resume them without one."""
    if names:
        state = ["State=DRAIN", f"Reason={reason}"] if reason else ["State=RESUME"]
        output_of(["scontrol", "update", f"NodeName={compress(names)}", *state], env=env)
