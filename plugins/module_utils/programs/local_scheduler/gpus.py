"""Hand out this machine's GPUs, so that no two tasks of any run or user get the same one."""

from __future__ import annotations

import contextlib
import fcntl
import functools
import os
import socket
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from ...common.errors import GpuyardError
from ...hardware.model import Gpu, Hardware
from .plan import JobPlan

ROOT_VARIABLE = "GPUYARD_HARDWARE_ROOT"


@dataclass
class Claim:
    gpus: list[Gpu] = field(default_factory=list)
    # Open files. A GPU is taken for as long as any process has its file.
    locks: list[int] = field(default_factory=list)

    def close(self) -> None:
        while self.locks:
            os.close(self.locks.pop())


def hardware_root() -> Path:
    return Path(os.environ.get(ROOT_VARIABLE) or "/")


@functools.cache
def hardware() -> Hardware:
    # Imported here, so that a run without GPUs does not wait for them to load.
    from ...hardware.detect import detect
    from ...hardware.snapshot import take_snapshot

    return detect(take_snapshot(hardware_root()))


def candidates(job: JobPlan, machine: Hardware) -> list[Gpu]:
    """Return the GPUs that a job may get, lowest first, or raise if they can never be enough. Pure."""
    host, broken = socket.gethostname(), {problem.pci_address for problem in machine.problems}
    problems = "".join(f" {problem.message}" for problem in machine.problems)
    if absent := [str(number) for number in job.gpu_choice if number >= len(machine.gpus)]:
        raise GpuyardError(
            f"It names GPU {', '.join(absent)}, but {host} has {len(machine.gpus)}, numbered from 0 in the order of "
            f"`gpuyard detect`.{problems}"
        )
    chosen = [machine.gpus[number] for number in sorted(set(job.gpu_choice))] or machine.gpus
    fitting = [gpu for gpu in chosen if gpu.pci_address not in broken and job.gpu_type in (None, gpu.type)]
    # One program cannot use two vendors' GPUs.
    vendors = [job.gpu_vendor] if job.gpu_vendor else ["nvidia", "amd"]
    by_vendor = [[gpu for gpu in fitting if gpu.vendor == vendor] for vendor in vendors]
    usable = max(by_vendor, key=len)
    if len(usable) < job.gpus:
        kind = f' of type "{job.gpu_type}"' if job.gpu_type else ""
        kind += f" from {job.gpu_vendor.upper()}" if job.gpu_vendor else ""
        among = f" among {', '.join(map(str, job.gpu_choice))}" if job.gpu_choice else ""
        raise GpuyardError(
            f"It asks for {job.gpus} GPU{'s' * (job.gpus > 1)}{kind}{among}, but {host} has {len(usable)} that would "
            f"do. Ask for fewer; `gpuyard detect` lists them.{problems}"
        )
    return usable


def claim(job: JobPlan, in_use: Callable[[], Mapping[str, str]]) -> Claim | str:
    """Take the lowest free GPUs, all or none. Returns why not, if the job has to wait."""
    if not job.gpus:
        return Claim()
    usable = candidates(job, hardware())
    # Two who each hold a part of what they need would both give up.
    turn = _lock("turn")
    if turn is None:
        return "it waits for GPUs"
    locks: dict[str, int] = {}
    try:
        for gpu in usable:
            if (lock := _lock_gpu(gpu)) is not None:
                locks[gpu.id] = lock
        # Asked after locking: whoever lost a lock before that has its task listed by now.
        users = in_use() if len(locks) >= job.gpus else {}
        free = [gpu for gpu in usable if gpu.id in locks and gpu.id not in users]
        if len(free) < job.gpus:
            return _waiting(job, usable, free, users)
        return Claim(free[: job.gpus], [locks.pop(gpu.id) for gpu in free[: job.gpus]])
    finally:
        for lock in (*locks.values(), turn):
            os.close(lock)


def claim_all(gpus: Sequence[Gpu]) -> None:
    """Hold these GPUs, sound or not, until this process ends."""
    if taken := [gpu.id for gpu in gpus if _lock_gpu(gpu) is None]:
        raise GpuyardError(f"Another job holds GPU {', '.join(taken)}. Wait for its end; `gpuyard list` may show it.")


def _waiting(job: JobPlan, usable: Sequence[Gpu], free: Sequence[Gpu], users: Mapping[str, str]) -> str:
    names = sorted({users[gpu.id] for gpu in usable if gpu.id in users})
    taken = f"{len(usable) - len(free)} of the {len(usable)} that would do are taken"
    return f"it waits for GPUs: it needs {job.gpus}, and {taken}{' by ' * bool(names)}{', '.join(names)}"


def _lock_gpu(gpu: Gpu) -> int | None:
    return _lock(gpu.id.replace("/", "-"))


def _lock(name: str) -> int | None:
    folder = Path(os.environ.get("GPUYARD_LOCK_FOLDER") or "/tmp/gpuyard-locks")
    try:
        with contextlib.suppress(FileExistsError):
            folder.mkdir()
            folder.chmod(0o1777)
        # In a sticky folder, Linux refuses O_CREAT on another user's file. Reading is enough for a lock.
        with contextlib.suppress(FileExistsError):
            created = os.open(folder / name, os.O_CREAT | os.O_EXCL | os.O_RDONLY, 0o444)
            os.fchmod(created, 0o444)
            os.close(created)
        lock = os.open(folder / name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
    except OSError as error:
        raise GpuyardError(
            f"Cannot lock a GPU in {folder}: {error.strerror}. It has to be a folder with mode 1777."
        ) from None
    if take(lock):
        return lock
    os.close(lock)
    return None


def take(file: int) -> bool:
    """Lock an open file, unless someone else has."""
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
