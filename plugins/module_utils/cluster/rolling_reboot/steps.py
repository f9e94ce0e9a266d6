"""The controller's steps of a rolling reboot. Each reads Slurm anew, since an admin may act at any moment.

A step is given the nodes that are still on course, and answers with the `problems` of those that no longer are.
"""

from __future__ import annotations

import contextlib
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import Any

from ...common.errors import GpuyardError
from ...slurm.hostlist import compress
from ...slurm.live import NodeState, busy_nodes, read_jobs, read_nodes
from ...slurm.reservations import REBOOT as IN_REBOOT
from ...slurm.reservations import reservations
from ..control import daemon, drains, lock, store
from ..host.files import one_at_a_time
from ..node.reasons import HARDWARE, HEALTH, PROOF, REBOOT, reason
from . import record
from .record import DONE, DRAINING, TAKEN, Entry

IN_ROLL = REBOOT + "in a rolling reboot"
FAILED = REBOOT + "failed: "

Env = Mapping[str, str]
# The controller may be the very node that has just booted.
_CONTROLLER_SECONDS = 180


@contextlib.contextmanager
def _step(run: str) -> Iterator[tuple[Env, dict[str, Entry]]]:
    deadline = time.monotonic() + _CONTROLLER_SECONDS
    with one_at_a_time("control"):
        lock.renew(run)
        while time.monotonic() < deadline:
            with daemon.client(store.load()) as env:
                if env is not None:
                    entries = record.load()
                    try:
                        yield env, entries
                    finally:
                        record.save(entries)
                    return
            time.sleep(2)
    raise GpuyardError("slurmctld has stopped answering. Start it, and run this playbook again to go on.")


def _note(entries: dict[str, Entry], name: str, **changes: Any) -> None:
    entries[name] = replace(entries.get(name, Entry()), **changes)


def recall() -> dict[str, Any]:
    return {"entries": {name: vars(entry) for name, entry in record.load().items()}}


def begin(run: str, generation: int, due: list[str]) -> dict[str, Any]:
    with one_at_a_time("proof"), one_at_a_time("control"):
        lock.take(run, generation, rolling=True)
        entries = record.load()
        entries.update({name: Entry() for name in due if name not in entries or entries[name].stage == DONE})
        record.save(entries)
    return {}


def drain(run: str, nodes: list[str], seconds: float) -> dict[str, Any]:
    with _step(run) as (env, entries):
        live, reserved = read_nodes(env), reservations(env).nodes(IN_REBOOT)
        for name in nodes:
            # Slurm decides, not the record: an admin may have given the node back, or deleted the record.
            ours = REBOOT if entries.get(name, Entry()).stage == TAKEN else FAILED
            touched = name in reserved or live[name].reason.startswith(ours)
            _note(entries, name, stage=TAKEN if touched else DRAINING)
            if not live[name].reason.startswith(REBOOT):
                _note(entries, name, reason=live[name].reason)
        record.save(entries)
        for name in nodes:
            _keep_out(name, live[name], IN_ROLL, env)
    deadline = time.monotonic() + seconds
    while True:
        with _step(run) as (env, _):
            if not busy_nodes(read_jobs(env)).intersection(nodes) or time.monotonic() >= deadline:
                return {"changed": True}
        time.sleep(2)


def take(run: str, nodes: list[str]) -> dict[str, Any]:
    """Reserve the nodes that are idle. The others are `left` as they were."""
    with _step(run) as (env, entries):
        left = _not_idle(nodes, env)
        _give_back([name for name in left if entries[name].stage == DRAINING], entries, env)
        for name in left:
            if entries[name].stage == TAKEN:
                left[name] += " It owes an earlier roll its proof, and stays drained or reserved."
        for name in sorted(set(nodes) - left.keys()):
            reservations(env).make(IN_REBOOT, name)
            _note(entries, name, stage=TAKEN)
    return {"changed": len(left) < len(nodes), "left": left}


def clear(run: str, boots: dict[str, str], server: bool) -> dict[str, Any]:
    """The last look before the reboot. Every job may depend on a `server`."""
    with _step(run) as (env, entries):
        problems, live = _not_idle(list(boots), env), read_nodes(env)
        if server and (busy := busy_nodes(read_jobs(env))):
            problems = dict.fromkeys(boots, f"it is a server, and jobs run on {compress(busy)}.")
        for name in boots.keys() - problems.keys():
            _note(entries, name, boot=boots[name], started=live[name].started)
    return {"problems": problems}


def admit(run: str, nodes: list[str], seconds: float) -> dict[str, Any]:
    """Wait for each new slurmd, then open its node to the proof alone. Those that an admin holds stay `held`."""
    deadline = time.monotonic() + seconds
    while True:
        with _step(run) as (env, entries):
            live = read_nodes(env)
            away = [name for name in nodes if not live[name].registered or live[name].started == entries[name].started]
            if not away or time.monotonic() >= deadline:
                problems = {name: f"slurmd did not register in {seconds:g} s; it is {live[name]}." for name in away}
                back = [name for name in nodes if name not in away]
                held = [name for name in back if live[name].out_by_admin]
                for name in set(back) - set(held) - reservations(env).nodes(IN_REBOOT):
                    problems[name] = "its reservation was deleted, so it cannot be proven."
                ready = [name for name in back if name not in held and name not in problems]
                drains.update([name for name in ready if live[name].reason.startswith(REBOOT)], env)
                return {"changed": bool(ready), "problems": problems, "held": held}
        time.sleep(1)


def finish(run: str, passed: list[str], held: list[str], problems: dict[str, str], remember: bool) -> dict[str, Any]:
    """`remember` is off for a change of driver, where each node itself shows whether it is through."""
    with _step(run) as (env, entries):
        live, problems = read_nodes(env), dict(problems)
        for name in passed:
            if live[name].reason and not live[name].out_by_admin:
                problems[name] = f"after its proof it is {live[name]}."
        for name in held:
            if not live[name].closed:
                problems[name] = "it was resumed in mid-roll, and has had no proof."
        for name, why in problems.items():
            _keep_out(name, live[name], reason(FAILED, [why]), env)
        for name in dict.fromkeys([*passed, *held, *problems]):
            # Slurm adds to the reason of a node that was silent, and replaces it for a bad registration.
            before = entries[name].reason
            was_admins = NodeState([], before).out_by_admin
            if was_admins and (live[name].out_by_slurm or live[name].reason.startswith(f"{before} : ")):
                drains.update([name], env, before)
            reservations(env).free(IN_REBOOT, name)
            # From here on its reason speaks for a node that failed, until an admin overrules that.
            entries[name] = Entry() if name in problems else Entry(DONE)
            if not remember:
                del entries[name]
    return {"changed": True, "problems": problems}


def end(run: str) -> dict[str, Any]:
    """Give back the lock, and the nodes that were drained but never touched."""
    try:
        with _step(run) as (env, entries):
            _give_back([name for name, entry in entries.items() if entry.stage == DRAINING], entries, env)
    finally:
        with one_at_a_time("control"):
            lock.release(run)
    return {}


def _keep_out(name: str, node: NodeState, why: str, env: Env) -> None:
    if not node.out_by_admin:
        drains.update([name], env, why)
    elif not node.drained:
        # ReturnToService would end a mere DOWN as slurmd registers.
        drains.update([name], env, node.reason)


def _not_idle(names: list[str], env: Env) -> dict[str, str]:
    # Nodes before jobs: a node that was drained and then has no job is idle for good.
    live, jobs = read_nodes(env), read_jobs(env)
    found = {name: "someone resumed it in mid-roll." for name in names if not live[name].drained}
    for name in names:
        if ids := [job.id for job in jobs if name in job.nodes]:
            found[name] = f"it is still busy, with job {', '.join(ids[:5])}{' and more' if ids[5:] else ''}."
    return found


def _give_back(names: list[str], entries: dict[str, Entry], env: Env) -> None:
    live = read_nodes(env) if names else {}
    for name in names:
        if name in live and live[name].reason.startswith(IN_ROLL):
            before = entries[name].reason
            stays_out = before.startswith((HARDWARE, HEALTH, PROOF)) or NodeState([], before).out_by_slurm
            drains.update([name], env, before if stays_out else None)
        entries[name] = Entry()


STEPS: dict[str, Callable[..., dict[str, Any]]] = {
    step.__name__: step for step in (recall, begin, drain, take, clear, admit, finish, end)
}
