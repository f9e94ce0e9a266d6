"""How many ranks took part, worked out from busbw / algbw: 2(n-1)/n for all_reduce, (n-1)/n for several others."""

import math
from typing import NamedTuple

from gpuyard.formats.nccl.results import Measurement

# Half of the last printed digit, and a little for floating point.
_ROUNDING = 0.00501
_LIMITS = {"all_reduce": 2, "all_gather": 1, "reduce_scatter": 1, "alltoall": 1, "scatter": 1, "gather": 1}


class Bounds(NamedTuple):
    fewest: int
    most: float

    def __str__(self) -> str:
        if self.most == math.inf:
            return f"{self.fewest} or more"
        return str(self.fewest) if self.fewest == self.most else f"{self.fewest} to {self.most}"


def bus_factor(run: Measurement) -> tuple[float, float] | None:
    """The least and the most that busbw / algbw can be, given the rounding of the fastest row."""
    best = max((row.judged for row in run.rows), key=lambda figures: figures.algbw, default=None)
    if best is None or best.algbw <= _ROUNDING:
        return None
    return (best.busbw - _ROUNDING) / (best.algbw + _ROUNDING), (best.busbw + _ROUNDING) / (best.algbw - _ROUNDING)


def inferred_ranks(run: Measurement) -> Bounds | None:
    factor = bus_factor(run)
    if factor is None:
        return None
    low, high = factor
    # A factor of 1 says nothing of an unnamed run: it is all_reduce on two ranks, or broadcast on any number.
    limit = _LIMITS.get(run.operation) if run.operation else 2 if low > 1 else 1 if high < 1 else None
    if limit is None or low >= limit:
        return None
    fewest = max(math.ceil(limit / (limit - low)), 1)
    most = math.floor(limit / (limit - high)) if high < limit else math.inf
    return Bounds(fewest, most) if fewest <= most else None


def rank_count(run: Measurement) -> int | None:
    """The number listed, or else the only one that the figures allow."""
    if run.ranks:
        return run.ranks
    bounds = inferred_ranks(run)
    return bounds.fewest if bounds and bounds.fewest == bounds.most else None
