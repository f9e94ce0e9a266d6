"""What the controller remembers between runs: accepted nodes, the last good files, and an unfinished change."""

from __future__ import annotations

import json
from dataclasses import dataclass, field
from typing import Any

from ...common import versioned
from ...common.errors import GpuyardError
from ..host import files

# Format 2 lacks `kept`, `features` and `admin`, and format 1 also lacks `proof`.
FORMAT = 3


@dataclass(frozen=True)
class Stored:
    # Each node's accepted description, by Slurm's name for it.
    nodes: dict[str, dict[str, Any]] = field(default_factory=dict)
    # The last files that the daemons accepted.
    good: dict[str, str] | None = None
    # Files that a run began to put in place. Any host may hold them, and any daemon may have read them.
    pending: list[dict[str, str]] = field(default_factory=list)
    # Hosts that missed a change.
    behind: list[str] = field(default_factory=list)
    # The files of a cluster that is being taken over, until that is done.
    original: dict[str, str] | None = None
    # The keys that say where a cluster which was taken over has its jobs and records. They are kept for good.
    inherited: dict[str, str] = field(default_factory=dict)
    key: str | None = None
    # How the controller tests nodes by itself: the fields of proof.settings.Settings.
    proof: dict[str, Any] = field(default_factory=dict)
    # All else that a takeover found and the inventory does not name yet: the fields of takeover.Kept.
    kept: dict[str, Any] = field(default_factory=dict)
    # The features that the inventory has turned on, by their variables.
    features: list[str] = field(default_factory=list)
    # The fields of admin_state.AdminState that are not empty.
    admin: dict[str, Any] = field(default_factory=dict)


def load() -> Stored:
    path = files.STATE_DIR / "cluster.json"
    if not path.exists():
        return Stored()
    try:
        data = versioned.loads(path.read_bytes(), FORMAT, path)
        return Stored(**data)
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise GpuyardError(
            f"{path} is damaged ({error}). Restore it, or move it away: with every node in reach, site.yml rebuilds it."
        ) from error


def save(stored: Stored) -> None:
    files.write(files.STATE_DIR / "cluster.json", json.dumps({"format": FORMAT, **vars(stored)}), 0o600)
