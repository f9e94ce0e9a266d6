"""Which jobs a controller has, and which ones a node runs or has run."""

from __future__ import annotations

import contextlib
import glob
import gzip
import re
import time
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from ...common.process import output_of, run
from ...slurm import squeue
from ...slurm.config import load
from ..control import daemon, store
from ..host import files, services
from . import database

_STEP = re.compile(r"slurmstepd: \[([0-9]+)\.(extern)?")
_LOGGED = re.compile(r"\[([0-9T:-]{19})[^]]*\] (?:\[([0-9]+)\.\w+\]|Launching batch (?:job |JobId=)([0-9]+))")
_ON_NODES = ("RUNNING", "SUSPENDED", "STOPPED", "COMPLETING", "CONFIGURING", "SIGNALING")


def queue(env: Mapping[str, str]) -> dict[str, dict[str, Any]]:
    """The jobs that have not ended, by the id that nodes know them by."""
    jobs = squeue.read(["JobID", "JobArrayID", "State", "UserName", "Name"], "--states=all", env=env)
    return {
        raw: {"label": f"{shown} ({name[:40]}, of {user})", "runs": state != "PENDING", "array": "_" in shown}
        for raw, shown, state, user, name in jobs
        if raw.isdigit() and (state == "PENDING" or state in _ON_NODES)
    }


def look(parts: list[str], since: float) -> dict[str, Any]:
    """What a restore has to know of this host."""
    found: dict[str, Any] = {}
    if "controller" in parts:
        stored = store.load()
        found["has_state"] = services.is_active("slurmctld") or daemon.has_saved_queue(stored)
        with daemon.client(stored) as env:
            if env is not None:
                found |= {"queue": queue(env), "next_id": next_id(env)}
    if "database" in parts:
        found["last_id"] = database.last_job_id()
    if "compute" in parts:
        found["present"], found["running"] = map(sorted, jobs_on_node())
        found["ran"] = sorted(_ran_since(since))
        found["served"] = " is UP" in run(["scontrol", "ping"], timeout=3).stdout
    return found


def jobs_on_node(proc: Path = Path("/proc")) -> tuple[set[str], set[str]]:
    """The jobs that have a step here, and those of them that still work: an ended one waits for its controller."""
    steps, parents = {}, set()
    for process in proc.glob("[0-9]*"):
        if step := _STEP.match(files.read_text(process / "cmdline") or ""):
            steps[process.name] = step
        parents.update((files.read_text(process / "stat") or "").rpartition(")")[2].split()[1:2])
    working = {step[1] for pid, step in steps.items() if pid in parents and not step[2]}
    return {step[1] for step in steps.values()}, working


def next_id(env: Mapping[str, str]) -> int:
    shown = re.search(r"(?m)^NEXT_JOB_ID *= *([0-9]+)", output_of(["scontrol", "show", "config"], env=env))
    return int(shown[1]) if shown else 0


def jobs_in_log(lines: Iterable[str], since: float) -> set[str]:
    stamp = time.strftime("%Y-%m-%dT%H:%M:%S", time.localtime(since))
    return {match[2] or match[3] for match in map(_LOGGED.match, lines) if match and match[1] >= stamp}


def _ran_since(since: float) -> set[str]:
    log = load(daemon.files_on_disk()).settings.get("slurmdlogfile") or "/var/log/slurm/slurmd.log"
    ids: set[str] = set()
    for path in glob.glob(re.sub("%[hn]", "*", glob.escape(log)) + "*"):
        with contextlib.suppress(OSError, EOFError):
            if Path(path).stat().st_mtime >= since:
                with gzip.open(path) if path.endswith(".gz") else open(path, "rb") as lines:
                    ids |= jobs_in_log((line.decode(errors="replace") for line in lines), since)
    return ids
