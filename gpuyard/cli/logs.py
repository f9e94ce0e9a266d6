"""`gpuyard logs`: a run's output."""

import click
from ansible_collections.gpuyard.cluster.plugins.module_utils.common.errors import GpuyardError

from gpuyard.cli.common.commands import command
from gpuyard.cli.common.flags import run_argument
from gpuyard.cli.common.output import copy_out, find_job, new_client
from gpuyard.client.client import Client
from gpuyard.core.records import Record
from gpuyard.core.request import NotAnswered
from gpuyard.core.status import State, TaskKey, TaskStatus
from gpuyard.log import logger


@command(example="gpuyard logs --follow")
@run_argument()
@click.option("--job", "job_name", metavar="NAME", help="Only this job or stage of the run.")
@click.option("--index", type=click.IntRange(0), metavar="N", help="Only this task of an array.")
@click.option("--follow", "-f", is_flag=True, help="Go on until the job ends. Ctrl-C leaves it running.")
def logs(run_id: str | None, job_name: str | None, index: int | None, follow: bool) -> None:
    """Print a run's standard output and error.

    RUN is an id, or its start or end; the default is the newest run.
    """
    client = new_client()
    record, job_name = find_job(client, run_id, job_name)
    tasks = record.run.tasks
    chosen = [task for task in tasks if job_name in (None, task[0]) and index in (None, task[1])]
    if not chosen:
        labels = [TaskStatus(*task, State.UNKNOWN).label for task in tasks]
        shown = labels if len(labels) < 12 else [*labels[:10], "...", labels[-1]]
        raise GpuyardError(f"Run {record.id} has no such job. It has: {', '.join(shown)}.")
    heard: set[TaskKey] = set()
    try:
        copy_out(client.logs(record, chosen, follow, heard))
    except NotAnswered:
        raise
    except GpuyardError:
        _explain(client, record, set(chosen) - heard)
        raise
    _explain(client, record, set(chosen) - heard)


def _explain(client: Client, record: Record, silent: set[TaskKey]) -> None:
    """Only for a task without output is the scheduler asked, which may be down."""
    for task in client.status(record).tasks if silent else ():
        if task.key in silent and not task.nodes:
            logger.info(f"{task.label} is {task.state}{f': {task.reason}' if task.reason else ''}")
