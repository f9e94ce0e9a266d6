"""Which runs of a folder may still be going, and what they name. Whoever submitted them, the target knows."""

from __future__ import annotations

import contextlib
import json
import os
import re
import time
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

from ...common.errors import GpuyardError
from ..local_scheduler.plan import read_plan
from ..local_scheduler.tasks import read_tasks
from .schedulers import RUN_ID, Schedulers

DAY = 24 * 3600

_IMAGE = re.compile(r"""[^\s'"=:]+""")
_COMMIT = re.compile(r"\b[0-9a-f]{40,64}\b")
_SCRIPTS = ("*.sh", "plan.json", "jobs/*/*.sh", "jobs/*/files/**/*", "storage/*/*.sh")


@dataclass(frozen=True)
class Run:
    work: Path
    # Why it may still need its files, or "".
    going: str
    last_active: float
    # False where there is no telling which images and checkouts it needs.
    legible: bool = True

    def names(self) -> set[str]:
        paths = (path for pattern in _SCRIPTS for path in self.work.glob(pattern) if path.name != "secrets.sh")
        found: set[str] = set()
        for path in paths:
            with contextlib.suppress(FileNotFoundError, IsADirectoryError):
                found |= names_in(os.fsdecode(path.read_bytes()))
        return found


def names_in(text: str) -> set[str]:
    """The file names of images, the commits of checkouts, and the ids of runs."""
    images = {word for word in _IMAGE.findall(text) if ".sqsh" in word and "\0" not in word}
    images |= {os.path.realpath(word) for word in images if word.startswith("/")}
    named = {name for word in images for name in re.findall(r"[^/]+?\.sqsh\b(?![^/]*\.sqsh)", word)}
    return {*named, *_COMMIT.findall(text), *re.findall(RUN_ID, text)}


def read_runs(folder: Path, schedulers: Schedulers, elsewhere: Collection[str]) -> list[Run]:
    """`elsewhere` are the backends whose jobs do not use a work folder."""
    if not (folder / "work").is_dir():
        return []
    works = [work for work in sorted((folder / "work").iterdir()) if re.fullmatch(RUN_ID, work.name)]
    return [found for found in (_read(work, schedulers, elsewhere) for work in works) if found]


def _read(work: Path, schedulers: Schedulers, elsewhere: Collection[str]) -> Run | None:
    try:
        if "unpacked" not in os.listdir(work):
            # Its code comes first, and its scripts once its images have been imported.
            began = work.stat().st_mtime
            is_new = time.time() - began < DAY and not _runs_elsewhere(work, elsewhere)
            return Run(work, "is being submitted" if is_new else "", began, legible=False)
        last = max(path.lstat().st_mtime for path in (work / "unpacked", *work.glob("jobs/*/*")))
        return Run(work, _going(work, schedulers), last)
    except (OSError, GpuyardError):
        return Run(work, "cannot be read", time.time(), legible=False) if work.is_dir() else None


def _runs_elsewhere(work: Path, elsewhere: Collection[str]) -> bool:
    """The work folder of such a run is on the machine that submitted it, and never gets the mark `unpacked`."""
    with contextlib.suppress(OSError, ValueError, KeyError, TypeError):
        record = json.loads((work.parents[1] / "runs" / work.name / "run.json").read_bytes())
        return record["target"]["backend"] in elsewhere
    return False


def _going(work: Path, schedulers: Schedulers) -> str:
    if (work / "plan.json").exists():
        if not (work / "environment.json").exists() and time.time() - work.stat().st_mtime > DAY:
            return ""
        ended = all(task.ended for job in read_plan(work).jobs for task in read_tasks(work, job))
        return "" if ended else "has not ended"
    script = os.fsdecode((work / "submit.sh").read_bytes()) if (work / "submit.sh").exists() else ""
    is_grid, named = "\n_qsub() {" in script, re.search(r"^_cluster=(\S+)$", script, re.MULTILINE)
    queued = schedulers.in_grid_engine if is_grid else schedulers.in_slurm(named[1].strip("'") if named else "")
    if queued is None:
        return f"may be in the queue, since {'qstat' if is_grid else 'squeue'} gives no answer here"
    ids = [job / "id" for job in work.glob("jobs/*")]
    # By number too, since a user can rename a job.
    if queued & {work.name, *(path.read_text(errors="replace").strip() for path in ids if path.exists())}:
        return "is in the queue"
    # An interactive job leaves no id, but a state once it has started.
    is_interactive = (work / "interactive.sh").exists()
    # The queue may have been read just before its jobs got there.
    marks = [path.with_name("state") for path in ids] if is_interactive else ids
    newest = max(path.stat().st_mtime for path in (work / "unpacked", *marks) if path.exists())
    if newest >= schedulers.since or (not all(path.exists() for path in marks) and time.time() - newest < 900):
        return "may be about to start" if is_interactive else "is being submitted"
    return ""
