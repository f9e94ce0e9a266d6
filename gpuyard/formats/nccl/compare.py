"""Set a run beside the earlier run that is like it."""

from collections.abc import Sequence
from dataclasses import dataclass

from gpuyard.formats.nccl.rank_count import bus_factor, rank_count
from gpuyard.formats.nccl.results import Measurement, Row

# Size, data type, reduction and root.
_Case = tuple[int, str, str | None, int | None]


@dataclass(frozen=True)
class Comparison:
    """Bus bandwidth at the largest size that both runs measured, for the case that lost most."""

    baseline: Measurement
    size: int
    before: float
    now: float

    @property
    def change_percent(self) -> float:
        return round(100 * (self.now / self.before - 1), 6)


def compare(run: Measurement, baseline: Sequence[Measurement]) -> Comparison | None:
    """Of the like runs, take the one with the largest size in common; then the same hosts; then the fastest."""
    like = (earlier for earlier in baseline if are_alike(run, earlier))
    comparisons = filter(None, (_at_largest_size(run, earlier) for earlier in like))
    return max(comparisons, key=lambda each: (each.size, each.baseline.hosts == run.hosts, each.before), default=None)


def are_alike(run: Measurement, other: Measurement) -> bool:
    """Whether two runs can be compared. Host names may differ, and what only one log has is ignored."""
    if (run.label, run.on_cpus, run.split) != (other.label, other.on_cpus, other.split):
        return False
    for ours, theirs in (
        (run.operation, other.operation),
        (len(run.hosts), len(other.hosts)),
        (set(run.models), set(other.models)),
    ):
        if ours and theirs and ours != theirs:
            return False
    ranks = rank_count(run), rank_count(other)
    if all(ranks) and ranks[0] != ranks[1]:
        return False
    if all(ranks) and run.operation and other.operation:
        return True
    one, two = bus_factor(run), bus_factor(other)
    return bool(one and two and one[0] <= two[1] and two[0] <= one[1])


def _at_largest_size(run: Measurement, earlier: Measurement) -> Comparison | None:
    now, before = _slowest(run), _slowest(earlier)
    common = [Comparison(earlier, case[0], before[case], now[case]) for case in now if before.get(case)]
    return min(common, key=lambda each: (-each.size, each.change_percent), default=None)


def _slowest(run: Measurement) -> dict[_Case, float]:
    slowest: dict[_Case, float] = {}
    for row in run.rows:
        case = _case(row)
        slowest[case] = min(row.judged.busbw, slowest.get(case, row.judged.busbw))
    return slowest


def _case(row: Row) -> _Case:
    # Where new versions print "none" and -1, old ones have no column.
    return row.size, row.type, None if row.redop == "none" else row.redop, None if row.root == -1 else row.root
