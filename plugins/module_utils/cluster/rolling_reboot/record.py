"""Where an unfinished rolling reboot has got to, kept on the controller."""

from __future__ import annotations

import json
import time
from dataclasses import dataclass, replace

from ...common import versioned
from ...common.errors import GpuyardError
from ..host import files

FORMAT = 1
# An older reboot may predate whatever the admin wants to put to use now.
MEMORY_SECONDS = 24 * 3600

# DRAINING has touched nothing yet. A TAKEN node goes back to users only through the proof.
DUE, DRAINING, TAKEN, DONE = "due", "draining", "taken", "done"


@dataclass(frozen=True)
class Entry:
    stage: str = DUE
    # Why the node was out of service before the roll.
    reason: str = ""
    # The boot that was told to end, and when its slurmd had started.
    boot: str = ""
    started: str = ""


def load() -> dict[str, Entry]:
    path = files.STATE_DIR / "roll.json"
    if not path.exists():
        return {}
    try:
        data = versioned.loads(path.read_bytes(), FORMAT, path)
        entries = {name: Entry(**entry) for name, entry in data["nodes"].items()}
        if time.time() - data["written"] < MEMORY_SECONDS:
            return entries
        return {name: replace(each, boot="") for name, each in entries.items() if each.stage in (DRAINING, TAKEN)}
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise GpuyardError(f"{path} is damaged ({error}). Delete it, and the roll starts afresh.") from error


def save(entries: dict[str, Entry]) -> None:
    path = files.STATE_DIR / "roll.json"
    if all(entry.stage == DONE for entry in entries.values()):
        path.unlink(missing_ok=True)
    elif entries != load():
        files.write(path, json.dumps({"format": FORMAT, "written": time.time(), "nodes": entries}, default=vars), 0o600)
