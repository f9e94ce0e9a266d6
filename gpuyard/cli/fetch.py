"""`gpuyard fetch`: what a run has left in its output folder."""

from pathlib import Path

import click
from ansible_collections.gpuyard.cluster.plugins.module_utils.common.errors import GpuyardError
from ansible_collections.gpuyard.cluster.plugins.module_utils.common.text import printable

from gpuyard.cli.common.commands import command
from gpuyard.cli.common.flags import run_argument
from gpuyard.cli.common.output import find_artifact, find_job, new_client
from gpuyard.client.client import NothingToFetch
from gpuyard.core.records import Record
from gpuyard.log import logger


@command(example="gpuyard fetch knqh6 results")
@run_argument()
@click.argument("folder", metavar="[DIR]", required=False, type=click.Path(file_okay=False, path_type=Path))
@click.option("--job", "job_name", metavar="NAME", help="Only this job of the run.")
@click.option("--artifact", "artifacts", metavar="NAME", multiple=True, help="Copy this artifact instead, as DIR/NAME.")
def fetch(run_id: str | None, folder: Path | None, job_name: str | None, artifacts: tuple[str, ...]) -> None:
    """Copy what a run has written to $GPUYARD_OUTPUT and in its snapshot into DIR, and print DIR.

    RUN is an id, or its start or end; the default is the newest run. DIR is named for the run unless you give one.
    Several jobs get a folder each. Exits with 1 if the run has left no file.
    """
    if artifacts and job_name is not None:
        raise click.UsageError("An artifact has its name in the whole run. Give --artifact without --job.")
    client = new_client()
    record, job_name = find_job(client, run_id, job_name)
    folder = folder or Path(record.id)
    if (status := client.status(record)).state.active:
        logger.warning(f"{record.id} is still {status.state}, so there may be more to come.")
    if artifacts:
        for name in artifacts:
            client.fetch_artifact(*find_artifact(client, record, name), folder)
    else:
        try:
            client.fetch_all(record, folder, job_name)
        except NothingToFetch as error:
            raise GpuyardError(f"{error}{_artifact_advice(record)}") from None
    click.echo(printable(str(folder)))


def _artifact_advice(record: Record) -> str:
    from gpuyard.formats.pipelines.run import report

    names = [each.name for job in record.run.jobs for each in job.outputs]
    if record.run.kind == "pipeline":
        names = report.artifact_names(record)
    return f" --artifact NAME fetches one of the run's artifacts: {report.some(names)}." if names else ""
