"""One machine has no queue, so a detached process there drives each run: module_utils/programs/local_scheduler."""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from typing import Any

from ansible_collections.gpuyard.cluster.plugins.module_utils.common.errors import GpuyardError
from ansible_collections.gpuyard.cluster.plugins.module_utils.programs.local_scheduler.plan import (
    FORMAT,
    JobPlan,
    task_name,
)

from gpuyard.backends.base import Node, PollRequest, PollResult, unknown_tasks
from gpuyard.backends.on_host import OnHost
from gpuyard.core import shell
from gpuyard.core.records import Record
from gpuyard.core.request import NotAnswered, Request
from gpuyard.core.run import Job, Target
from gpuyard.core.status import State, TaskStatus
from gpuyard.core.task_script import ENDPOINT_FILE, TIMED_OUT_LINE
from gpuyard.target import artifacts, program, work_folder
from gpuyard.target.transports import Transport

_DRIVER = "programs.local_scheduler.main"
# What the status script says of a run that has nothing to start its tasks.
_NO_DRIVER = re.compile(r"^its work folder is gone|it has not been started$")


class OneMachine(OnHost):
    """What the backends docker and local have in common."""

    _machine_command = "machine"
    _held_files = "shell.json"

    def __init__(self, transport: Transport, target: Target) -> None:
        super().__init__(transport, target)
        # Shell text that sets $_python.
        self._finder = program.python_finder_for(transport)

    def submit(self, record: Record, request: Request, secrets: Mapping[str, str]) -> Mapping[str, str]:
        files = {**request.files, "driver.pyz": program.as_file(_DRIVER), **artifacts.programs(record.run)}
        result = work_folder.unpack_and_submit(self._transport, record, replace(request, files=files), secrets)
        if result.code != 0:
            raise (NotAnswered if result.code is None else GpuyardError)(result.complaint)
        return {job.name: task_name(record.id, job.name, None) for job in record.run.jobs}

    def poll(self, polls: Sequence[PollRequest]) -> PollResult:
        script = "\n".join(self._status_script(each.record, each.look_only) for each in polls)
        result = self._transport.execute(f"{self._finder}\n{script}", timeout=600)
        lines = dict(line.partition(" ")[::2] for line in result.text.split("\n"))
        tasks, reached = {}, result.code == 0
        for polled in polls:
            report = lines.get(polled.record.id) or f"the machine could not be asked: {result.complaint}"
            tasks[polled.record.id], answered = _statuses(polled, report)
            reached &= answered
        without_driver = {run: each for run, each in tasks.items() if _NO_DRIVER.search(lines.get(run, ""))}
        return PollResult(tasks, reached, unknown_tasks(without_driver))

    def _status_script(self, record: Record, look_only: bool = False) -> str:
        """It needs $_python, and prints one line: the run's id, then the driver's report or why there is none."""
        driver, work = shell.word(f"{record.work}/driver.pyz"), shell.word(record.work)
        arguments = f"status {work}{' only-look' * look_only}"
        return f"""
            printf '{record.id} '
            if [ -f {driver} ]; then
                "$_python" -IS {driver} {arguments} 2>&1 < /dev/null | tail -n 1 | tr -d '\\n'
            else
                printf 'its work folder is gone, or was never made'
            fi
            echo"""

    def cancel(self, record: Record, jobs: Sequence[str]) -> None:
        # All names in one write, so that no job starts in the place of one that was just cancelled.
        work = shell.word(record.work)
        script = f"""
            if [ -d {work} ]; then
                echo {shell.word(" ".join(jobs))} >> {work}/cancelled || exit
                {self._finder}
                {self._status_script(record)}
            else
                {self._leftovers_script(record)}
            fi"""
        work_folder.checked(self._transport.execute(script), "cancel the run")

    def _leftovers_script(self, record: Record) -> str:
        """Ends what is left of a run whose work folder is gone, and with it the driver."""
        return ":"

    def nodes(self) -> Sequence[Node]:
        result = self._transport.execute(*program.command(self._transport, _DRIVER, self._machine_command))
        machine = json.loads(work_folder.checked(result, "look at the machine"))
        types, trouble = machine["types"], machine["trouble"]
        return [Node(machine["name"], not trouble, trouble or "up", len(types), (), (), list(dict.fromkeys(types)))]


def job_plan(job: Job, **more: Any) -> dict[str, object]:
    """Return the job's entry in plan.json, with only what differs from JobPlan's defaults."""
    wanted, checkpoint = job.resources, job.checkpoint
    plan = JobPlan(
        job.name,
        after=list(job.after),
        after_any=list(job.after_any),
        size=job.array.size if job.array else None,
        limit=job.array.limit if job.array else None,
        numbers=list(job.array.numbers) if job.array else [],
        gpus=wanted.gpus_per_node,
        gpu_type=wanted.gpu_type,
        gpu_vendor=wanted.gpu_vendor,
        gpu_choice=list(job.placement.gpus),
        time_limit_s=wanted.time_limit_s,
        checkpoint_signal=checkpoint.signal if checkpoint else None,
        checkpoint_before_s=checkpoint.before_s if checkpoint else 0,
        requeues=checkpoint.requeues if checkpoint else 0,
        endpoint_file=f"results/{job.owner}/{ENDPOINT_FILE}",
        timed_out_line=TIMED_OUT_LINE,
        **more,
    )
    defaults = asdict(JobPlan(""))
    return {name: value for name, value in asdict(plan).items() if value != defaults[name]}


def plan_text(record: Record, jobs: Sequence[Mapping[str, object]], **more: str) -> str:
    plan = {"format": FORMAT, "run": record.id, **more, "at_once": record.run.at_once, "jobs": jobs}
    return json.dumps(plan, indent=2) + "\n"


def preparation(record: Record, finder: str) -> list[str]:
    """The first lines of submit.sh."""
    owners = dict.fromkeys(job.owner for job in record.run.jobs)
    return ["#!/bin/sh", finder, *(f"mkdir -p results/{owner} || exit" for owner in owners)]


def start_line(command: str) -> str:
    return f'exec "$_python" -IS driver.pyz {command} "$PWD"\n'


def _statuses(polled: PollRequest, line: str) -> tuple[list[TaskStatus], bool]:
    """Return the tasks' states, and False if unknown ones may well be running."""
    try:
        report = json.loads(line)
        rows = {(row[0], row[1]): row for row in report["tasks"]}
        return [_status(polled.record.id, *rows[task]) for task in polled.tasks], bool(report["reached"])
    except (KeyError, TypeError, ValueError):
        return [TaskStatus(*task, State.UNKNOWN, None, line) for task in polled.tasks], True


def _status(
    run_id: str, job: str, index: int | None, state: str, code: int | None, reason: str, node: str, endpoint: str
) -> TaskStatus:
    return TaskStatus(job, index, State(state), code, reason, node, task_name(run_id, job, index), endpoint)
