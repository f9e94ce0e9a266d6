"""A note of what the roles left on a host. While it still holds, running them again would change nothing."""

from __future__ import annotations

import json
import stat
from collections.abc import Iterable, Mapping
from pathlib import Path

from . import files

_FILE = files.STATE_DIR / "receipt.json"
_FORMAT = 1
_ROLE_UNITS = ("munge", "mariadb", "slurmdbd")


def sign(inputs: str, paths: Iterable[str], units: Mapping[str, list[str]]) -> None:
    files.write(_FILE, json.dumps(_state(inputs, paths, units)), 0o600)


def valid_for(units: Mapping[str, list[str]]) -> str | None:
    """Return the inputs that the roles last ran with, unless something has changed since."""
    try:
        kept = json.loads(files.read_text(_FILE) or "")
        return str(kept["inputs"]) if kept == _state(kept["inputs"], kept["paths"], units) else None
    except (ValueError, KeyError, TypeError):
        return None


def _state(inputs: str, paths: Iterable[str], units: Mapping[str, list[str]]) -> dict[str, object]:
    return {
        "format": _FORMAT,
        "inputs": inputs,
        "paths": {path: _look_at(Path(path)) for path in paths},
        "units": {unit: units[unit] for unit in _ROLE_UNITS},
    }


def _look_at(path: Path) -> list[int] | None:
    try:
        found = path.stat()
    except OSError:
        return None
    # No edit leaves a file's change time as it was.
    content = [found.st_size, found.st_ctime_ns] if stat.S_ISREG(found.st_mode) else []
    return [found.st_mode, found.st_uid, found.st_gid, *content]
