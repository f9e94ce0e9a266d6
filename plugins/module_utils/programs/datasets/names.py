"""Names and sizes as text. Pure."""

from __future__ import annotations

import hashlib
import json
import re

# Follows the kind of provider in a result, where the copy could not be compared with its source.
STALE = " (stale mirror)"


def digest(*parts: object, length: int = 12) -> str:
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:length]


def folder_name(text: str) -> str:
    """One component of a path that any container runtime can mount."""
    plain = re.sub(r"[^A-Za-z0-9_.-]|^[.-]", "_", text)[:80]
    return plain if text and plain == text else f"{plain}-{digest(text, length=8)}"


def data_size(size: float) -> str:
    """Write perf.csv's column of that name, which madengine fills from `du -h`."""
    for unit in "BKMGT":
        if size < 1024 or unit == "T":
            break
        size /= 1024
    return f"{size:.1f}{unit}" if size < 10 and unit != "B" else f"{size:.0f}{unit}"
