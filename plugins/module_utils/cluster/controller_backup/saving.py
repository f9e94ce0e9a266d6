"""Pack what a controller cannot do without, while it goes on running."""

from __future__ import annotations

import contextlib
import os
import shutil
import tarfile
import time
from pathlib import Path
from typing import Any

from ...common.errors import GpuyardError
from ...common.process import output_of
from ...slurm.config import load
from ..control import daemon, lock, store
from ..host import files, munge_key, services
from . import census

# These describe one machine or one run, and would be untrue of a rebuilt host.
_NOT_CARRIED = (
    *("receipt.json", "lock.json", "site-parts", "proof", "cards", "home-proof", "restart-owed", "restore-unfinished"),
    *("users.json", "container-packages.json", "amd-driver.json", "needs-fabric-manager"),
)
# slurmctld writes each change down within 5 s.
_SAVE_LAG_S = 6
_TRIES = 60


def save(path: Path) -> dict[str, Any]:
    """slurmctld is not stopped for this: a start would put any edit of slurm.conf to use, and that can cost jobs."""
    if lock.read().holder:
        raise GpuyardError("site.yml is changing the cluster, or was cut short. Back up once it has run to its end.")
    stored = store.load()
    settings = load(stored.good or daemon.files_on_disk()).settings
    state = Path(settings.get("statesavelocation", "/var/spool"))
    if not munge_key.read() or "clustername" not in settings or not daemon.has_saved_queue(stored):
        raise GpuyardError("This controller has no saved queue or no munge key, so there is nothing to back up.")
    with daemon.client(stored) as env:
        if env is None:
            stopped = "does not answer" if services.is_active("slurmctld") else "is stopped"
            raise GpuyardError(f"slurmctld {stopped}, and a backup has to list its jobs. Run site.yml first.")
        began, before = time.time(), census.queue(env)
        time.sleep(_SAVE_LAG_S)
        copy = path.with_name("state")
        copy_state(state, copy)
        next_id = census.next_id(env)
    # A restore starts slurmctld on these files, so they leave out a hand edit that would cost jobs.
    etc = path.with_name("etc")
    output_of(["cp", "-a", f"{files.CONF_DIR}/.", str(etc)], timeout=900)
    on_disk = daemon.files_on_disk()
    if (safe := daemon.safe_to_start_on(stored, on_disk)[0]) is not on_disk:
        files.put({name: text for name, text in safe.items() if not name.startswith(("/", ".."))}, etc)
    with tarfile.open(path, "w:gz", compresslevel=3) as tar:
        tar.add(copy, "state")
        tar.add(etc, "etc")
        tar.add(munge_key.KEY.resolve(), "munge.key")
        for each in files.STATE_DIR.iterdir():
            if each.name not in _NOT_CARRIED and not each.name.startswith("."):
                tar.add(each, f"gpuyard/{each.name}")
    shutil.rmtree(copy)
    shutil.rmtree(etc)
    return {"cluster": settings["clustername"], "time": began, "jobs": before, "next_id": next_id}


def copy_state(state: Path, copy: Path) -> None:
    """Copy the state files as they all were at one moment, and then the jobs' scripts, which are older than they."""
    for _ in range(_TRIES):
        shutil.rmtree(copy, ignore_errors=True)
        copy.mkdir()
        with contextlib.suppress(FileNotFoundError):
            before = _state_files(state)
            for name in before:
                shutil.copy2(state / name, copy / name)
            # While a file is being replaced, only its .old and .new are there.
            whole = all(name.removesuffix(".old") in before for name in before if name.endswith("_state.old"))
            if whole and "job_state" in before and _state_files(state) == before:
                break
        time.sleep(0.5)
    else:
        raise GpuyardError(f"The files in {state} never stood still for long enough to be copied. Try again.")
    for script in state.glob("hash.*/*/*"):
        # A job that has ended meanwhile takes its script along.
        with contextlib.suppress(FileNotFoundError):
            os.makedirs(copy / script.parent.relative_to(state), 0o700, exist_ok=True)
            shutil.copy2(script, copy / script.relative_to(state))


def _state_files(state: Path) -> dict[str, tuple[int, int, int]]:
    wanted = (each for each in state.iterdir() if each.is_file() and not each.name.startswith(("heartbeat", "core")))
    found = {each.name: each.stat() for each in wanted if each.suffix != ".new"}
    return {name: (each.st_ino, each.st_size, each.st_mtime_ns) for name, each in found.items()}
