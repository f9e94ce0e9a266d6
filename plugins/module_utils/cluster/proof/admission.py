"""Hold, drain and release: keep each node's standing and its state in Slurm in step.

A standing is saved before Slurm is told, and `reconcile` finishes what a crash has left half done.
Callers hold the lock "proof".
"""

from __future__ import annotations

import time

from ...common.errors import GpuyardError
from ...common.process import output_of, run
from ...slurm.reservations import HOLD, TEST, reservations
from ..control import drains
from ..node import cap
from ..node.reasons import FAILED_FATALLY, FAILED_PROOF, HARDWARE, PROOF, finding_of, finding_or_drain, is_fatal, reason
from . import standing
from .fleet import Fleet
from .standing import CHANGED, FAILED, FAULT, NEW, OWED, PASSED, RELEASED

_ENDING_SECONDS = 5


def reconcile(fleet: Fleet) -> None:
    left_over = reservations().nodes(TEST)
    for name in fleet.names:
        _observe(fleet, name)
        fleet.save(name)
        if fleet[name].held and name not in fleet.holds:
            _hold(fleet, name)
        put_back_admins_drain(fleet, name)
    for name in left_over:
        close_test(name)
    # A change that is under way may be about to add a node, and a record that is lost will be rebuilt.
    if fleet.stored.good and not fleet.stored.pending:
        for name in fleet.standings.keys() - fleet.stored.nodes.keys():
            _free(HOLD, name)
            standing.remove(name)
            del fleet.standings[name]


def _note_changes(fleet: Fleet, name: str) -> None:
    """Record what Slurm shows of the node. A restart or a resume ends its wait, and a new set-up needs a test."""
    node, kept = fleet.nodes[name], fleet[name]
    # For a moment after a resume, Slurm does not show when slurmd started.
    if node.started not in ("", kept.started) or (kept.drained and not node.drained):
        kept.retry_now()
    kept.started, kept.drained = node.started or kept.started, node.drained
    if node.registered and kept.setup != fleet.setup(name):
        kept.setup = fleet.setup(name)
        if kept.state != RELEASED:
            kept.owe()
    kept.tripped &= node.drained_by_slurm
    if finding_of(node) and kept.state == PASSED:
        kept.owe()


def _observe(fleet: Fleet, name: str) -> None:
    _note_changes(fleet, name)
    node, kept = fleet.nodes[name], fleet[name]
    if name not in fleet.settings.testers:
        if not kept.failed_test and (kept.held or name in fleet.holds):
            kept.state, kept.passed = OWED, []
            _release(fleet, name)
        return
    if kept.releasing and not finding_of(node):
        _release(fleet, name)
    elif name in fleet.holds and not kept.held:
        # The node has asked for a test.
        kept.held, kept.releasing = CHANGED, False
        kept.owe()
    # A node that drains itself within the cap may still give way, and holds itself only once it has not.
    if kept.held and (why := finding_or_drain(node)):
        _fail(fleet, name, f"{why.partition(': ')[2]}.", why, is_fatal(node))
        kept.retry_now()
    elif node.drained and node.reason.startswith(HARDWARE) and not finding_of(node):
        # site.yml has found hardware missing.
        _fail(fleet, name, f"{node.reason.partition(': ')[2]}.", node.reason, fatal=False)
    elif kept.failed_test and not kept.held and len(_counted(fleet) - {name}) < fleet.settings.cap:
        # The cap had held it back, and has room now.
        _fail(fleet, name, kept.note, reason(FAILED_PROOF, [kept.note.split(". ")[0]]), fatal=False)


def fail(fleet: Fleet, name: str, causes: list[str], fatal: bool = False, needs_repair: bool = False) -> None:
    """`needs_repair` is for a fault that time does not mend, and that a later test might miss."""
    kept = fleet[name]
    phrases = [cause.split(". ")[0].rstrip(".") for cause in causes]
    kept.not_run, kept.failed_test = "", True
    _fail(fleet, name, " ".join(causes), reason(FAILED_FATALLY if fatal else FAILED_PROOF, phrases), fatal)
    kept.retry_later(time.time())
    if needs_repair and kept.held:
        kept.retry_at = None
    fleet.save(name)


def _fail(fleet: Fleet, name: str, note: str, why: str, fatal: bool) -> None:
    node, kept = fleet.nodes[name], fleet[name]
    kept.state, kept.note, kept.passed, kept.releasing = FAILED, note, [], False
    if kept.held not in (NEW, FAULT):
        if not fatal and (kept.admin_reason or node.out_by_admin):
            # It is tested again when the admin resumes it, and the cap decides then.
            kept.held = CHANGED
        elif fatal or node.drained or len(_counted(fleet) - {name}) < fleet.settings.cap:
            kept.held = FAULT
        else:
            _release(fleet, name)
            return
    fleet.save(name)
    if name not in fleet.holds:
        _hold(fleet, name)
    if not kept.admin_reason and (not node.reason or node.reason.startswith(PROOF)) and node.reason != why:
        drains.update([name], {}, why)
        fleet.refresh(name)
        kept.drained = True


def _counted(fleet: Fleet) -> set[str]:
    """A node that has never served uses up no place, nor does one that is about to come back from a change."""
    held = {why: {name for name, each in fleet.standings.items() if each.held == why} for why in (FAULT, NEW)}
    return cap.counted(fleet.nodes, held[FAULT]) - held[NEW]


def admit(fleet: Fleet, name: str, note: str) -> None:
    """Every GPU of the node has passed."""
    kept = fleet[name]
    kept.state, kept.note, kept.not_run = PASSED, note, ""
    kept.failed_test = kept.miscomputed = False
    kept.files = fleet.files_digest
    kept.retry_now()
    _release(fleet, name)


def could_not_test(fleet: Fleet, name: str, why: str) -> None:
    """Record a test that could not run. It is no reason to hold the node, and no pass for one that had failed."""
    kept = fleet[name]
    kept.not_run = why
    kept.retry_later(time.time())
    if kept.state != FAILED:
        _release(fleet, name)
    fleet.save(name)


def release_unproven(fleet: Fleet, name: str) -> None:
    """Release a node on an admin's request. It is then left alone until it changes or has a new fault."""
    if name not in fleet.names:
        raise GpuyardError(f'There is no node "{name}". `sinfo --Node` lists them.')
    node, kept = fleet.nodes[name], fleet[name]
    if finding := finding_of(node):
        raise GpuyardError(
            f"{name} has a finding, for which its health check would drain it again: {finding}. "
            "Mend that, and run `/usr/local/libexec/gpuyard-node health` there."
        )
    if kept.state != PASSED or name in fleet.holds:
        kept.state, kept.note, kept.not_run, kept.passed = RELEASED, "", "", []
        kept.faults, kept.failed_test = [], False
        _release(fleet, name)


def _hold(fleet: Fleet, name: str) -> None:
    reservations().make(HOLD, name)
    fleet.holds.add(name)


def _release(fleet: Fleet, name: str) -> None:
    kept = fleet[name]
    kept.held, kept.releasing = "", name in fleet.holds
    fleet.save(name)
    if fleet.nodes[name].reason.startswith(PROOF):
        _undrain(fleet, name)
    if kept.releasing and _free(HOLD, name):
        fleet.holds.discard(name)
        kept.releasing = False
        fleet.save(name)


def close_test(name: str) -> None:
    if not _free(TEST, name):
        # Jobs of a test that crashed may be left in it.
        run(["scancel", f"--reservation={TEST}{name}"])
        _free(TEST, name, _ENDING_SECONDS)


def _free(kind: str, name: str, seconds: float = 0) -> bool:
    """One node's reservation must not keep the others from their tests. `reconcile` tries again."""
    try:
        reservations().free(kind, name, seconds)
    except GpuyardError:
        return False
    return True


def open_for_test(fleet: Fleet, name: str, user: str) -> None:
    """Close the node to all but `user`'s jobs, and only then lift its drain."""
    reservations().make(TEST, name, user)
    node, kept = fleet.nodes[name], fleet[name]
    if node.out_by_admin:
        kept.admin_reason = node.reason
    if node.drained:
        _undrain(fleet, name)


def _undrain(fleet: Fleet, name: str) -> None:
    fleet[name].drained = False
    fleet.save(name)
    output_of(["scontrol", "update", f"NodeName={name}", "State=UNDRAIN"])
    fleet.refresh(name)


def put_back_admins_drain(fleet: Fleet, name: str) -> None:
    kept = fleet[name]
    if kept.admin_reason:
        node = fleet.nodes[name]
        # A newer word of an admin's stands.
        if not node.out_by_admin or node.drained_by_slurm:
            drains.update([name], {}, kept.admin_reason)
            fleet.refresh(name)
        kept.admin_reason, kept.drained = "", True
        fleet.save(name)


def obstacle(fleet: Fleet, name: str, lifts_admins_drain: bool = False) -> bool:
    """Return whether something keeps the proof's jobs off the node."""
    node = fleet.nodes[name]
    if not node.registered or finding_of(node) or not {"DOWN", "FAIL", "REBOOT_REQUESTED"}.isdisjoint(node.flags):
        return True
    if fleet.is_shut(name):
        return True
    if node.out_by_admin:
        return node.drained_by_slurm or not lifts_admins_drain
    return node.drained and not node.reason.startswith(PROOF)
