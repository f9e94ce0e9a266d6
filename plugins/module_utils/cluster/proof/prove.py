"""The proof that a playbook asks the controller for."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from ..host import files
from . import admission, batch, standing
from .fleet import Fleet
from .overview import Overview, overview
from .settings import Tester

# Its time says when a playbook last proved the cluster.
PROVEN = ".proven"


@dataclass(frozen=True)
class Request:
    node: str
    tester: Tester
    # Whether to run the jobs although a pass stands, and on a node that an admin has drained or released.
    always: bool
    # What its examination found: faults that the controller has to act on, and whether there is any trouble at all.
    faults: list[str]
    sound: bool
    cards: str
    # Whether the admin takes the cards as they are, so that their earlier speed no longer counts.
    accepted: bool = False


def prove(requests: Sequence[Request]) -> Overview:
    with files.one_at_a_time("proof"):
        fleet = Fleet.read()
        admission.reconcile(fleet)
        known = [each for each in requests if each.node in fleet.nodes and each.node in fleet.stored.nodes]
        for request in known:
            _take_note(fleet, request)
        due = [each for each in known if each.sound and _is_due(fleet, each)]
        full = (each.node for each in known if each.always and not admission.obstacle(fleet, each.node))
        tested = {name: 0 for name in full if fleet.gpus(name) and not fleet.free_gpus(name)}
        for start in range(0, len(due), batch.SIZE):
            tested |= batch.Batch(fleet).test({each.node: each.tester for each in due[start : start + batch.SIZE]})
        (files.STATE_DIR / PROVEN).touch()
        return overview(fleet, tested)


def _take_note(fleet: Fleet, request: Request) -> None:
    kept = fleet[request.node]
    if request.accepted:
        kept.gpus = {}
        kept.owe()
    if request.faults:
        admission.fail(fleet, request.node, request.faults, needs_repair=True)
        kept.faults = request.faults
    elif request.sound:
        kept.faults = []
        if kept.cards and kept.cards != request.cards and kept.state == standing.PASSED:
            kept.owe()
    fleet.save(request.node)


def _is_due(fleet: Fleet, request: Request) -> bool:
    name, kept = request.node, fleet[request.node]
    if admission.obstacle(fleet, name, request.always) or (fleet.gpus(name) and not fleet.free_gpus(name)):
        return False
    stands = kept.state == standing.PASSED and kept.files == fleet.files_digest and not kept.not_run
    return request.always or not (stands or kept.state == standing.RELEASED)
