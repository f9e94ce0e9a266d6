"""Send a job of the proof through each node's prologs and epilogs, while a change can still be undone."""

from __future__ import annotations

import contextlib
import re
import subprocess
import time
from collections.abc import Collection

from ...slurm.live import read_nodes
from ..host import services
from ..proof import jobs
from ..proof.fleet import Fleet
from .store import Stored

_AT_ONCE = 32
_SECONDS = 300
_SAID_BY_SRUN = re.compile(r"^.*(error|failed).*(pro|epi)log.*$|^.*(pro|epi)log.*(error|fail).*$", re.I | re.M)


def try_hooks(stored: Stored, excused: Collection[str]) -> tuple[dict[str, str], list[str]]:
    """Return each node on which one has failed, under our job or a user's, and those on which no job got through."""
    fleet, passed = Fleet(stored, read_nodes()), set[str]()
    able = [
        name
        for name in fleet.names
        if name in fleet.settings.testers and name not in excused
        if (node := fleet.nodes[name]).flags[0] in ("IDLE", "MIXED") and not (node.closed or node.in_maintenance)
    ]
    able.sort(key=lambda name: not fleet.is_idle(name))
    # One node first, since a script that fails everywhere drains every node that it runs on.
    for wave in [able[:1], *(able[start : start + _AT_ONCE] for start in range(1, len(able), _AT_ONCE))]:
        since = time.time()
        failures = _run(fleet, wave, passed)
        for name, node in read_nodes().items():
            if node.tripped and name not in excused:
                failures[name] = f"a job met \"{node.reason}\" there. Its slurmd's log has the script's exit status."
        logged = services.logged("slurmctld", since, fleet.config.settings.get("slurmctldlogfile"))
        if said := services.faults([line for line in logged if re.search("(?i)(pro|epi)log_?slurmctld", line)]):
            failures["slurmctld"] = said
        if failures:
            return failures, []
    return {}, [name for name in fleet.settings.testers if name not in passed]


def _run(fleet: Fleet, names: Collection[str], passed: set[str]) -> dict[str, str]:
    spawned, failures = {}, {}
    for name in names:
        with contextlib.suppress(jobs.Refused):
            submitter = jobs.Submitter(name, fleet.open_to_jobs(name), fleet.config, fleet.settings.testers[name].user)
            gres = ["--gres=gpu:1"] if fleet.is_idle(name) and fleet.gpus(name) else []
            if fleet.is_idle(name) or not submitter.may_preempt:
                spawned[name] = submitter.spawn(["--immediate=5", "--mem=100M", *gres], ["/bin/true"])
    deadline = time.monotonic() + _SECONDS
    for name, job in spawned.items():
        try:
            output = job.communicate(timeout=max(1, deadline - time.monotonic()))[0].decode("utf-8", "replace")
        except subprocess.TimeoutExpired:
            job.terminate()
            failures[name] = f"a job that does nothing had not ended after {_SECONDS} s, so a prolog seems to hang."
            continue
        if job.returncode == 0:
            passed.add(name)
        elif said := _SAID_BY_SRUN.search(output):
            failures[name] = f"a job failed there: {said[0].strip()}"
    if spawned:
        jobs.await_end(",".join(spawned), _SECONDS)
    return failures
