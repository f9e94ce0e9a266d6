"""The lock that keeps two runs apart. No process holds it between tasks, so it is a lease in a file."""

from __future__ import annotations

import json
import time
from dataclasses import asdict, dataclass

from ...common.errors import GpuyardError
from ..host import files

LEASE_SECONDS = 1800


@dataclass(frozen=True)
class Lock:
    # Counts the times that the lock was taken, so a run can tell that what it read before is still true.
    generation: int = 0
    holder: str | None = None
    renewed: float = 0
    # Whether the holder is a rolling reboot, which changes no file of Slurm's.
    rolling: bool = False


def read() -> Lock:
    """A lease that has run out reads as free."""
    lock = _on_disk()
    return lock if time.time() - lock.renewed < LEASE_SECONDS else Lock(lock.generation)


def take(run: str, generation: int, rolling: bool = False) -> None:
    """Take the lock as it was at `generation`. The caller has judged whoever held it then to be gone."""
    lock = _on_disk()
    if lock.generation != generation:
        raise GpuyardError("Another run began to change the cluster meanwhile. Run again when it is done.")
    _write(Lock(generation + 1, run, time.time(), rolling))


def renew(run: str) -> None:
    lock = _on_disk()
    if lock.holder != run:
        raise GpuyardError("Another run has taken over the lock, so this one stops. Run again when it is done.")
    _write(Lock(lock.generation, run, time.time(), lock.rolling))


def release(run: str) -> None:
    lock = _on_disk()
    if lock.holder == run:
        _write(Lock(lock.generation))


def _on_disk() -> Lock:
    try:
        return Lock(**json.loads(files.read_text(files.STATE_DIR / "lock.json") or "{}"))
    except (ValueError, TypeError):
        return Lock()


def _write(lock: Lock) -> None:
    files.write(files.STATE_DIR / "lock.json", json.dumps(asdict(lock)), 0o600)
