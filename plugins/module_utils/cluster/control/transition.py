"""The controller's part in one change of the files: begin, activate, settle. The other hosts act in between."""

from __future__ import annotations

import contextlib
import json
import time
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from ...common.errors import GpuyardError
from ...common.process import run
from ...slurm.guard import Demands, conflicts
from ...slurm.hostlist import compress
from ...slurm.live import NodeState, read_jobs, read_nodes, read_partitions
from ...slurm.reservations import HOLD, reservations
from ..host import delivery, services
from ..node.reasons import NEW
from ..proof import standing
from . import admin_state, daemon, drains, store
from .admin_state import AdminState
from .trial import try_hooks

# What slurmctld does: nothing, `scontrol reconfigure`, restart once the hosts have their files,
# or stay stopped while every slurmd restarts.
KEEP, RECONFIGURE, RESTART, STOP_FIRST = "keep", "reconfigure", "restart", "stop first"

_NO_ROOM = (
    "no job of the proof could start, so the new prolog or epilog is untried, and could drain every node. "
    "Run again when a node is in service, in an open partition and not full, or go without any proof by passing "
    "-e gpuyard_verify=never."
)


@dataclass(frozen=True)
class Transition:
    files: dict[str, str]
    # What is stored once the daemons have accepted the files.
    outcome: store.Stored
    demands: Demands
    slurmctld: str = KEEP
    obsolete: list[str] = field(default_factory=list)
    # Nodes to drain for their hardware, with the reason.
    hold: dict[str, str] = field(default_factory=dict)
    release: list[str] = field(default_factory=list)
    # Nodes that have to register, each with the start time of the slurmd that is being replaced, or None.
    awaited: dict[str, str | None] = field(default_factory=dict)
    # For `begin` to store: the files of a cluster that is being taken over.
    original: dict[str, str] | None = None
    # Whether the files are those from before a takeover, which each host has in its own backup.
    from_backup: bool = False
    # Whether a failure sends the earlier files back. Otherwise it is only reported.
    reversible: bool = False
    # Nodes that were out of order already, whose failure is no reason to undo the change.
    excused: list[str] = field(default_factory=list)
    # Nodes that take no user's job until they have passed the proof: those that Slurm does not know yet, and others.
    new: list[str] = field(default_factory=list)
    changed: list[str] = field(default_factory=list)
    # For `begin` to store: the fields of a record that was lost.
    rebuilt: dict[str, Any] | None = None
    # Nodes' new names by their old ones, and the partitions whose state the inventory changes.
    renamed: dict[str, str] = field(default_factory=dict)
    states: dict[str, str] = field(default_factory=dict)
    # Whether jobs have to get through the prologs and epilogs before the change stands.
    tried: bool = False
    # Whether it is undone if no node has room for such a job.
    must_be_tried: bool = False
    # Nodes on which one of those had failed before the change.
    tripped: list[str] = field(default_factory=list)
    undoing: bool = False

    def to_json(self) -> str:
        return json.dumps(self, default=vars)


def transition_from_json(text: str) -> Transition:
    data = json.loads(text)
    return Transition(**{**data, "outcome": store.Stored(**data["outcome"]), "demands": Demands(**data["demands"])})


def begin(change: Transition) -> bool:
    """Check the queue for the last time, note the change as unfinished, and put the controller's files in place."""
    before = store.load()
    if change.rebuilt and not (before.good or before.pending):
        before = store.Stored(**change.rebuilt)
        store.save(before)
    with daemon.client(before) as env:
        admin = AdminState(**before.admin)
        if change.slurmctld != KEEP:
            if env is not None:
                admin = admin_state.record(admin, change.demands.nodes, change.renamed, env)
            pending = [*(each for each in before.pending if each != change.files), change.files]
            store.save(replace(before, pending=pending, original=before.original or change.original, admin=vars(admin)))
        if env is not None:
            try:
                _guard(change.demands, env)
            except GpuyardError:
                store.save(before)
                raise
            drains.keep_down_nodes_out(env)
            drains.hold(change.hold, env)
            for name in change.changed:
                reservations(env).make(HOLD, name)
            if change.slurmctld != KEEP:
                admin_state.shield(admin, env)
    for name in change.new:
        standing.save(name, standing.Standing(held=standing.NEW))
    if change.slurmctld == STOP_FIRST:
        daemon.stop_for_a_while()
    if change.from_backup:
        return delivery.restore_backup()
    delivery.back_up_foreign_files()
    written = delivery.put_files({**dict.fromkeys(change.obsolete), **change.files}, change.undoing)
    return bool(written or change.hold) or change.slurmctld != KEEP


def activate(change: Transition) -> tuple[str | None, list[str]]:
    """Have slurmctld read the files. Return its complaint, if it has one, and what was put back for the admin."""
    services.enable("slurmctld")
    if change.slurmctld == KEEP:
        return None, []
    daemon.forget_id_before_accounting(store.load())
    running = services.is_active("slurmctld")
    complaint = daemon.reconfigure() if change.slurmctld == RECONFIGURE and running else daemon.start()
    daemon.cancel_timer()
    if complaint:
        return f"slurmctld refused the files: {complaint}", []
    notes = admin_state.put_back(AdminState(**store.load().admin), change.states)
    _drain_new_nodes()
    return None, notes


def settle(change: Transition, reported: Mapping[str, str], seconds: float) -> tuple[bool, dict[str, str], list[str]]:
    """Wait for the nodes, then store the outcome.

    Return whether the change stands, each node's failure, and the nodes on which no job could try the prologs.
    `reported` holds the failures that hosts have reported themselves, by node or host name.
    """
    failed = dict(reported)

    def to_be_undone() -> bool:
        return change.reversible and bool(failed.keys() - set(change.excused))

    if not to_be_undone():
        failed.update(_await({name: old for name, old in change.awaited.items() if name not in failed}, seconds))
    if to_be_undone():
        return False, failed, []
    untried: list[str] = []
    if change.tried:
        broken, untried = try_hooks(change.outcome, {*failed, *change.tripped})
        if change.must_be_tried and untried and len(untried) == len(change.outcome.proof["testers"]):
            broken.setdefault(compress(untried), _NO_ROOM)
        if broken:
            return False, {**failed, **broken}, []
    # A node that failed may still run on its old files, so the next run has to restart it before it is resumed.
    hosts = (change.outcome.nodes[name]["host"] if name in change.outcome.nodes else name for name in failed)
    admin = store.load().admin
    owed = vars(admin_state.still_owed(AdminState(**admin))) if admin else {}
    behind = sorted({*change.outcome.behind, *hosts})
    store.save(replace(change.outcome, behind=behind, admin={key: each for key, each in owed.items() if each}))
    if change.undoing:
        drains.resume([name for name, node in read_nodes().items() if node.tripped and name not in change.tripped], {})
    drains.hold(change.hold, {})
    drains.release((name for name in change.release if name not in failed), change.awaited, {})
    return True, failed, untried


def _drain_new_nodes() -> None:
    """Their slurmd has not started yet, so they register drained. A run that was killed may have left some too."""
    new = [name for name, each in standing.load_all().items() if each.held == standing.NEW]
    nodes = read_nodes() if new else {}
    drains.update([name for name in new if name in nodes and not nodes[name].reason], {}, NEW)
    for name in nodes.keys() & set(new) - reservations().nodes(HOLD) if new else ():
        reservations().make(HOLD, name)


def _guard(demands: Demands, env: Mapping[str, str]) -> None:
    # Closed first, or a job could arrive between this look at the queue and the new files.
    doomed = {name: state for name, state in read_partitions(env).items() if name not in demands.partitions}
    for name in doomed:
        run(["scontrol", "update", f"PartitionName={name}", "State=INACTIVE"], env=env)
    with contextlib.ExitStack() as undo:
        for name, state in doomed.items():
            undo.callback(run, ["scontrol", "update", f"PartitionName={name}", f"State={state}"], env=env)
        harms = conflicts(read_jobs(env), demands)
        if harms:
            raise GpuyardError("The queue has changed, so the files stay as they are:\n" + "\n".join(harms))
        undo.pop_all()


def _await(awaited: Mapping[str, str | None], seconds: float) -> dict[str, str]:
    deadline = time.monotonic() + seconds
    while awaited:
        nodes = read_nodes()
        states = {name: nodes.get(name, NodeState(["UNKNOWN"])) for name in awaited}
        heard = {name for name, node in states.items() if node.started and node.started != awaited[name]}
        silent = [name for name, node in states.items() if name not in heard or not (node.registered or node.invalid)]
        if not silent or time.monotonic() > deadline:
            refused = [name for name in states if name in heard and states[name].invalid]
            ports = "Check that it and the controller reach each other on Slurm's ports (6817, 6818)."
            return {
                **{name: f"slurmctld refused its registration: {_why(name, states[name])}" for name in refused},
                **{name: f"it did not register within {seconds:g} s and is {states[name]}. {ports}" for name in silent},
            }
        time.sleep(0.3)
    return {}


def _why(name: str, node: NodeState) -> str:
    """A node that was drained already keeps its reason, and Slurm's is only in the log."""
    return node.reason if node.out_by_slurm else services.complaint("slurmctld", time.time() - 120, about=name)
