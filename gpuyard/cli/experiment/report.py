"""`gpuyard experiment report`: rank an experiment's trials, and write its report."""

import os
from pathlib import Path

import click
from click.shell_completion import CompletionItem

from gpuyard.cli.common.commands import command
from gpuyard.cli.common.flags import complete_runs, format_option
from gpuyard.cli.common.output import echo_json, new_client
from gpuyard.formats.experiments.report import collect


def _complete_source(ctx: click.Context, param: click.Parameter, typed: str) -> list[CompletionItem]:
    return complete_runs("experiment")(ctx, param, typed) or [CompletionItem(typed, type="dir")]


@command(example="gpuyard experiment report -o results")
@click.argument("source", metavar="[RUN|FOLDER]", required=False, shell_complete=_complete_source)
@click.option(
    "-o",
    "--output",
    type=click.Path(file_okay=False, path_type=Path),
    help="Fetch a run here, not to its usual folder.",
)
@format_option()
def report(source: str | None, output: Path | None, style: str) -> None:
    """Fetch an experiment's results, rank its trials, and write report.html, ranking.json and ranking.csv.

    RUN is an id, or its start or end; the default is the newest experiment. A FOLDER of results is read as it is. The
    exit status is 0 if the experiment has succeeded.
    """
    if source and (os.sep in source or os.path.isdir(source)):
        if output:
            raise click.UsageError("A folder's report is written in that folder. Give --output only with a run.")
        outcome = collect.of_folder(Path(source))
    else:
        client = new_client()
        record = client.records.find(source) if source else collect.newest(client)
        outcome = collect.again(client, record, output, always_page=True)
    if style == "json":
        echo_json(outcome.as_json())
    else:
        click.echo(outcome.text())
    if not outcome.passed:
        raise SystemExit(1)
