"""Each task's state, in a file of its own, so that a new driver goes on where a dead one stopped."""

from __future__ import annotations

import contextlib
import errno
import json
import os
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from ...common import atomic
from ...common.errors import GpuyardError
from .plan import JobPlan

# Space that is set aside in the work folder, so that the end of a job that fills the disk can still be saved.
RESERVE = "reserve"
RESERVE_BYTES = 256 * 1024


@dataclass
class Progress:
    # A value of the client's State.
    state: str = "pending"
    exit_code: int | None = None
    reason: str = ""
    node: str = ""
    endpoint: str = ""
    attempt: int = 0
    # Whether the runner may hold something of it. Until it does not, an end is not final.
    launched: bool = False
    # Where this attempt starts in the log.
    log_offset: int = 0
    started_at: float | None = None
    # The state that it gets for having been told to stop, and when it was told.
    stopping: str = ""
    stopped_at: float | None = None
    warned: bool = False


@dataclass(eq=False)
class Task:
    work: Path
    job: JobPlan
    index: int | None
    progress: Progress = field(default_factory=Progress)

    @property
    def folder(self) -> Path:
        return self.work / "jobs" / self.job.name

    @property
    def log(self) -> Path:
        return self.folder / f"output{self._suffix}.log"

    @property
    def file_name(self) -> str:
        return f"state{self._suffix}.json"

    @property
    def ended(self) -> bool:
        return self.progress.state not in ("pending", "running") and not self.progress.launched

    @property
    def _suffix(self) -> str:
        return "" if self.index is None else f"-{self.index}"

    def file(self, name: str) -> Path:
        return self.folder / f"{name}{self._suffix}"

    def save(self) -> None:
        write_state(self.work, self.folder / self.file_name, asdict(self.progress))

    def write_log(self, line: str) -> None:
        # A full disk must not keep a task from being stopped.
        with contextlib.suppress(OSError), self.log.open("a+b") as log:
            size = log.seek(0, os.SEEK_END)
            midline = size > 0 and os.pread(log.fileno(), 1, size - 1) != b"\n"
            log.write(b"\n" * midline + f"gpuyard: {line}\n".encode(errors="replace"))

    def has_printed(self, start: str) -> bool:
        """Whether a line of this attempt's output starts so. The log may be far larger than memory."""
        wanted, held = f"\n{start}".encode(), b"\n"
        with contextlib.suppress(FileNotFoundError), self.log.open("rb") as log:
            log.seek(self.progress.log_offset)
            while chunk := log.read(1 << 20):
                held = held[-len(wanted) :] + chunk
                if wanted in held:
                    return True
        return False

    def last_lines(self) -> list[str]:
        """Return the end of this attempt's output."""
        try:
            with self.log.open("rb") as log:
                log.seek(max(self.progress.log_offset, log.seek(0, os.SEEK_END) - 65536))
                return log.read().decode(errors="replace").splitlines()
        except FileNotFoundError:
            return []


def read_tasks(work: Path, job: JobPlan) -> list[Task]:
    indices: list[int | None] = [*(job.numbers or range(job.size))] if job.size else [None]
    tasks = [Task(work, job, index) for index in indices]
    written = set(os.listdir(tasks[0].folder))
    dropped = read_json(tasks[0].folder / "dropped.json")
    for task in tasks:
        if task.file_name in written:
            task.progress = Progress(**read_json(task.folder / task.file_name))
        if dropped and not task.ended and not task.progress.launched:
            task.progress.state, task.progress.reason = dropped["state"], dropped["reason"]
    return tasks


def drop_waiting(work: Path, job: JobPlan, state: str, reason: str) -> None:
    """End all tasks of a job that wait. One file serves for them all, since an array may have 100,000."""
    write_state(work, work / "jobs" / job.name / "dropped.json", {"state": state, "reason": reason})


def cancelled_jobs(work: Path) -> set[str]:
    """Return the names that the client has appended to the file `cancelled`."""
    try:
        return set((work / "cancelled").read_text(encoding="utf-8").split())
    except FileNotFoundError:
        return set()


def write_state(work: Path, path: Path, content: Any) -> None:
    """Write a file of the run's state. A full disk costs the reserve."""
    try:
        write_json(path, content)
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT):
            raise
        (work / RESERVE).unlink(missing_ok=True)
        write_json(path, content)


def write_json(path: Path, content: Any) -> None:
    atomic.write(path, json.dumps(content).encode())


def read_json(path: Path) -> dict[str, Any]:
    """Return a file's object, or an empty one if there is no file."""
    try:
        return dict(json.loads(path.read_bytes()))
    except FileNotFoundError:
        return {}
    except (TypeError, ValueError) as error:
        raise GpuyardError(f"{path} is damaged ({error})") from None
