"""`gpuyard status`: how a run is doing."""

import click

from gpuyard.cli.job_options import format_option, run_argument
from gpuyard.cli.job_output import as_json, echo_json, echo_table, exit_unless_good, new_client, printable


@click.command()
@run_argument
@click.option("--wait", is_flag=True, help="First wait for the run to end.")
@format_option
def status(run_id: str | None, wait: bool, style: str) -> None:
    """Show a run's state, its exit code, and why it waits or failed.

    RUN is an id, or its start or end; the default is the newest run. The exit status is 0 while all of its jobs are
    pending, running or succeeded.
    """
    client = new_client()
    record = client.records.find(run_id)
    found = client.wait(record) if wait else client.status(record)
    if style == "json":
        echo_json(as_json(record, found))
    else:
        click.echo(printable(f"{record.id} ({record.run.name}): {found.state}"))
        rows = [["JOB", "ID", "STATE", "EXIT", "NODES", "REASON"]]
        for task in found.tasks:
            code = "-" if task.exit_code is None else str(task.exit_code)
            rows.append([task.label, task.scheduler_id or "-", task.state, code, task.nodes or "-", task.reason])
        echo_table(rows)
    exit_unless_good(found)
