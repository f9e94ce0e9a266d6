"""The line `performance: NUMBER NAME`, by which a program reports a result."""

from __future__ import annotations

import re
from collections.abc import Iterable

NUMBER = r"[+-]?(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][+-]?[0-9]+)?"
LABEL = "performance:"
_NOT_FINITE = r"[+-]?(?i:nan|infinity|inf)\b"
_NAME = r"(?:,?\s*/[A-Za-z]+(?:\s*,)?|,)?\s+([^\s,]+)"
PERFORMANCE = re.compile(rf"{LABEL}\s+({NUMBER}){_NAME}")
NOT_FINITE = re.compile(rf"{LABEL}\s+{_NOT_FINITE}")
_READING = re.compile(rf"{LABEL}\s+({NUMBER}|{_NOT_FINITE}){_NAME}")


def readings(lines: Iterable[str]) -> dict[str, list[float]]:
    """Every value by its name, in order, with those that are not finite."""
    found: dict[str, list[float]] = {}
    for line in lines:
        for value, name in _READING.findall(line):
            found.setdefault(name, []).append(float(value))
    return found
