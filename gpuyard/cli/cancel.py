"""`gpuyard cancel`: stop runs."""

import click
from ansible_collections.gpuyard.cluster.plugins.module_utils.common.errors import GpuyardError
from ansible_collections.gpuyard.cluster.plugins.module_utils.common.text import printable

from gpuyard.cli.common.commands import command
from gpuyard.cli.common.flags import complete_runs
from gpuyard.cli.common.output import new_client, tell_slack


@command(example="gpuyard cancel knqh6")
@click.argument("run_ids", metavar="RUN...", nargs=-1, required=True, shell_complete=complete_runs())
def cancel(run_ids: tuple[str, ...]) -> None:
    """Stop the jobs of each RUN, which is an id or its start or end. A job that has ended keeps its state.

    Waits for the runs to end, and exits with 1 if one is not known to have.
    """
    client, failures, stopping = new_client(), [], []
    # All are told first, so that no run keeps another going.
    for record in [client.records.find(run_id) for run_id in run_ids]:
        try:
            stopping.append((record, client.stop(record)))
        except GpuyardError as error:
            failures.append(f"{record.id}: {error}")
    for record, status in stopping:
        try:
            status = client.stopped(record, status)
        except GpuyardError as error:
            failures.append(str(error))
            continue
        click.echo(printable(f"{record.id}: {status}"))
        tell_slack(client, record, status)
    if failures:
        raise GpuyardError("\n".join(failures))
