"""Slurm's release numbers."""

from __future__ import annotations

import re
from typing import NamedTuple

from ..common.errors import GpuyardError


class Release(NamedTuple):
    """A major release. Daemons of one major release work together, whatever their patch level."""

    year: int
    month: int

    def __str__(self) -> str:
        return f"{self.year}.{self.month:02d}"


RELEASES = tuple(Release(*pair) for pair in ((22, 5), (23, 2), (23, 11), (24, 5), (24, 11), (25, 5), (25, 11), (26, 5)))
OLDEST = RELEASES[0]
NEWEST = RELEASES[-1]


def parse_release(text: str) -> Release:
    """Read "24.11", "slurm-wlm 22.05.8" or a package's "23.11.4-1.2ubuntu5"."""
    match = re.search(r"(?<![0-9.])([0-9]{2})\.([0-9]{1,2})(?![0-9])", text)
    if not match:
        raise GpuyardError(f'"{text}" is not a Slurm version. Write it as "24.11" or "24.11.5".')
    return Release(int(match[1]), int(match[2]))
