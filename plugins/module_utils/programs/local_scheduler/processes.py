"""Tasks as plain processes, each below a keeper. The driver signals no process itself: it asks the keeper to."""

from __future__ import annotations

import os
import re
import subprocess
import sys
from collections.abc import Mapping, Sequence

from . import environment
from .gpus import Claim, take
from .plan import task_name
from .runner import Ended, Running, Starting
from .supervisor import NOTES, SIGNALS
from .tasks import Task, read_json


class Processes:
    def __init__(self, run_id: str) -> None:
        self._run = run_id
        self._keepers: dict[Task, subprocess.Popen[bytes]] = {}

    def gpus_in_use(self) -> Mapping[str, str]:
        # No lock is ever lost: a task ends with the keeper that holds it.
        return {}

    def start(self, task: Task, variables: Mapping[str, str], claim: Claim) -> None:
        own = {**variables, "GPUYARD_JOB_ID": task_name(self._run, task.job.name, task.index)}
        own |= environment.gpu_variables(claim.gpus)
        arguments = ["keep", str(task.work), task.job.name, *(f"{name}={value}" for name, value in own.items())]
        with task.log.open("ab") as log, task.file(SIGNALS).open("wb") as signals:
            take(signals.fileno())
            self._keepers[task] = subprocess.Popen(
                [sys.executable, "-IS", str(task.work / "driver.pyz"), *arguments],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                pass_fds=[signals.fileno(), *claim.locks],
                start_new_session=True,
            )

    def look(self, tasks: Sequence[Task]) -> Mapping[Task, Starting | Running | Ended]:
        return {task: self._news(task) for task in tasks}

    def signal(self, task: Task, name: str) -> bool:
        with task.file(SIGNALS).open("ab", buffering=0) as signals:
            signals.write(f"{name}\n".encode())
        return True

    def address(self, task: Task, url: str) -> str:
        return url

    def remove(self, task: Task) -> None:
        if keeper := self._keepers.pop(task, None):
            keeper.wait()
        for name in (SIGNALS, NOTES):
            task.file(name).unlink(missing_ok=True)

    def _news(self, task: Task) -> Starting | Running | Ended:
        # Before the notes are read: once the keeper is gone, they are final.
        lock = os.open(task.file(SIGNALS), os.O_RDWR | os.O_CREAT, 0o600)
        try:
            kept = not take(lock)
        finally:
            os.close(lock)
        notes = read_json(task.file(NOTES))
        if notes.get("attempt") != task.progress.attempt:
            message = "" if kept else "".join(task.last_lines()[-1:]).rstrip(".") or "the driver died just then"
            return Starting() if kept else Ended(None, reason=f"it could not be started: {message}")
        if kept:
            return Running(notes["since"])
        if "code" not in notes:
            return Ended(None, reason="the machine went down, or the process that watched it was killed")
        last = "\n".join(task.last_lines()[-20:]) if notes["code"] else ""
        ours = re.findall(r"^gpuyard: (\S+ (?:cannot|has no) .*)", last, re.MULTILINE)
        return Ended(notes["code"], reason=ours[0].rstrip(".") if ours else notes["reason"])
