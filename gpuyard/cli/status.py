"""`gpuyard status`: how a run is doing."""

from collections.abc import Iterator

import click
from ansible_collections.gpuyard.cluster.plugins.module_utils.common.errors import GpuyardError
from ansible_collections.gpuyard.cluster.plugins.module_utils.common.text import printable

from gpuyard.cli.common.commands import command
from gpuyard.cli.common.flags import format_option, run_argument
from gpuyard.cli.common.output import as_json, echo_json, echo_status, exit_unless_good, new_client, tell_slack
from gpuyard.client.backends import capabilities
from gpuyard.client.client import Client
from gpuyard.core.records import Record
from gpuyard.core.status import RunStatus
from gpuyard.formats.experiments.report import verdict
from gpuyard.log import logger
from gpuyard.target.work_folder import output_folder


@command(example="gpuyard status --wait")
@run_argument()
@click.option("--wait", is_flag=True, help="First wait for the run to end.")
@format_option()
def status(run_id: str | None, wait: bool, style: str) -> None:
    """Show a run's state, its exit code, and why it waits or failed.

    RUN is an id, or its start or end; the default is the newest run. The exit status is 0 while all of its jobs are
    pending, running or succeeded.
    """
    client = new_client()
    record = client.records.find(run_id)
    models_passed = _models_passed(client, record) if wait and record.run.kind == "model" else True
    found = client.wait(record) if wait else client.status(record)
    search_passed = True
    if wait and found.reached and not found.state.active and verdict.is_due(record):
        search_passed, found = _search_passed(client, record), client.status(record)
    if style == "json":
        echo_json(as_json(record, found))
    else:
        echo_status(record, found)
        for line in _details(record, found):
            click.echo(printable(line))
        if client.key_file(record).exists():
            click.echo(f"The server's key is in {client.key_file(record)}.")
    if record.run.kind == "model" and not wait:
        logger.info(
            f"A model that exits with 0 may yet lack its metric. For the verdict: gpuyard model results {record.id}"
        )
    if not wait and verdict.is_due(record):
        logger.info(
            f"A trial that exits with 0 may lack its metric. For the verdict: gpuyard experiment report {record.id}"
        )
    tell_slack(client, record, found)
    exit_unless_good(found)
    if not (models_passed and search_passed):
        raise SystemExit(1)


def _models_passed(client: Client, record: Record) -> bool:
    from gpuyard.formats.models.run import collect

    outcome = collect.collect(client, record)
    logger.info(outcome.table())
    return outcome.passed


def _search_passed(client: Client, record: Record) -> bool:
    from gpuyard.formats.experiments.report import collect

    try:
        outcome = collect.again(client, record)
    except GpuyardError as error:
        logger.error(f"the trials could not be ranked, so there is no verdict. {error}")
        return False
    logger.info(outcome.text())
    return outcome.passed


def _details(record: Record, found: RunStatus) -> Iterator[str]:
    for task in found.tasks:
        if task.endpoint:
            yield f"Endpoint of {task.label}: {task.endpoint}"
    if purpose := record.run.labels.get("purpose"):
        yield f"Purpose: {purpose}"
    if commit := record.run.labels.get("git_commit"):
        yield f"Code: commit {commit[:12]}{', with changes' if record.run.labels.get('git_dirty') == 'true' else ''}"
    if record.run.kind == "pipeline":
        if any(job.outputs for job in record.run.jobs) and capabilities(record.target.backend).work_folder:
            yield f"For an artifact: gpuyard fetch {record.id} --artifact NAME"
        return
    owners = [job.name for job in record.run.jobs if not job.shares]
    folder = output_folder(record, owners[0] if len(owners) == 1 else "")
    shared = f" (of all its jobs, though named after {owners[0]})" if owners == ["pre"] else ""
    yield f"Output: {folder}{f' on {record.target.host}' if record.target.host else ''}{shared}"
