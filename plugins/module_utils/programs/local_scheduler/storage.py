"""How far the work outside a task's container has come: its artifacts and blobs, before and after the command."""

from __future__ import annotations

import re

from .tasks import Task

# The phases that only copy files, in which the copy can be killed.
TRANSFERS = ("before", "upload")
OVER = ("done", "failed")


def phase(task: Task) -> str:
    """What storage.sh last wrote: before, command, upload, done or failed."""
    name = f"try-{task.progress.attempt}{'' if task.index is None else f'-{task.index}'}"
    try:
        return (task.work / "storage" / task.job.name / name / "phase").read_text(encoding="ascii").strip()
    except FileNotFoundError:
        return ""


def complaint(task: Task) -> str:
    messages = re.findall(r"gpuyard: (\S+ (?:cannot|has no) .*)", "\n".join(task.last_lines()[-20:]))
    return str(messages[-1]).rstrip(".") if messages else "the copying of its artifacts or blobs was broken off"
