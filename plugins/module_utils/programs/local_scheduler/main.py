"""driver.pyz start|drive|interactive WORK, status WORK [only-look], keep WORK JOB NAME=VALUE..., or machine|engine."""

from __future__ import annotations

import json
import os
import socket
import sys
from pathlib import Path

from ...common.errors import GpuyardError
from . import environment, gpus, lifecycle, supervisor
from .docker import Docker, engine, engine_faults, gpu_options
from .plan import PROCESSES, JobPlan, Plan, read_plan
from .processes import Processes
from .runner import Runner
from .tasks import Progress, Task
from .terminal import run_on_terminal

# What the `docker` command and its credential helpers need to find the engine and the user's logins.
_KEPT = (
    *("PATH", "HOME", "USER", "LOGNAME", "TERM", "XDG_RUNTIME_DIR", "DBUS_SESSION_BUS_ADDRESS", "AWS_PROFILE"),
    *("DOCKER_HOST", "DOCKER_CONTEXT", "DOCKER_CONFIG", "DOCKER_CERT_PATH", "DOCKER_TLS_VERIFY", "DOCKER_API_VERSION"),
    *("GPUYARD_HARDWARE_ROOT", "GPUYARD_LOCK_FOLDER", "SSL_CERT_FILE", "SSL_CERT_DIR"),
)


def main() -> int:
    command, *arguments = sys.argv[1:]
    try:
        if command in ("machine", "engine"):
            print(json.dumps(_machine(with_engine=command == "engine")))
            return 0
        work = Path(arguments[0]).absolute()
        plan, shell = read_plan(work), dict(os.environ)
        lifecycle.keep_environment(work, _KEPT)
        if command == "keep":
            _keep(work, plan, *arguments[1:])
        elif arguments[1:] == ["only-look"]:
            _look(work, plan)
        elif command == "start":
            _start(work, plan, shell)
        else:
            {"drive": _drive, "status": _status, "interactive": _interactive}[command](work, plan)
    except (GpuyardError, OSError) as error:
        print(error, file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    return 0


def _runner(plan: Plan) -> Runner:
    return Processes(plan.run) if plan.runner == PROCESSES else Docker(plan.run)


def _start(work: Path, plan: Plan, shell: dict[str, str]) -> None:
    with lifecycle.vacancy(work) as lock:
        if lock is None:
            return
        if not lifecycle.is_admitted(work):
            _admit(work, plan, shell)
        lifecycle.detach(work, lock)


def _admit(work: Path, plan: Plan, shell: dict[str, str]) -> None:
    if plan.runner == PROCESSES:
        plan = environment.fitted(plan, shell)
    _check(plan)
    try:
        if plan.runner == PROCESSES:
            environment.save(work, plan, shell)
        lifecycle.admit(work)
    except BaseException:
        # No driver will ever come to remove the variables.
        environment.forget_shell(work)
        raise


def _drive(work: Path, plan: Plan) -> None:
    if lifecycle.drive(work, plan, _runner(plan)):
        environment.forget_shell(work)


def _keep(work: Path, plan: Plan, name: str, *assignments: str) -> None:
    own = dict(each.partition("=")[::2] for each in assignments)
    job, index = next(job for job in plan.jobs if job.name == name), own.get("GPUYARD_ARRAY_INDEX")
    task = Task(work, job, None if index is None else int(index), Progress(attempt=int(own["GPUYARD_ATTEMPT"])))
    supervisor.keep(task, {**environment.shell(work), **own})


def _require_admitted(work: Path) -> None:
    if not lifecycle.is_admitted(work):
        raise GpuyardError("it has not been started")


def _look(work: Path, plan: Plan) -> None:
    """Report, and neither start nor remove anything."""
    _require_admitted(work)
    print(json.dumps(lifecycle.report(work, plan, lifecycle.why_stale(work))))


def _status(work: Path, plan: Plan) -> None:
    _require_admitted(work)
    problem = lifecycle.catch_up(work, plan, _runner(plan))
    report = lifecycle.report(work, plan, problem)
    if not any(row[2] in ("pending", "running", "unknown") for row in report["tasks"]):
        environment.forget_shell(work)
    print(json.dumps(report))


def _interactive(work: Path, plan: Plan) -> None:
    try:
        _check(plan)
        sys.exit(run_on_terminal(work, plan))
    finally:
        (work / "jobs" / plan.jobs[0].name / "secrets.sh").unlink(missing_ok=True)


def _check(plan: Plan) -> None:
    """Refuse, before anything starts, what this machine can never run."""
    info, faults = None if plan.runner == PROCESSES else engine(), []
    for job in plan.jobs:
        prefix = f"{job.name}: " if len(plan.jobs) > 1 else ""
        found = engine_faults(job, info) if info else []
        found += _machine_faults(job, in_containers=bool(info))
        faults += [prefix + fault for fault in found]
    if faults:
        raise GpuyardError("\n".join(faults))


def _machine_faults(job: JobPlan, in_containers: bool) -> list[str]:
    faults = []
    for source in job.sources:
        path = Path.home() / ("" if source == "~" else source.removeprefix("~/"))
        try:
            path.stat()
        except PermissionError:
            # The engine may see what the user does not.
            continue
        except OSError:
            faults.append(f"The mount's source {path} does not exist on {socket.gethostname()}. Create it first.")
    try:
        if job.gpus and (usable := gpus.candidates(job, gpus.hardware())) and in_containers:
            gpu_options(usable)
    except GpuyardError as error:
        faults.append(str(error))
    return faults


def _machine(with_engine: bool) -> dict[str, object]:
    try:
        if with_engine:
            engine()
        problem = ""
    except GpuyardError as error:
        problem = str(error).partition("\n")[0]
    return {"name": socket.gethostname(), "trouble": problem, "types": [gpu.type for gpu in gpus.hardware().gpus]}
