"""Find a bad node by testing pairs: whom to pair next, and what the results prove. Pure."""

import statistics
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from enum import StrEnum

from ansible_collections.gpuyard.cluster.plugins.module_utils.slurm.hostlist import compress

ROUNDS = 3

# The round in which each node is tested by itself, before any pair.
ALONE = 0

Pair = tuple[str, str]
# A pair, or a single node.
Group = tuple[str, ...]


class Result(StrEnum):
    PASSED = "passed"
    FAILED = "failed"
    # Passed by itself, but far behind the best pair.
    SLOW = "slow"
    # Says nothing about its nodes: it never started, was cancelled, or left no trace.
    NO_EVIDENCE = "no_evidence"


@dataclass(frozen=True)
class Trial:
    round: int
    nodes: Group
    result: Result
    busbw: float | None = None
    why: str = ""
    log: str = ""

    @property
    def bad(self) -> bool:
        return self.result in (Result.FAILED, Result.SLOW)

    def partner(self, node: str) -> str:
        return self.nodes[self.nodes[0] == node]


@dataclass(frozen=True)
class Finding:
    """Each bad node comes with the trials that convict it. `doubts` is all that stays unexplained."""

    trials: Sequence[Trial]
    bad: dict[str, list[Trial]]
    doubts: list[str]

    @property
    def outcome(self) -> str:
        return "found" if self.bad else "inconclusive" if self.doubts else "passed"


@dataclass(frozen=True)
class Search:
    nodes: Sequence[str]
    # The share by which a pair may fall behind the best one, or None where a floor has judged each pair already.
    tolerance: float | None
    measured: tuple[Trial, ...] = ()

    def after(self, trials: Iterable[Trial]) -> "Search":
        return replace(self, measured=(*self.measured, *trials))

    @property
    def rounds(self) -> int:
        return max((trial.round for trial in self.measured), default=0)

    def next_pairs(self) -> list[Pair]:
        """Return the pairs of the next round, no two with a node in common, or none when the search is over."""
        trials = self._graded()
        cleared = _members(trial for trial in trials if trial.result == Result.PASSED)
        accused = _members(trial for trial in trials if trial.bad)
        # Where good partners are scarce, suspects get them before nodes that are merely untested.
        unproven = sorted((node for node in self.nodes if node not in cleared), key=lambda node: node not in accused)
        if not unproven or self.rounds >= ROUNDS:
            return []
        good = [node for node in self.nodes if node in cleared]
        tried = {frozenset(trial.nodes) for trial in trials}
        pairs = []
        while unproven:
            node = unproven.pop(0)
            pool = good or unproven
            if pool:
                partner = next((other for other in pool if frozenset((node, other)) not in tried), pool[0])
                pool.remove(partner)
                pairs.append((node, partner))
        # A pair of good nodes shows whether the fabric, the image and the file system still work at all.
        return [*pairs, (good[0], good[1])] if len(good) > 1 else pairs

    def finding(self) -> Finding:
        trials = self._graded()
        passed = [trial for trial in trials if trial.result == Result.PASSED]
        cleared = _members(passed)
        telling = self._telling(trials, passed)
        bad = {}
        for node in (node for node in self.nodes if node not in cleared):
            against = [trial for trial in telling if node in trial.nodes and trial.partner(node) in cleared]
            # One partner would not tell a bad node from a bad link or a passing disturbance.
            if len({trial.partner(node) for trial in against}) > 1:
                bad[node] = against
        return Finding(trials, bad, list(self._doubts(trials, passed, set(bad))))

    def _graded(self) -> list[Trial]:
        # The best pair and not the median, which is itself slow once half of the pairs hold a slow node.
        best = max((trial.busbw or 0 for trial in self.measured if trial.result == Result.PASSED), default=0)
        if self.tolerance is None:
            return list(self.measured)
        return [
            replace(trial, result=Result.SLOW, why=f"{100 * (trial.busbw or 0) / best:.1f}% of the best pair")
            if trial.result == Result.PASSED and (trial.busbw or 0) < best * (1 - self.tolerance)
            else trial
            for trial in self.measured
        ]

    def _telling(self, trials: Sequence[Trial], passed: Sequence[Trial]) -> list[Trial]:
        """The bad trials beside which another pair passed, less those that one lucky pair makes look slow."""
        if not passed:
            return []
        sound_rounds = {trial.round for trial in passed}
        clearly_slow = statistics.median(trial.busbw or 0 for trial in passed) * (1 - (self.tolerance or 0))
        return [
            trial
            for trial in trials
            if trial.round in sound_rounds
            and (trial.result == Result.FAILED or (trial.result == Result.SLOW and (trial.busbw or 0) < clearly_slow))
        ]

    def _doubts(self, trials: Sequence[Trial], passed: Sequence[Trial], bad: set[str]) -> Iterable[str]:
        cleared = _members(passed)
        unexplained = [trial for trial in trials if trial.bad and bad.isdisjoint(trial.nodes)]
        accused = _members(unexplained)
        if unexplained and not passed:
            yield "No pair passed, so there is no good node to test against. Suspect the image, options or fabric."
        elif suspects := accused - cleared:
            yield f"{compress(suspects)}: in no pair that passed, but three rounds did not prove a fault. Search again."
        for pair in dict.fromkeys(tuple(sorted(trial.nodes)) for trial in unexplained):
            if cleared.issuperset(pair):
                yield (
                    f"{pair[0]} and {pair[1]} did badly together, but each passed in another test. "
                    "Suspect the link between them, or a fault that comes and goes."
                )
        if untested := set(self.nodes) - cleared - accused - bad:
            yield f"{compress(untested)}: not tested against a good node."
        if len(self.nodes) < 4 and (unexplained or self.tolerance is not None):
            yield f"It takes four nodes to single one out, and there are {len(self.nodes)}."
        elif self.tolerance is not None and passed and set.intersection(*(set(trial.nodes) for trial in passed)):
            yield "Too few pairs ran to compare them with each other. Search again, or give a floor."


def finding_alone(trials: Sequence[Trial]) -> Finding:
    """Judge nodes that were tested by themselves, and once more unless they passed."""
    cleared = _members(trial for trial in trials if trial.result == Result.PASSED)
    against: dict[str, list[Trial]] = {}
    for trial in (trial for trial in trials if trial.bad):
        against.setdefault(trial.nodes[0], []).append(trial)
    bad = {node: failed for node, failed in against.items() if len(failed) > 1 and cleared}
    doubts = []
    if against and not cleared:
        doubts.append("No node passed by itself. Suspect the platform's name, the image or the options.")
    elif once := against.keys() - bad.keys():
        doubts.append(f"{compress(once)}: failed one of two tests by itself. Suspect a fault that comes and goes.")
    if untested := _members(trials) - cleared - against.keys():
        doubts.append(f"{compress(untested)}: not tested against the platform's floor.")
    return Finding(trials, bad, doubts)


def _members(trials: Iterable[Trial]) -> set[str]:
    return {node for trial in trials for node in trial.nodes}
