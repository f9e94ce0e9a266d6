"""Times and sizes as people write them. Pure."""

import math
import re
from fractions import Fraction

from ansible_collections.gpuyard.cluster.plugins.module_utils.common import durations
from ansible_collections.gpuyard.cluster.plugins.module_utils.common.errors import GpuyardError

_NUMBER = r"[0-9]{1,12}(?:\.[0-9]{1,9})?"
_MIB_IN: dict[str, Fraction | int] = {"k": Fraction(1, 1024), "": 1, "m": 1, "g": 1024, "t": 1024**2}


def seconds(text: str) -> int:
    """Read Slurm's forms, in which a bare number is minutes, or units as in 1h30m."""
    total = durations.unit_seconds(text) or durations.slurm_seconds(text.strip())
    if not total:
        raise GpuyardError(f'"{text}" is not a time above zero. Write 90 (minutes), 1h30m, 1:30:00 or 2-12:00:00.')
    return total


def mebibytes(text: str) -> int:
    """Units are powers of 1024, as they are for Slurm."""
    match = re.fullmatch(rf"({_NUMBER}) ?(?:([kmgt])i?b?)?", text.strip().lower())
    if not match or not Fraction(match[1]):
        raise GpuyardError(f'"{text}" is not a size above zero. Write 512 (MiB), 512M or 16G.')
    if not match[2] and Fraction(match[1]).denominator > 1:
        raise unit_in_doubt(match[1])
    return math.ceil(Fraction(match[1]) * _MIB_IN[match[2] or ""])


def unit_in_doubt(number: str) -> GpuyardError:
    return GpuyardError(
        f'"{number}" has no unit, so it would be {number} MiB, where {number} GiB is likelier. '
        f"Write {number}G, or {number}M."
    )
