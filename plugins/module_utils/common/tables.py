"""Tables as plain text, with padded columns."""

from __future__ import annotations

from collections.abc import Iterable

from .text import printable


def aligned(rows: Iterable[Iterable[str]], right: bool = False) -> list[str]:
    """Return one line for each row. Cells come from logs and files, so control characters in them are escaped."""
    cells = [list(map(printable, row)) for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells)]
    return ["  ".join(map(str.rjust if right else str.ljust, row, widths)).rstrip() for row in cells]
