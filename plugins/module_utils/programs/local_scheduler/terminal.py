"""Run a job's container on this terminal. While it lasts, this process is the run's driver."""

from __future__ import annotations

import contextlib
import os
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

from ...common.errors import GpuyardError
from ...common.process import run
from . import gpus, lifecycle
from .docker import Docker, gpu_options
from .plan import Plan, task_name
from .schedule import variables
from .tasks import Progress, Task, cancelled_jobs


def run_on_terminal(work: Path, plan: Plan) -> int:
    """Return the exit code of the first job's command."""
    task = Task(work, plan.jobs[0], None, Progress(attempt=1, launched=True))
    for ending in (signal.SIGHUP, signal.SIGTERM):
        signal.signal(ending, signal.default_int_handler)
    with lifecycle.vacancy(work) as lock:
        if lock is None or lifecycle.is_admitted(work):
            raise GpuyardError(f"Run {plan.run} has been started already. Submit a new one.")
        task.save()
        lifecycle.admit(work)
        state, code = "cancelled", None
        try:
            if (options := _wait_for_gpus(plan, task)) is not None:
                state, code = _run(plan, task, options)
        finally:
            task.progress = Progress(state, code, node=task.progress.node, attempt=1)
            task.save()
    return 1 if code is None else code


def _wait_for_gpus(plan: Plan, task: Task) -> list[str] | None:
    """Lock GPUs until this process ends, and return Docker's options for them. None if the run is cancelled."""
    while isinstance(claim := gpus.claim(task.job, Docker(plan.run).gpus_in_use), str):
        if claim != task.progress.reason:
            print(f"gpuyard: {claim}", file=sys.stderr)
            task.progress.reason = claim
            task.save()
        if cancelled_jobs(task.work):
            return None
        time.sleep(1)
    return gpu_options(claim.gpus)


def _run(plan: Plan, task: Task, options: list[str]) -> tuple[str, int | None]:
    name, limit, started = task_name(plan.run, task.job.name, None), task.job.time_limit_s, time.time()
    task.progress = Progress("running", node=socket.gethostname(), attempt=1, launched=True, started_at=started)
    task.save()
    terminal = ["--interactive", *(["--tty", "--env=TERM"] if os.isatty(0) else [])]
    environment = {**os.environ, **variables(1, None), "GPUYARD_JOB_ID": name}
    client = subprocess.Popen(["sh", str(task.folder / "docker.sh"), "--rm", *terminal, *options], env=environment)
    try:
        while (code := client.poll()) is None:
            if cancelled_jobs(task.work):
                return "cancelled", None
            if limit and time.time() > started + limit:
                print(f"gpuyard: the time limit of {limit} s is reached.", file=sys.stderr)
                return "timed_out", None
            time.sleep(0.1)
        return "failed" if code else "succeeded", code
    finally:
        run(["docker", "rm", "--force", "--volumes", name])
        # Let Docker's client restore the terminal.
        with contextlib.suppress(subprocess.TimeoutExpired):
            client.wait(2)
        client.kill()
