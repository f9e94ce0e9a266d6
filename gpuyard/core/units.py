"""Times and sizes as people write them. Pure."""

import re

from ansible_collections.gpuyard.cluster.plugins.module_utils.common import durations
from ansible_collections.gpuyard.cluster.plugins.module_utils.common.errors import GpuyardError

_KIB_IN = {"k": 1, "m": 1024, "g": 1024**2, "t": 1024**3}


def seconds(text: str) -> int:
    """Read Slurm's forms, in which a bare number is minutes, or units as in 1h30m."""
    total = durations.unit_seconds(text) or durations.slurm_seconds(text.strip())
    if not total:
        raise GpuyardError(f'"{text}" is not a time above zero. Write 90 (minutes), 1h30m, 1:30:00 or 2-12:00:00.')
    return total


def mebibytes(text: str) -> int:
    """Units are powers of 1024, as they are for Slurm."""
    match = re.fullmatch(r"(([0-9]{1,12})(?:\.([0-9]{1,9}))?) ?(?:([kmgt])i?b?)?", text.strip().lower())
    # In whole billionths, since a float would round.
    if not match or not (billionths := int(match[2] + (match[3] or "").ljust(9, "0"))):
        raise GpuyardError(f'"{text}" is not a size above zero. Write 512 (MiB), 512M or 16G.')
    if not match[4] and billionths % 10**9:
        raise unit_in_doubt(match[1])
    return -(-billionths * _KIB_IN[match[4] or "m"] // (1024 * 10**9))


def unit_in_doubt(number: str) -> GpuyardError:
    return GpuyardError(
        f'"{number}" has no unit, so it would be {number} MiB, where {number} GiB is likelier. '
        f"Write {number}G, or {number}M."
    )
