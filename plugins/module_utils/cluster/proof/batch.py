"""Test some nodes together, so that their cards are each other's peers, and act on each node's outcome."""

from __future__ import annotations

import time
from collections import Counter
from collections.abc import Hashable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass, field, replace
from typing import Any

from ...common.errors import GpuyardError
from ..health.finding import FATAL, FAULT, INSPECT
from ..load_test import verdict as load
from ..load_test.result import Measured, Result
from . import admission, standing
from .fleet import Fleet
from .settings import Tester
from .visit import Outcome, Visit

SIZE = 16
_MOST_PEERS = 200
_PING_SECONDS = 30


@dataclass
class _Node:
    tester: Tester
    # Of its latest visit, with the figures of all its visits.
    outcome: Outcome = field(default_factory=Outcome)
    judgements: dict[str, load.Judgement] = field(default_factory=dict)
    runs: Counter[str] = field(default_factory=Counter)
    visits: int = 0


class Batch:
    def __init__(self, fleet: Fleet) -> None:
        self._fleet = fleet
        self._nodes: dict[str, _Node] = {}

    def test(self, testers: Mapping[str, Tester]) -> dict[str, int]:
        """Return the nodes on which jobs ran, each with the number of GPUs that were loaded.

        A crash leaves them reserved, for `admission.reconcile` to put right.
        """
        self._fleet.refresh()
        self._visit(self._open(testers))
        self._visit(self._open(self._witnesses()))
        while again := {name: gpus for name in self._nodes if (gpus := self._doubts(name)) != set()}:
            self._visit(again)
        for name in self._nodes:
            self._conclude(name)
            admission.put_back_admins_drain(self._fleet, name)
            admission.close_test(name)
        self._fleet.refresh()
        return {name: len(node.outcome.measured) for name, node in self._nodes.items() if node.outcome.ran}

    def _open(self, testers: Mapping[str, Tester]) -> dict[str, set[str] | None]:
        for name, tester in testers.items():
            if admission.obstacle(self._fleet, name, lifts_admins_drain=True):
                continue
            try:
                admission.open_for_test(self._fleet, name, tester.user)
                self._nodes[name] = _Node(tester)
            except GpuyardError as error:
                said = str(error).rpartition("failed: ")[2]
                advice = "That user has to exist on the controller, with an account where Slurm enforces those."
                admission.could_not_test(
                    self._fleet, name, f"Slurm reserves no node for {tester.user}: {said}. {advice}"
                )
        opened = [name for name in testers if name in self._nodes]
        deadline = time.monotonic() + _PING_SECONDS
        while opened:
            # Users' jobs may have started before the reservation was there.
            self._fleet.refresh()
            # A node whose drain was lifted counts as silent until slurmctld has pinged it.
            # One on which a job is ending starts no other.
            states = [self._fleet.nodes[name] for name in opened]
            ready = all(each.registered and "COMPLETING" not in each.flags for each in states)
            if ready or time.monotonic() > deadline:
                break
            time.sleep(0.2)
        return dict.fromkeys(opened)

    def _visit(self, wanted: Mapping[str, set[str] | None]) -> None:
        if not wanted:
            return
        visits = [Visit(self._fleet, name, self._nodes[name].tester, gpus) for name, gpus in wanted.items()]
        with ThreadPoolExecutor(len(visits)) as pool:
            outcomes = list(pool.map(lambda visit: visit.run(), visits))
        for name, outcome in zip(wanted, outcomes):
            node = self._nodes[name]
            node.visits += 1
            node.runs.update(wanted[name] or outcome.measured.keys())
            outcome.measured = {**node.outcome.measured, **outcome.measured}
            outcome.ran |= node.outcome.ran
            node.outcome = outcome
        self._fleet.refresh()
        self._judge()

    def _judge(self) -> None:
        fresh = [each for node in self._nodes.values() for each in node.outcome.measured.values()]
        tested = {(each.node, each.gpu) for each in fresh}
        earlier = [each for each in _passed_earlier(self._fleet) if (each.node, each.gpu) not in tested]
        now, ever = _by_likeness(fresh), _by_likeness([*fresh, *earlier])
        # An earlier pass cannot show that the test itself is still sound. It speaks only against the first wrong card.
        had_wrong_card = any(each.miscomputed for each in self._fleet.standings.values())
        is_first = sum(map(_is_wrong, fresh)) == 1 and not had_wrong_card
        for card in fresh:
            record, kind = self._record(card), load.like(card)
            peers = now if _is_wrong(card) and not is_first else ever
            judgement = load.judge(card, record, peers[kind][:_MOST_PEERS])
            if judgement.outcome == load.NOT_RUN and (_is_wrong(card) or card.result.error):
                # An earlier pass does show that the kernels suit this generation.
                itself = [replace(card, gpu="", result=record)] if record else []
                judgement = _within_the_cap(load.judge(card, record, [*itself, *ever[kind][:_MOST_PEERS]]))
            self._nodes[card.node].judgements[card.gpu] = judgement

    def _record(self, card: Measured) -> Result | None:
        kept = self._fleet[card.node].gpus.get(card.gpu)
        before = _measured(kept["measured"]) if kept else None
        same = kept and before and (before.uuid, load.like(before)) == (card.uuid, load.like(card))
        return load.from_json(kept["record"]) if kept and same else None

    def _witnesses(self) -> dict[str, Tester]:
        """For a wrong result that no like card of this batch speaks against, find a node that has such a card free."""
        fleet, found = self._fleet, {}
        fresh = [each for node in self._nodes.values() for each in node.outcome.measured.values()]
        passing = (each for each in fresh if self._nodes[each.node].judgements[each.gpu].outcome == load.PASSED)
        lacking = {load.like(each) for each in fresh if _is_wrong(each)} - set(map(load.like, passing))
        for card in _passed_earlier(fleet) if lacking else ():
            name = card.node
            usable = name in fleet.settings.testers and name not in self._nodes and not admission.obstacle(fleet, name)
            if load.like(card) in lacking and usable and any(gpu.id == card.gpu for gpu in fleet.free_gpus(name)):
                found[name] = fleet.settings.testers[name]
                lacking.discard(load.like(card))
        return found

    def _doubts(self, name: str) -> set[str] | None:
        """Return the GPUs to load again, or None for the whole visit."""
        node = self._nodes[name]
        failed = node.outcome.faults or any(each.outcome == load.FAILED for each in node.judgements.values())
        if failed or admission.obstacle(self._fleet, name):
            return set()
        if node.outcome.not_run:
            return None if node.visits < 2 else set()
        return {
            gpu
            for gpu, each in node.judgements.items()
            if (each.outcome != load.PASSED or self._fleet[name].miscomputed)
            and node.runs[gpu] < load.TRIES
            and not _is_wrong(node.outcome.measured[gpu])
        }

    def _conclude(self, name: str) -> None:
        fleet, node, kept = self._fleet, self._nodes[name], self._fleet[name]
        bad = {gpu: each for gpu, each in node.judgements.items() if each.outcome in (load.FAILED, load.SLOW)}
        not_run = [each for each in node.judgements.values() if each.outcome == load.NOT_RUN]
        skipped = [each.finding.message for each in not_run if each.finding]
        disturbed = admission.obstacle(fleet, name)
        if disturbed:
            # The node was drained or went silent under the jobs, and their own troubles are only a sign of that.
            bad = {gpu: each for gpu, each in bad.items() if _is_wrong(node.outcome.measured[gpu])}
        if bad or (node.outcome.faults and not disturbed):
            wrong = any(_is_wrong(node.outcome.measured[gpu]) for gpu in bad)
            kept.miscomputed |= wrong
            causes = [*node.outcome.faults, *(each.finding.message for each in bad.values() if each.finding)]
            admission.fail(fleet, name, causes, any(map(_is_fatal, bad.values())), needs_repair=wrong)
        elif disturbed:
            kept.tripped = fleet.nodes[name].drained_by_slurm
            kept.retry_later(time.time())
        elif node.outcome.not_run or skipped:
            admission.could_not_test(fleet, name, node.outcome.not_run or skipped[0])
        else:
            self._note_passes(name)
        fleet.save(name)

    def _note_passes(self, name: str) -> None:
        fleet, outcome, kept = self._fleet, self._nodes[name].outcome, self._fleet[name]
        ids = [gpu.id for gpu in fleet.gpus(name)]
        if outcome.cards and outcome.cards != kept.cards:
            kept.cards = outcome.cards
            kept.owe()
        progress = bool(outcome.measured.keys() - set(kept.passed))
        for gpu, card in outcome.measured.items():
            record = load.updated_record(self._record(card), card.result)
            kept.gpus[gpu] = {"at": time.time(), "measured": asdict(card), "record": asdict(record)}
        kept.gpus = {gpu: kept.gpus[gpu] for gpu in ids if gpu in kept.gpus}
        kept.passed = [gpu for gpu in ids if gpu in kept.passed or gpu in outcome.measured]
        kept.suspects = [gpu for gpu in kept.suspects if gpu not in outcome.measured]
        if outcome.ran and kept.passed == ids and (outcome.measured or not ids):
            note = "each GPU's job opened it alone and passed the load test." if ids else "a job ran."
            admission.admit(fleet, name, note)
        elif progress:
            kept.not_run = ""
            kept.retry_now()
        else:
            kept.retry_later(time.time())


def _passed_earlier(fleet: Fleet) -> list[Measured]:
    sound = (fleet[name] for name in fleet.names if fleet[name].state != standing.FAILED)
    return [_measured(each["measured"]) for kept in sound for each in kept.gpus.values()]


def _measured(data: Mapping[str, Any]) -> Measured:
    return Measured(**{**data, "result": load.from_json(data["result"])})


def _by_likeness(cards: list[Measured]) -> dict[Hashable, list[Measured]]:
    groups: dict[Hashable, list[Measured]] = {}
    for card in cards:
        groups.setdefault(load.like(card), []).append(card)
    return groups


def _is_wrong(card: Measured) -> bool:
    return bool(card.result.wrong_words or card.result.wrong_answers)


def _is_fatal(judgement: load.Judgement) -> bool:
    return bool(judgement.finding and judgement.finding.severity == FATAL)


def _within_the_cap(judgement: load.Judgement) -> load.Judgement:
    if not (judgement.finding and _is_fatal(judgement)):
        return judgement
    advice = "Such a card has passed this test before, but none does now. Test another card of this model."
    return replace(judgement, finding=replace(judgement.finding, severity=FAULT, action=INSPECT, advice=advice))
