"""What the tasks of this run have done and warned of, kept for its summary.

Each task runs in a process of its own, and a registered result is overwritten by the next round. So the actions
append to a file in Ansible's folder for this run, which Ansible removes when it exits.
"""

import json
from dataclasses import dataclass, field
from pathlib import Path

from ansible import constants

OK, CHANGED, FAILED, UNREACHABLE = "ok", "changed", "failed", "unreachable"


@dataclass(frozen=True)
class Entry:
    # Empty for a task that runs once for the whole cluster.
    host: str = ""
    # The action's name, and its argument `action` or `stage` if it has one: "_control lock".
    step: str = ""
    outcome: str = OK
    # Whether it ran a module. An action that fails before that has changed nothing.
    called: bool = False
    warnings: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    # Of a task that runs once: the hosts that had left the play by then, and those that its failure is about.
    gone: list[str] = field(default_factory=list)
    blamed: list[str] = field(default_factory=list)
    # The proof's table, and those of its failures that no row shows.
    table: str = ""
    faults: list[str] = field(default_factory=list)


def add(entry: Entry) -> None:
    # One unbuffered write, so that the lines of two workers do not mix.
    with _file().open("ab", buffering=0) as file:
        file.write(json.dumps(vars(entry)).encode() + b"\n")


def read() -> list[Entry]:
    try:
        lines = _file().read_text(encoding="utf-8").split("\n")
    except FileNotFoundError:
        return []
    # The last piece is empty, or a line that is still being written.
    return [Entry(**json.loads(line)) for line in lines[:-1]]


def take() -> list[Entry]:
    """Return the entries and forget them, so that a later play starts afresh."""
    entries = read()
    _file().unlink(missing_ok=True)
    return entries


def is_first() -> bool:
    """Return True to only one of the workers that ask."""
    try:
        _file().with_suffix(".claimed").touch(exist_ok=False)
    except FileExistsError:
        return False
    return True


def _file() -> Path:
    return Path(vars(constants)["DEFAULT_LOCAL_TMP"], "gpuyard-journal")
