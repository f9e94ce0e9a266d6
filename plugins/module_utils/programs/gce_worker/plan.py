"""What the submitting machine and the VMs agree on: the plan, the VMs' reports, and where each lies. Pure.

Every object in the bucket that changes has one writer, so nothing rests on locks or on conditional writes.
"""

from __future__ import annotations

import bisect
import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from ...common import versioned
from ...common.errors import GpuyardError

# 2 encrypts the secrets, and adds fields to the plan. Reports and results are read alike in both.
FORMAT = 2
# Below a run's prefix.
PLAN = "plan.json"
EARLIER = "earlier.json"
CANCELLED = "cancelled"
REPORTS = "reports/"
SECRETS = "secrets/"
# The item of a VM's metadata that has the one-time pad of each job's secrets.
PADS = "gpuyard-pads"
# In a folder that is uploaded: the files that may be cut short.
UNFINISHED = ".unfinished/"
# In a job's code: a folder for each task that works in a copy of its own.
TASK_COPIES = ".gpuyard/tasks/"
# In a task's reason.
NOT_UPLOADED = "not all that it wrote reached the bucket"
# An object cannot be appended to, so a log is kept in parts of this size, and only the last is ever written again.
LOG_PART = 1 << 20
# A VM in any other state does no more work.
ALIVE = ("PENDING", "PROVISIONING", "STAGING", "RUNNING", "REPAIRING")


@dataclass(frozen=True)
class JobPlan:
    name: str
    # The n-th VM takes every len(vms)-th task, from the n-th on.
    vms: list[str]
    # The job whose code and output it has.
    owner: str
    time_limit_s: int
    size: int | None = None
    after: list[str] = field(default_factory=list)
    has_code: bool = False
    # Whether later jobs have to see what it writes beside its code.
    hands_on_code: bool = False
    # Whether that is fetched with its output, and the names of caches that never are.
    fetches_code: bool = False
    caches: list[str] = field(default_factory=list)
    install: str | None = None
    has_secrets: bool = False
    in_docker: bool = False
    # As in Array.
    numbers: list[int] = field(default_factory=list)

    @property
    def indices(self) -> list[int | None]:
        return [None] if self.size is None else list(self.numbers or range(self.size))

    def is_result(self, path: str) -> bool:
        """Whether a file that was written at this path of the code is fetched."""
        wanted = path.startswith(TASK_COPIES) or (self.fetches_code and not path.startswith(".gpuyard/"))
        return wanted and not any(part in self.caches for part in path.split("/"))

    def share(self, vm: str) -> list[int | None]:
        return self.indices[self.vms.index(vm) :: len(self.vms)]

    def vm_of(self, index: int | None) -> str:
        position = bisect.bisect_left(self.numbers, index or 0) if self.numbers else index or 0
        return self.vms[position % len(self.vms)]


def prefix(run_id: str) -> str:
    return f"gpuyard/work/{run_id}/"


def task_name(job: str, index: int | None) -> str:
    return f"{job}/{'task' if index is None else index}"


def log_part(job: str, index: int | None, number: int) -> str:
    return f"logs/{task_name(job, index)}/{number:06}"


def padded(content: bytes, pad: bytes) -> bytes:
    """Encrypt or decrypt with a one-time pad: random bytes of the same length, which serve for nothing else."""
    if len(content) != len(pad):
        raise GpuyardError("the job's secrets in the bucket are damaged")
    return bytes(one ^ other for one, other in zip(content, pad))


def parsed(content: bytes, name: str) -> dict[str, Any]:
    try:
        document: dict[str, Any] = json.loads(content)
        versioned.check(document["format"], FORMAT, f"{name} in the bucket")
    except (ValueError, KeyError, TypeError):
        raise GpuyardError(f"{name} in the bucket is damaged.") from None
    return document


def merged(reports: Mapping[str, Mapping[str, Any]]) -> dict[str, dict[str, Any]]:
    """Merge the reports by task. A VM's own report overrides another's that it could not be created."""
    tasks: dict[str, dict[str, Any]] = {}
    for report in reports.values():
        for name, task in report["tasks"].items():
            if task["vm"] or name not in tasks:
                tasks[name] = task
    return tasks


def may_run(job: JobPlan, jobs: Sequence[JobPlan], tasks: Mapping[str, Mapping[str, Any]]) -> bool:
    needed = (task_name(each.name, index) for each in jobs if each.name in job.after for index in each.indices)
    return all(tasks.get(name, {}).get("state") == "succeeded" for name in needed)


def overlaid(layers: Iterable[Sequence[str]], kind: str, names: Callable[[str], Iterable[str]]) -> dict[str, str]:
    """Return the object for each file of a folder, of the kind "results" or "changes".

    A layer is a run's id and a job's name, and the oldest comes first. So a run that continues another copies nothing.
    """
    files: dict[str, str] = {}
    for run_id, job in layers:
        removed, kept = (f"{prefix(run_id)}{folder}/{job}/" for folder in (f"{kind}-removed", kind))
        for name in names(removed) if files else ():
            files.pop(name[len(removed) :], None)
        files.update((name[len(kept) :], name) for name in names(kept))
    return {path: name for path, name in files.items() if not {"", ".", ".."} & set(path.split("/"))}
