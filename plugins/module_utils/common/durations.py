"""Lengths of time, in Slurm's syntax and in people's."""

from __future__ import annotations

import re

_SECONDS_IN = {"w": 7 * 86400, "d": 86400, "h": 3600, "m": 60, "s": 1}
_WITH_UNIT = r"([0-9]{1,12})(?:\.([0-9]{1,9}))? ?([wdhms]) ?"


def slurm_seconds(text: str) -> int | None:
    """Read M, M:S, H:M:S, D-H, D-H:M or D-H:M:S. Return None for anything else, such as UNLIMITED."""
    match = re.fullmatch(r"(?:([0-9]{1,18})-)?([0-9]{1,18}(?::[0-9]{1,18}){0,2})", text)
    if not match:
        return None
    days, counts = match[1], match[2].split(":")
    units = "hms" if days or len(counts) == 3 else "ms"
    return int(days or 0) * 86400 + sum(int(count) * _SECONDS_IN[unit] for count, unit in zip(counts, units))


def squeue_seconds(text: str) -> int | None:
    """Read a time that squeue prints. Its bare numbers, such as PendingTime, are seconds and not minutes."""
    return int(text) if text.isdecimal() else slurm_seconds(text)


def unit_seconds(text: str) -> int | None:
    """Read 90s, 1h30m, 1.5h, 7d or 2w in any letter case, rounding up. Return None for anything else."""
    clean = text.strip().lower()
    if not re.fullmatch(f"(?:{_WITH_UNIT})+", clean):
        return None
    # In whole nanoseconds, since as a float 1.1h is just over 3960 s.
    terms = re.findall(_WITH_UNIT, clean)
    nanoseconds = sum(int(whole + decimals.ljust(9, "0")) * _SECONDS_IN[unit] for whole, decimals, unit in terms)
    return -(-nanoseconds // 10**9)
