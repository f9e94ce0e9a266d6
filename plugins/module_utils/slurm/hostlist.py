"""Slurm's host ranges: `gpu[01-04,07]`. Device ranges in gres.conf follow the same rules."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterable

from ..common.errors import GpuyardError

LIMIT = 100_000

_ITEM = re.compile(r"(?:[^,\s\[\]]+|\[[^\[\]]*\])+")
_RANGE = re.compile(r"([0-9]{1,18})(?:-([0-9]{1,18}))?")
_NUMBERED = re.compile(r"(.*?)([0-9]{1,9})")


def expand(text: str) -> list[str]:
    """Return every name in `text`, in order."""
    if _ITEM.sub("", text).strip(", \t\n"):
        raise GpuyardError(f'"{text[:80]}" has unbalanced brackets. Write a range as name[01-04,07].')
    names: list[str] = []
    for item in _ITEM.findall(text):
        choices, size = [], 1
        for index, part in enumerate(re.split(r"\[([^\]]*)\]", item)):
            choices.append(_numbers(part, text) if index % 2 else [part])
            size *= len(choices[-1])
            _check_size(len(names) + size, text)
        names.extend(map("".join, itertools.product(*choices)))
    return names


def compress(names: Iterable[str]) -> str:
    """Return the shortest usual spelling of a set of names."""
    runs: dict[str, list[list[str]]] = {}
    plain = []
    for name in sorted(set(names), key=natural_order):
        match = _NUMBERED.fullmatch(name)
        if not match:
            plain.append(name)
            continue
        prefix, digits = match.groups()
        spans = runs.setdefault(prefix, [])
        if spans and digits == str(int(spans[-1][1]) + 1).zfill(len(spans[-1][0])):
            spans[-1][1] = digits
        else:
            spans.append([digits, digits])
    for prefix, spans in runs.items():
        inner = ",".join(first if first == last else f"{first}-{last}" for first, last in spans)
        plain.append(prefix + (inner if inner.isdigit() else f"[{inner}]"))
    return ",".join(sorted(plain))


def natural_order(name: str) -> tuple[str, int, int]:
    """A sort key that puts node9 before node10."""
    match = _NUMBERED.fullmatch(name)
    return (match[1], len(match[2]), int(match[2])) if match else (name, 0, 0)


def _numbers(ranges: str, text: str) -> list[str]:
    numbers: list[str] = []
    for piece in ranges.split(","):
        match = _RANGE.fullmatch(piece)
        if not match or int(match[2] or match[1]) < int(match[1]):
            raise GpuyardError(f'"{piece[:40]}" in "{text[:80]}" is not a number or a rising range such as 01-04.')
        first, last = int(match[1]), int(match[2] or match[1])
        _check_size(len(numbers) + last - first + 1, text)
        numbers.extend(str(number).zfill(len(match[1])) for number in range(first, last + 1))
    return numbers


def _check_size(count: int, text: str) -> None:
    if count > LIMIT:
        raise GpuyardError(f'"{text[:80]}" stands for more than {LIMIT:,} names, which is the limit. Split it.')
