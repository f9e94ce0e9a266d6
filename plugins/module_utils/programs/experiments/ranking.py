"""Order a sweep's evaluations by their metric. What failed, diverged or said nothing gets no rank. Pure."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from ...common.metric_direction import lower_is_better

OK, FAILED, UNFINISHED, NOT_FINITE, NO_METRIC = "ok", "failed", "unfinished", "not_finite", "no_metric"
MISSING_SEEDS = "missing_seeds"
STATE_LABELS = {
    OK: "ok",
    FAILED: "failed",
    UNFINISHED: "unfinished",
    NOT_FINITE: "NaN or infinite",
    NO_METRIC: "without the metric",
    MISSING_SEEDS: "missing seeds",
}
_CURVE_POINTS = 100
_MOST_METRICS = 8


@dataclass(frozen=True)
class Rules:
    # The first decides. Without any, nothing is ranked, and what the trials logged is only shown.
    metrics: tuple[str, ...] = ()
    # None leaves it to the metric's name.
    maximize: bool | None = None
    # final, best or mean.
    problem_type: str = "final"
    # mean, or a percentile such as p50.
    aggregate: str = "mean"

    @property
    def highest_first(self) -> bool | None:
        """Whether higher is better, or None where neither the config nor the metric's name says."""
        lower = lower_is_better(self.metrics[0]) if self.metrics and self.maximize is None else None
        return self.maximize if lower is None else not lower

    def direction_note(self) -> str:
        """Return a warning if the direction is a guess, or may be a slip."""
        if not self.metrics or (lower := lower_is_better(self.metrics[0])) is None or self.maximize == (not lower):
            return ""
        start = f"{'Higher' if self.highest_first else 'Lower'} counts as better for {self.metrics[0]}"
        if self.maximize is None:
            return f"{start}, going by its name. If that is wrong, set max_objective: {str(lower).lower()}."
        return f"{start}, as max_objective has it, although its name suggests the opposite."


@dataclass(frozen=True)
class Reading:
    """One seed of one evaluation."""

    name: str
    seed: int | None
    state: str
    note: str = ""
    scores: Mapping[str, float] = field(default_factory=dict)
    # Some of the points, each with its position in the series.
    curves: Mapping[str, Sequence[tuple[int, float]]] = field(default_factory=dict)


@dataclass(frozen=True)
class Evaluation:
    name: str
    parameters: Mapping[str, object]
    readings: tuple[Reading, ...]
    state: str
    scores: Mapping[str, float]
    rank: int | None = None

    @property
    def good(self) -> list[Reading]:
        return [reading for reading in self.readings if reading.state == OK]

    @property
    def note(self) -> str:
        bad = [reading for reading in self.readings if reading.note]
        if len(self.readings) == 1:
            return self.readings[0].note
        return "; ".join(f"seed {each.seed}: {each.note}" for each in bad[:3]) + ("; ..." if len(bad) > 3 else "")


@dataclass(frozen=True)
class Ranking:
    rules: Rules
    # Best first, then those with missing seeds, then those without a rank.
    evaluations: tuple[Evaluation, ...]
    # What went wrong outside the trials.
    problems: tuple[str, ...] = ()
    # Why none has a rank, although some have a score.
    no_best: str = ""
    # The folders of those steps among the problems that ran and failed.
    failed_steps: tuple[str, ...] = ()

    @property
    def metrics(self) -> Sequence[str]:
        logged = dict.fromkeys(name for each in self.evaluations for name in each.scores)
        return self.rules.metrics or list(logged)[:_MOST_METRICS]

    @property
    def best(self) -> Evaluation | None:
        return next((each for each in self.evaluations if each.rank), None)

    @property
    def counts(self) -> dict[str, int]:
        found = Counter(reading.state for each in self.evaluations for reading in each.readings)
        return {state: found[state] for state in STATE_LABELS if found[state]}

    @property
    def passed(self) -> bool:
        """Whether the sweep succeeded. A trial that diverged is a result too, as long as another did not."""
        undirected = bool(self.rules.metrics) and self.rules.highest_first is None
        return not self.problems and not undirected and OK in self.counts and set(self.counts) <= {OK, NOT_FINITE}

    @property
    def without_result(self) -> set[tuple[str, int | None]]:
        """The names and seeds of the trials that exited with 0, and yet keep it from passing."""
        faults = (NO_METRIC,) if OK in self.counts else (NO_METRIC, NOT_FINITE)
        return {(one.name, one.seed) for each in self.evaluations for one in each.readings if one.state in faults}

    def summary(self) -> list[str]:
        total = sum(self.counts.values())
        counts = ", ".join(f"{count:,} {STATE_LABELS[state]}" for state, count in self.counts.items())
        lines = [f"{total:,} trial{'' if total == 1 else 's'}: {counts}."]
        if best := self.best:
            metric = self.rules.metrics[0]
            given = ", ".join(f"{name}={shown(value)}" for name, value in best.parameters.items())
            only = f", from only {len(best.good)} of {len(best.readings)} seeds" if best.state != OK else ""
            lines.append(f"Best: {best.name}, {metric} {shown(best.scores[metric])}{only}{given and f' ({given})'}.")
            same = (each for each in self.evaluations[1:] if each.rank and each.state == best.state)
            if tied := [each.name for each in same if each.scores[metric] == best.scores[metric]]:
                lines.append(f"It is tied with {tied[0]}{f' and {len(tied) - 1:,} more' * (len(tied) > 1)}.")
            lines += filter(None, [self.rules.direction_note()])
        elif self.no_best:
            lines.append(self.no_best)
        elif self.rules.metrics:
            lines.append(f"No trial gave a usable {self.rules.metrics[0]}.")
        return [*lines, *self.problems]


def shown(value: object) -> str:
    return f"{value:.6g}" if isinstance(value, float) else str(value)


def reading(name: str, seed: int | None, series: Mapping[str, Sequence[float]], rules: Rules) -> Reading:
    """Score a trial that exited with 0."""
    first = rules.metrics[0] if rules.metrics else None
    if first is not None and not series.get(first):
        others = f" (it logged {', '.join(list(series)[:5])})" if series else ""
        return Reading(name, seed, NO_METRIC, f"no {first}{others}")
    finite, faults = {}, {}
    for metric in filter(series.get, rules.metrics or list(series)[:_MOST_METRICS]):
        at = next((index for index, value in enumerate(series[metric]) if not math.isfinite(value)), None)
        if at is None:
            finite[metric] = series[metric]
        else:
            faults[metric] = f"{metric} is {series[metric][at]} at point {at + 1}"
    note = ", ".join(faults.values())
    if first in faults:
        return Reading(name, seed, NOT_FINITE, note)
    scores = {metric: _score(values, rules) for metric, values in finite.items()}
    return Reading(name, seed, OK, note, scores, {metric: _thinned(values) for metric, values in finite.items()})


def rank(readings: Iterable[Reading], parameters: Mapping[str, Mapping[str, object]], rules: Rules) -> Ranking:
    """Order the evaluations. `parameters` has each evaluation's, by its name."""
    grouped: dict[str, list[Reading]] = {}
    for each in readings:
        grouped.setdefault(each.name, []).append(each)
    evaluations = [_evaluation(name, parameters[name], seeds, rules) for name, seeds in grouped.items()]
    if not rules.metrics:
        return Ranking(rules, tuple(evaluations))
    metric, sign = rules.metrics[0], -1 if rules.highest_first else 1
    if why := _why_no_best([each for each in evaluations if each.good], rules):
        return Ranking(rules, tuple(sorted(evaluations, key=lambda each: not each.good)), no_best=why)
    # The seeds that are left are the lucky ones, so their score does not compete with that of a whole set.
    scored = sorted(
        (each for each in evaluations if each.good), key=lambda each: (each.state != OK, sign * each.scores[metric])
    )
    ranked = [replace(each, rank=place) for place, each in enumerate(scored, 1)]
    return Ranking(rules, (*ranked, *(each for each in evaluations if not each.good)))


def _why_no_best(scored: Sequence[Evaluation], rules: Rules) -> str:
    metric = rules.metrics[0]
    if scored and rules.highest_first is None:
        return (
            f"There is no best, since the name {metric} does not say whether higher or lower is better. "
            "Set max_objective, and rank them with --resume, which runs no trial again that has a score."
        )
    # Seed by seed too, since an evaluation that lacks one has another mean.
    readings = [(one.seed, one.scores[metric]) for each in scored for one in each.good]
    by_seed = len(set(readings)) == len({seed for seed, _ in readings}) < len(readings)
    if len(scored) > 1 and (by_seed or len({each.scores[metric] for each in scored}) == 1):
        return (
            f"There is no best, since all {len(scored):,} evaluations with a result have the same {metric}. The "
            "parameters may not reach the script, which has to read them from the file that -config names."
        )
    return ""


def _evaluation(name: str, parameters: Mapping[str, object], seeds: list[Reading], rules: Rules) -> Evaluation:
    good = [each for each in seeds if each.state == OK]
    if not good:
        return Evaluation(name, parameters, tuple(seeds), seeds[0].state, {})
    scores = {
        metric: _aggregate([each.scores[metric] for each in good], rules.aggregate)
        for metric in good[0].scores
        if all(metric in each.scores for each in good)
    }
    return Evaluation(name, parameters, tuple(seeds), OK if len(good) == len(seeds) else MISSING_SEEDS, scores)


def _score(values: Sequence[float], rules: Rules) -> float:
    if rules.problem_type == "best" and rules.highest_first is not None:
        return max(values) if rules.highest_first else min(values)
    return _mean(values) if rules.problem_type == "mean" else values[-1]


def _mean(values: Sequence[float]) -> float:
    # Halved shares cannot overflow, and the bounds take back what rounding adds.
    return min(max(2 * math.fsum(value / len(values) / 2 for value in values), min(values)), max(values))


def _aggregate(values: list[float], how: str) -> float:
    if how == "mean":
        return _mean(values)
    ordered = sorted(values)
    below, share = divmod((len(values) - 1) * int(how[1:]), 100)
    return ordered[below] * (1 - share / 100) + ordered[below + 1] * (share / 100) if share else ordered[below]


def _thinned(values: Sequence[float]) -> list[tuple[int, float]]:
    kept = {*range(0, len(values), math.ceil(len(values) / _CURVE_POINTS)), len(values) - 1}
    kept |= {values.index(min(values)), values.index(max(values))}
    return [(index + 1, values[index]) for index in sorted(kept)]
