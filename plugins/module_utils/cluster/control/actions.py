"""What a run can ask of the controller. All but `look` need the lock."""

from __future__ import annotations

import contextlib
import json
import time
from collections.abc import Callable, Iterator
from typing import Any

from ...common.errors import GpuyardError
from ...slurm.hostlist import compress
from ..fair_use import apply
from ..fair_use.changes import Declared
from ..host.files import one_at_a_time
from ..proof.fleet import Fleet
from ..proof.overview import overview
from . import daemon, drains, lock, store, transition, view


@contextlib.contextmanager
def _holding_lock(run: str) -> Iterator[None]:
    with one_at_a_time("control"):
        lock.renew(run)
        yield


def _renew(run: str) -> None:
    with _holding_lock(run):
        pass


def look(resolve: list[str], scripts: list[str], accounting: bool = False, proofs: bool = False) -> dict[str, Any]:
    found = view.look(resolve, scripts)
    seen = {"view": found.to_json(), **({"accounting": apply.look().to_json()} if accounting else {})}
    if proofs and found.answers:
        # Without them the run asks again later, which gives the cause.
        with contextlib.suppress(GpuyardError):
            seen["proofs"] = overview(Fleet(found.stored, found.nodes)).to_json()
    # Apart from the view, which is too large for each host's inspection to read.
    hints = {
        "scripts": list(found.survey.scripts),
        "has_record": bool(found.stored.good or found.stored.pending),
        "kept_settings": found.stored.kept.get("settings", {}),
    }
    return {**seen, "hints": json.dumps(hints), "clock": time.time()}


def take_lock(run: str, generation: int) -> dict[str, Any]:
    # No change begins under a test that the controller has started by itself.
    with one_at_a_time("proof"), one_at_a_time("control"):
        lock.take(run, generation)
    return {}


def revive(run: str, resolve: list[str], scripts: list[str]) -> dict[str, Any]:
    with _holding_lock(run):
        return {"changed": daemon.revive(store.load()), **look(resolve, scripts)}


def drain(run: str, nodes: list[str], seconds: float, resolve: list[str], scripts: list[str]) -> dict[str, Any]:
    _renew(run)
    with daemon.client(store.load()) as env:
        if env is None:
            raise GpuyardError("slurmctld has stopped answering, so no node can be drained.")
        # The wait holds nothing, so that it ends by itself once a later run has the lock.
        drains.drain_and_wait(nodes, seconds, env, on_poll=lambda: _renew(run))
    return {"changed": True, **look(resolve, scripts)}


def accounts(run: str, declared: str, last: bool) -> dict[str, Any]:
    with _holding_lock(run):
        return apply.serve(Declared(**json.loads(declared)), last)


def begin(run: str, change: str) -> dict[str, Any]:
    with _holding_lock(run):
        return {"changed": transition.begin(transition.transition_from_json(change))}


def activate(run: str, change: str) -> dict[str, Any]:
    with _holding_lock(run):
        parsed = transition.transition_from_json(change)
        problem, notes = transition.activate(parsed)
    return {"changed": parsed.slurmctld != transition.KEEP, "problem": problem, "notes": notes}


def settle(run: str, change: str, reported: dict[str, str], seconds: float) -> dict[str, Any]:
    with _holding_lock(run):
        stands, failures, untried = transition.settle(transition.transition_from_json(change), reported, seconds)
    reasons = [f"{name}: {why}" for name, why in failures.items()]
    note = f"No job could try the prologs and epilogs on {compress(untried)}: full, closed or out of service."
    return {"changed": stands, "stands": stands, "failures": reasons, "warnings": [note] if untried else []}


def unlock(run: str, drained: list[str], unfit: dict[str, str]) -> dict[str, Any]:
    """A run that stops early also gives back the nodes that it drained, unless their files are in doubt."""
    with one_at_a_time("control"):
        stored = store.load() if drained and lock.read().holder == run else None
        if stored and not stored.pending:
            with daemon.client(stored) as env:
                if env is not None:
                    in_doubt = {name for name, node in stored.nodes.items() if node["host"] in stored.behind}
                    drains.give_back(set(drained) - in_doubt, unfit, env)
        lock.release(run)
    return {}


ACTIONS: dict[str, Callable[..., dict[str, Any]]] = {
    "look": look,
    "lock": take_lock,
    "revive": revive,
    "drain": drain,
    "accounts": accounts,
    "begin": begin,
    "activate": activate,
    "settle": settle,
    "unlock": unlock,
}
