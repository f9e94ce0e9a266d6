"""Where each node stands with the proof. The controller keeps one file for each node."""

from __future__ import annotations

import json
from dataclasses import dataclass, field
from typing import Any

from ...common import versioned
from ..host import files

FORMAT = 1

OWED, PASSED, FAILED, RELEASED = "owed", "passed", "failed", "released"
# Why users are kept off.
NEW, CHANGED, FAULT = "new", "changed", "fault"

_FIRST_WAIT, _LONGEST_WAIT = 60, 3600


@dataclass
class Standing:
    state: str = OWED
    held: str = ""
    # Why it failed, or what its pass showed.
    note: str = ""
    # What a playbook's examination found. Jobs cannot see it, so only another examination clears it.
    faults: list[str] = field(default_factory=list)
    # Why the latest test could not run.
    not_run: str = ""
    # Digests of what a pass vouches for: the node's part of Slurm's set-up, and its cards with their driver.
    setup: str = ""
    cards: str = ""
    # A digest of all of Slurm's files. When it changes the pass stands, and site.yml tests the free GPUs again.
    files: str = ""
    # The ids of the GPUs that have passed since the node came to owe a proof.
    passed: list[str] = field(default_factory=list)
    # The ids of the GPUs on which a job has failed since their last test.
    suspects: list[str] = field(default_factory=list)
    # By a GPU's id: when it last passed ("at"), its latest figures ("measured") and its own record ("record").
    gpus: dict[str, dict[str, Any]] = field(default_factory=dict)
    # Whether it stands failed by a test, and not by a finding, which the health check would see for itself.
    failed_test: bool = False
    # Whether its hold is only waiting for the end of an admin's job in that reservation.
    releasing: bool = False
    # Whether Slurm drained it under the proof's own jobs.
    tripped: bool = False
    # Whether a card computed wrongly, so that one lucky run must not clear it.
    miscomputed: bool = False
    # When the controller tries again. None waits for a sign of a repair: a resume, or a new start of slurmd.
    retry_at: float | None = 0
    attempts: int = 0
    # The node as it was last seen, by which those signs are told.
    started: str = ""
    drained: bool = False
    # An admin's drain that was lifted for a test, and has to be put back.
    admin_reason: str = ""

    def owe(self) -> None:
        """Forget what has passed. A failure stands until a pass."""
        self.state = FAILED if self.state == FAILED else OWED
        self.passed = []
        self.retry_now()

    def retry_now(self) -> None:
        self.retry_at, self.attempts = 0, 0

    def retry_later(self, now: float) -> None:
        self.retry_at = now + min(_FIRST_WAIT * 2 ** min(self.attempts, 10), _LONGEST_WAIT)
        self.attempts += 1


def load_all() -> dict[str, Standing]:
    found = {}
    for path in (files.STATE_DIR / "proofs").glob("[!.]*.json"):
        try:
            data = versioned.loads(path.read_bytes(), FORMAT, path)
            found[path.stem] = Standing(**data)
        except (ValueError, KeyError, TypeError, AttributeError):
            # It is no pass, and must not keep the other nodes from their tests. Slurm still has the node's hold.
            found[path.stem] = Standing()
    return found


def save(name: str, standing: Standing) -> None:
    files.write(files.STATE_DIR / "proofs" / f"{name}.json", json.dumps({"format": FORMAT, **vars(standing)}))


def remove(name: str) -> None:
    (files.STATE_DIR / "proofs" / f"{name}.json").unlink(missing_ok=True)
