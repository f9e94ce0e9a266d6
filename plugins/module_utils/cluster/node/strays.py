"""Processes that an ended job has left on a card. They are named, and never killed."""

from __future__ import annotations

import contextlib
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from ...hardware.model import Gpu
from ..health.finding import WARNING, Finding
from ..host.files import read_text

_JOB_CGROUP = re.compile(r"/job_([0-9]+)(?:/|$)", re.MULTILINE)
_JOB_VARIABLE = re.compile(r"(?:^|\0)SLURM_JOB_ID=([0-9]+)")


def stray_processes(gpus: Sequence[Gpu], ended: str = "", proc: Path = Path("/proc")) -> list[Finding]:
    """`ended` is a job whose epilog is running. Any other job has ended once it has no slurmstepd."""
    cards = {gpu.devices[0]: gpu.pci_address for gpu in gpus}
    processes = {path: (read_text(path / "comm") or "").strip() for path in proc.glob("[0-9]*")} if cards else {}
    steps = (read_text(path / "cmdline") or "" for path, name in processes.items() if name == "slurmstepd")
    running = {job for line in steps for job in re.findall(r"\[([0-9]+)\.", line)} - {ended}
    findings = []
    for path, name in processes.items():
        cgroup = read_text(path / "cgroup") or ""
        inside = _JOB_CGROUP.search(cgroup)
        # A running job may have thousands of processes with thousands of files each.
        if name == "slurmstepd" or (inside and inside[1] in running):
            continue
        used = sorted({cards[file] for file in _open_files(path) if file in cards})
        # A daemon has neither a job's cgroup nor its variables.
        job = used and (inside or _JOB_VARIABLE.search(read_text(path / "environ") or ""))
        if job and job[1] not in running and ended in ("", job[1]):
            for card in used:
                cause = f"GPU {card} is still held by process {path.name} ({name!a}) of the ended job {job[1]}"
                findings.append(Finding(WARNING, cause, card=card, advice="End that process if it is not wanted."))
    return findings


def _open_files(process: Path) -> Iterator[str]:
    with contextlib.suppress(OSError), os.scandir(process / "fd") as entries:
        for entry in entries:
            with contextlib.suppress(OSError):
                yield os.readlink(entry.path)
