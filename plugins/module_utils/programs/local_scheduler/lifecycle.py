"""One driver for each run: starting it, replacing a dead one, and reporting what it knows."""

from __future__ import annotations

import contextlib
import os
import shutil
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from ...common.errors import GpuyardError
from .gpus import take
from .plan import Plan
from .runner import Runner
from .schedule import Schedule
from .tasks import RESERVE, RESERVE_BYTES, read_json, read_tasks, write_json, write_state

_ROUND_S = 0.1
# How long a driver outlasts an engine that does not answer. The next look at the run starts another.
_GIVE_UP_S = 3600


@contextlib.contextmanager
def vacancy(work: Path) -> Iterator[int | None]:
    """Give the lock that a run's driver holds, or None if one is alive."""
    with (work / "driver.lock").open("ab") as lock:
        yield lock.fileno() if take(lock.fileno()) else None


def detach(work: Path, lock: int) -> None:
    """Start the driver in its own session, with no file of ours but the lock, to outlast Ctrl-C and a logout."""
    with (work / "driver.log").open("ab") as log:
        driver = subprocess.Popen(
            [sys.executable, "-IS", str(work / "driver.pyz"), "drive", str(work)],
            cwd=work,
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            pass_fds=[lock],
            start_new_session=True,
        )
    with contextlib.suppress(OSError):
        (work / "driver.pid").write_text(f"{driver.pid}\n")


def drive(work: Path, plan: Plan, runner: Runner) -> bool:
    """Return whether the run is over."""
    schedule, notes, last_good = Schedule(work, plan, runner), None, time.monotonic()
    while not schedule.done and work.is_dir() and time.monotonic() < last_good + _GIVE_UP_S:
        problem = ""
        try:
            schedule.follow()
            schedule.start()
            last_good = time.monotonic()
        except (GpuyardError, OSError) as error:
            problem = str(error)
        except Exception as error:
            write_json(work / "notes.json", {"trouble": f"the driver failed ({error!r}): see {work}/driver.log"})
            raise
        fresh = {"waiting": schedule.reasons, "trouble": problem}
        if fresh != notes:
            with contextlib.suppress(OSError):
                write_state(work, work / "notes.json", fresh)
                notes = fresh
        time.sleep(1 if problem else 0 if schedule.done else _ROUND_S)
    if schedule.done:
        (work / RESERVE).unlink(missing_ok=True)
    return schedule.done


def catch_up(work: Path, plan: Plan, runner: Runner) -> str:
    """If the driver is dead, do its round and start another. Returns what kept the states from being true."""
    with vacancy(work) as lock:
        if lock is None:
            return ""
        schedule = Schedule(work, plan, runner)
        try:
            schedule.follow()
        except (GpuyardError, OSError) as error:
            return str(error)
        finally:
            if schedule.done:
                (work / RESERVE).unlink(missing_ok=True)
            else:
                detach(work, lock)
    return ""


def why_stale(work: Path) -> str:
    """Say why the states may be out of date, or "" while a driver runs. Start no driver."""
    with vacancy(work) as lock:
        return "" if lock is None else "its driver has died, and `gpuyard status` starts another"


def report(work: Path, plan: Plan, problem: str) -> dict[str, Any]:
    notes = read_json(work / "notes.json")
    problem = problem or notes.get("trouble", "")
    if not (work / RESERVE).exists() and not shutil.disk_usage(work).free:
        problem = f"the disk that holds {work} is full, so its state cannot be saved. Make room there"
    rows = []
    for job in plan.jobs:
        for task in read_tasks(work, job):
            now = task.progress
            if task.ended:
                state, reason = now.state, now.reason
            elif problem:
                state, reason = "unknown", problem
            elif not now.launched:
                state, reason = "pending", notes.get("waiting", {}).get(job.name, "")
            elif now.state in ("pending", "running"):
                state, reason = now.state, "it is being stopped" if now.stopping else now.reason
            else:
                state, reason = "running" if now.node else "pending", ""
            code = now.exit_code if task.ended else None
            rows.append([job.name, task.index, state, code, reason, now.node, now.endpoint])
    return {"tasks": rows, "reached": all(row[2] != "unknown" for row in rows)}


def keep_environment(work: Path, names: Sequence[str]) -> None:
    """Make these variables all of our environment, with the values of the run's first driver.

    So no secret of the submitting shell reaches a driver, and a later one talks to the same engine.
    """
    kept = read_json(work / "environment.json") or {name: os.environ[name] for name in names if name in os.environ}
    os.environ.clear()
    os.environ.update(kept)


def admit(work: Path) -> None:
    """Mark the run as submitted. From now on, whoever finds its driver dead starts another."""
    # Zeros would take no space where files are compressed.
    (work / RESERVE).write_bytes(os.urandom(RESERVE_BYTES))
    write_json(work / "environment.json", dict(os.environ))


def is_admitted(work: Path) -> bool:
    return (work / "environment.json").exists()
