"""The columns of nccl-tests' table, in every layout, and rows that other output has broken in pieces."""

import math
import re
import sys
from collections.abc import Collection
from dataclasses import dataclass

from gpuyard.formats.nccl.results import Figures, Row

ROW_START = re.compile(
    r"(?<![\w.,+-])(\d{1,20})\s+(\d{1,20})\s+(u?int\d{0,2}|char|half|double|b?float\d{0,2}|b?fp?\d{1,2}(?:_?e\dm\d)?)"
)
_NUMBER = r"-?(?:\d{1,20}(?:\.\d{1,20})?(?:e[-+]?\d{1,2})?|nan|inf)"
_REDOPS = ("sum", "prod", "min", "max", "avg", "mulsum", "none")
# rccl-tests marks a deviation beyond its threshold with a star.
_CELL = re.compile(rf"{_NUMBER}[*%]?|N/A|{'|'.join(_REDOPS)}")
# A row is printed in three steps, and the second and third begin with a time and two bandwidths.
_CONTINUATION = re.compile(rf"\s*(?:(?:{_NUMBER}|N/A)\s+){{3}}")
_DEBUG_ORIGIN = re.compile(r":\d+:\d+$")
_NAMES = {"cputime": "time", "#wrong": "wrong", "res": "error"}


@dataclass(frozen=True, slots=True)
class Layout:
    has_root: bool
    # For each placement, where its time, algbw, busbw and check stand among the cells after the root.
    groups: tuple[tuple[int, ...], ...]
    counts_wrong: bool
    time_in_ms: bool = False
    in_place_only: bool = False

    @property
    def width(self) -> int:
        return self.has_root + max(self.groups[-1]) + 1


def read_header(text: str, in_place_only: bool) -> Layout | None:
    """Return a table's columns. `text` starts at the first column's name."""
    names = [_NAMES.get(name, name) for name in text.lower().split()]
    if "time" not in names:
        return None
    measured = names[names.index("time") :]
    check = "wrong" if "wrong" in measured else "error"
    places = [[i for i, name in enumerate(measured) if name == wanted] for wanted in ("time", "algbw", "busbw", check)]
    groups = tuple(zip(*places, strict=False))[:2]
    if not groups:
        return None
    return Layout("root" in names, groups, check == "wrong", names[0] == "bytes", in_place_only and len(groups) == 1)


class OpenRow:
    """A row whose cells are still arriving."""

    def __init__(self, start: re.Match[str], layout: Layout | None) -> None:
        self._size, self._count, self._type = int(start[1]), int(start[2]), sys.intern(start[3])
        self._prefix = start.string[: start.start()].rstrip()
        self._layout = layout
        self._redop: str | None = None
        self._cells: list[str] = []

    def continuation(self, text: str) -> str | None:
        """Return the line without its prefix, if it carries on a row."""
        text = text.removeprefix(self._prefix)
        return text if _CONTINUATION.match(text) else None

    def take(self, text: str, hosts: Collection[str]) -> None:
        """Take the cells that `text` begins with."""
        for word in text.split(maxsplit=40)[:40]:
            whole = _CELL.fullmatch(word)
            cell = word if whole else _glued_cell(word, hosts)
            if cell in _REDOPS:
                self._redop = sys.intern(cell)
            elif cell:
                self._cells.append(cell)
            if not whole:
                break

    def finished(self, checked: bool) -> Row | None:
        """Return the row once it has all its cells. Raise ValueError if they make no sense."""
        layout = self._layout or self._guessed_layout()
        if len(self._cells) < layout.width:
            return None
        root = int(self._cells[0]) if layout.has_root else None
        cells = self._cells[layout.has_root :]
        first, second, *_ = *(_figures([cells[i] for i in group], layout, checked) for group in layout.groups), None
        if layout.in_place_only:
            first, second = None, first
        if not (first or second):
            raise ValueError("no figures")
        return Row(self._size, self._count, self._type, self._redop, root, first, second)

    def _guessed_layout(self) -> Layout:
        """Guess the columns of rows that were pasted without their header."""
        has_root = bool(self._cells) and (self._cells[0] == "-1" or len(self._cells) == 9)
        deviations = any("e-" in cell or cell == "0e+00" for cell in self._cells)
        return Layout(has_root, ((0, 1, 2, 3), (4, 5, 6, 7)), not deviations)


def _glued_cell(word: str, hosts: Collection[str]) -> str:
    """Cut NCCL's "host:pid:tid" off the last cell. A host's name may begin with a digit."""
    if origin := _DEBUG_ORIGIN.search(word):
        word = word[: origin.start()]
        for cut in range(min(len(word), 16)):
            if word[cut:] in hosts:
                return word[:cut] if _CELL.fullmatch(word[:cut]) else ""
    cell = _CELL.match(word)
    # With a decimal comma, "42,10" must not be read as 42.
    return cell[0] if cell and not word.startswith(",", cell.end()) else ""


def _figures(cells: list[str], layout: Layout, checked: bool) -> Figures | None:
    if cells[:3] == ["N/A"] * 3:
        return None
    time, algbw, busbw = map(float, cells[:3])
    if not all(0 <= number < math.inf for number in (time, algbw, busbw)):
        raise ValueError("not a measurement")
    time *= 1000 if layout.time_in_ms else 1
    # Without checking, old versions print whatever was in memory.
    if cells[3] == "N/A" or not (checked or layout.counts_wrong):
        return Figures(time, algbw, busbw)
    check = float(cells[3].rstrip("*"))
    if not math.isfinite(check):
        return Figures(time, algbw, busbw, wrong=1)
    if layout.counts_wrong:
        return Figures(time, algbw, busbw, wrong=math.ceil(check)) if check >= 0 else Figures(time, algbw, busbw)
    return Figures(time, algbw, busbw, wrong=1 if cells[3].endswith("*") else None, error=check)
