"""Judge each node by its job's log, and its cards beside their peers. Pure."""

import math
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from ansible_collections.gpuyard.cluster.plugins.module_utils.cluster.health.expect import Counts, odd_ones, shortfalls
from ansible_collections.gpuyard.cluster.plugins.module_utils.cluster.load_test import verdict as load
from ansible_collections.gpuyard.cluster.plugins.module_utils.cluster.load_test.result import Result
from ansible_collections.gpuyard.cluster.plugins.module_utils.programs.burn_in.events import (
    OWN_ERROR,
    Copied,
    Found,
    Loaded,
    Note,
    Reading,
    Start,
)

from gpuyard.burn_in.log import NodeLog
from gpuyard.burn_in.plan import Plan
from gpuyard.burn_in.results import Card, Judged, NodeResult
from gpuyard.client.backends import Node
from gpuyard.core.status import State, TaskStatus
from gpuyard.formats.nccl.request import Spelling
from gpuyard.formats.nccl.results import counted
from gpuyard.formats.nccl.run.waiting import ending

# Enough for a standard, and it keeps the work linear in the number of cards.
_MOST_PEERS = 256
# The share of its like's speed below which a copy fails. It is PCIe's share in the load test, since hosts differ.
_SLOW_COPY = 0.5
_PAIRS_SHOWN = 4


@dataclass(frozen=True)
class NodeJob:
    task: TaskStatus
    log: NodeLog
    # The command that prints the log.
    hint: str


def judge(plan: Plan, jobs: Mapping[str, NodeJob], spell: Spelling) -> list[NodeResult]:
    results = [_node(node, jobs.get(node.name), spell) for node in plan.nodes]
    for cards in peer_groups(card for result in results for card in result.cards):
        _judge_cards(cards, plan.duration_s)
    _judge_copies(results)
    odd = odd_ones({result.name: result.counts for result in results if result.counts})
    for result in results:
        expect = plan.expect[result.name]
        if result.counts and (lacks := shortfalls(result.counts, expect)):
            result.problems += map(_sentence, lacks)
        elif None in (expect.get("gpus"), expect.get("ports")):
            result.differences = odd.get(result.name, [])
    return results


def peer_groups(cards: Iterable[Card]) -> list[list[Card]]:
    groups: dict[Hashable, list[Card]] = {}
    for card in cards:
        groups.setdefault(load.like(card.measured), []).append(card)
    return list(groups.values())


def why_no_job(node: Node, spell: Spelling) -> str:
    if node.available:
        return "Slurm knows of no GPU on it."
    if node.only_reserved:
        return f"It is reserved for maintenance. Name its reservation with {spell('reservation')}."
    return f"It takes no job, being {node.state}. Put it in service, or leave it out with {spell('exclude')}."


def _node(node: Node, job: NodeJob | None, spell: Spelling) -> NodeResult:
    result = NodeResult(node.name)
    if job is None:
        result.untested.append(why_no_job(node, spell))
        result.counts = Counts("", 0) if node.available else None
        return result
    result.log, start = job.hint, job.log.start
    _judge_job(result, job)
    if start is None:
        return result
    result.driver, result.simulated, result.counts = start.driver, start.simulated, start.counts
    result.cards, result.copies = _cards(node.name, start, job.log), job.log.all(Copied)
    result.notes += (note.text for note in job.log.all(Note))
    if not start.gpus:
        result.untested.append("No GPU that works was found on it.")
    if len(start.gpus) != node.gpus:
        result.problems.append(
            f"Its job found {counted(len(start.gpus), 'GPU')}, but the scheduler knows of {node.gpus}."
        )
    for found in job.log.all(Found):
        finding = found.finding
        subjects: list[Judged] = [card for card in result.cards if card.identity.card == finding.card]
        for subject in subjects or [result]:
            text = f"{found.when.capitalize()}, {finding.message}"
            (subject.problems if finding.drains else subject.notes).append(text)
    return result


def _judge_job(result: NodeResult, job: NodeJob) -> None:
    task, log = job.task, job.log
    if task.state == State.SUCCEEDED and log.whole:
        return
    last_words = f" Its log ends: {log.last_words.rstrip('.')}." if log.last_words else ""
    died = task.state == State.TIMED_OUT or (task.state == State.FAILED and task.exit_code != OWN_ERROR)
    if log.start and died:
        result.problems.append(f"Its job died during the test: {ending(task)}.{last_words} See: {job.hint}")
    elif task.state == State.SUCCEEDED:
        result.untested.append(f"Its job succeeded, but the log is not whole.{last_words} See: {job.hint}")
    elif task.nodes:
        result.untested.append(f"Its job did not finish: {ending(task)}.{last_words} See: {job.hint}")
    else:
        result.untested.append(f"Its job never started: {ending(task)}.")


def _cards(node: str, start: Start, log: NodeLog) -> list[Card]:
    loaded, readings = log.all(Loaded), log.all(Reading)
    return [
        Card(
            node,
            gpu,
            _combined([each.result for each in loaded if each.gpu == gpu.gpu], start.simulated),
            [reading for reading in readings if reading.card == gpu.card],
        )
        for gpu in start.gpus
    ]


def _combined(results: Sequence[Result], simulated: bool) -> Result:
    """Return one result for a whole load. Each of `results` counts the errors of one interval."""
    if not results:
        return Result(simulated=simulated, not_run="it gave no result")
    values: dict[str, Any] = {}
    for name in ("wrong_words", "wrong_answers", "wrong_repeats"):
        values[name] = sum(getattr(result, name) for result in results)
    for name in ("generation", "not_run", "error", "note", "link_gbps"):
        values[name] = next(filter(None, (getattr(result, name) for result in results)), getattr(Result, name))
    for name in ("memory_gbps", "tensor_tflops", "pcie_gbps"):
        values[name] = _sustained([getattr(result, name) for result in results if getattr(result, name) is not None])
    return replace(results[0], **values, simulated=simulated, seconds=max(result.seconds for result in results))


def _sustained(speeds: Sequence[float]) -> float | None:
    """Return the lowest speed that a card kept for TRIES results running. A mean would hide a card that fades late."""
    starts = range(max(len(speeds) - load.TRIES, 0) + 1)
    return min(max(speeds[start : start + load.TRIES]) for start in starts) if speeds else None


def _judge_cards(cards: Sequence[Card], duration_s: int) -> None:
    peers = [card.measured for card in cards[:: math.ceil(len(cards) / _MOST_PEERS)]]
    for card in cards:
        judgement = load.judge(card.measured, None, peers)
        said = [judgement.finding.message] if judgement.finding else []
        if judgement.outcome in (load.FAILED, load.SLOW):
            card.problems += said
        elif judgement.outcome != load.PASSED:
            card.untested += said
        elif card.result.seconds < duration_s:
            card.untested.append(f"Its load ended after {card.result.seconds:.0f} of {duration_s} s.")
        elif not card.readings:
            card.untested.append("Its heat and clocks could not be read under load.")
        else:
            card.notes += said
            card.notes += ["It gives no temperature."] * (card.hottest_c is None)


def _judge_copies(results: Sequence[NodeResult]) -> None:
    speeds: dict[Hashable, list[float]] = {}
    for result in results:
        for copy in (copy for copy in result.copies if copy.gbps):
            speeds.setdefault(_like(result, copy), []).append(copy.gbps or 0)
    # The upper quartile, since each bad card of four spoils half of the pairs.
    usual = {kind: sorted(seen)[len(seen) * 3 // 4] for kind, seen in speeds.items()}
    for result in results:
        faults: dict[tuple[bool, str], list[Copied]] = {}
        for copy in result.copies:
            if fault := _copy_fault(copy, usual.get(_like(result, copy), 0)):
                faults.setdefault(fault, []).append(copy)
        for (fails, words), copies in faults.items():
            pairs = [f"{copy.source} to {copy.target}" for copy in copies[:_PAIRS_SHOWN]]
            more = f" and {len(copies) - len(pairs)} more" * (len(copies) > len(pairs))
            (result.problems if fails else result.untested).append(f"Copies from {', '.join(pairs)}{more} {words}.")


def _copy_fault(copy: Copied, usual: float) -> tuple[bool, str] | None:
    """Return whether it fails the node or merely did not run, and the words for that."""
    if copy.wrong_words:
        return True, "arrived with wrong data"
    if copy.error:
        return True, f"failed: {copy.error}"
    if copy.not_run or copy.gbps is None:
        return False, f"did not run: {copy.not_run or 'no speed was measured'}"
    if copy.gbps < usual * _SLOW_COPY:
        return True, f"ran at less than half of the {usual:g} GB/s of like copies"
    return None


def _like(result: NodeResult, copy: Copied) -> Hashable:
    """Return what comparable copies share. Over PCIe that includes the slots, on which the speed depends."""
    kind = result.counts and result.counts.kind
    return (kind, result.simulated, copy.links or (copy.source, copy.target))


def _sentence(phrase: str) -> str:
    return f"{phrase[0].upper()}{phrase[1:]}."
