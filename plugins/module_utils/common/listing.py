"""Name many things in one short line."""

from __future__ import annotations

from collections.abc import Sequence

MANY = 10


def listed(names: Sequence[str], most: int = MANY) -> str:
    """Return the first names, and a count of the rest."""
    return ", ".join(names[:most]) + (f" and {len(names) - most} more" if len(names) > most else "")
