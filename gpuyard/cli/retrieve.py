"""`gpuyard retrieve`: a run's results, from the bucket or from the cluster."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

import click
from ansible_collections.gpuyard.cluster.plugins.module_utils.common.errors import GpuyardError
from ansible_collections.gpuyard.cluster.plugins.module_utils.common.text import printable

from gpuyard.cli.common.commands import command
from gpuyard.cli.common.flags import complete_runs, format_option
from gpuyard.cli.common.output import echo_json, new_client
from gpuyard.client.backup.retrieve import BUCKET, CLUSTER, Retriever, Wanted
from gpuyard.config import load
from gpuyard.log import logger


@command(example="gpuyard retrieve --all-new -o results")
@click.argument("which", metavar="[ID|HASH]", required=False, shell_complete=complete_runs())
@click.option(
    "--experiment-id",
    "--experiment_id",
    "-e_id",
    "e_id",
    metavar="ID",
    shell_complete=complete_runs(),
    help="The same as ID.",
)
@click.option(
    "--all-new", "--retrieve_all_new", "-all_new", "all_new", is_flag=True, help="Each ended run that is not here yet."
)
@click.option(
    "--from",
    "source",
    type=click.Choice([BUCKET, CLUSTER], case_sensitive=False),
    help="Only from there.  [default: the bucket, else the cluster]",
)
@click.option("--retrieve_local", "-local", "local", is_flag=True, help="The same as --from cluster.")
@click.option(
    "--output",
    "--retrieve_dir_name",
    "-o",
    "-dir_name",
    "output",
    metavar="DIR",
    type=click.Path(file_okay=False, path_type=Path),
    help="With --all-new, each run gets a folder in it.  [default: ./ID]",
)
@format_option()
def retrieve(
    which: str | None, e_id: str | None, all_new: bool, source: str | None, local: bool, output: Path | None, style: str
) -> None:
    """Bring a run's results and logs into a folder, verify them, and print the folder.

    ID is a run's id, its start or end, or an imported run's number. HASH is that of its zip, or six or more of its
    first digits. A file that is there already and differs stops it. An experiment then gets its report.
    The exit status is 1 unless the results are whole and final.
    """
    if [which is not None, e_id is not None, all_new].count(True) != 1:
        raise click.UsageError("Give one of an id, a hash and --all-new. `gpuyard list` shows the runs.")
    if local and source == BUCKET:
        raise click.UsageError("-local means --from cluster. Leave out one of the two.")
    retriever = Retriever(new_client(), load(), CLUSTER if local else source)
    if not all_new:
        wanted = retriever.find(which or e_id or "")
        described = _one(retriever, wanted, output or Path(wanted.name), style)
        if style == "json":
            echo_json(described)
        raise SystemExit(0 if described["final"] else 1)
    problems: list[str] = []
    results = []
    for wanted in retriever.all_new(problems):
        try:
            results.append(_one(retriever, wanted, (output or Path()) / wanted.name, style))
        except GpuyardError as error:
            problems.append(str(error))
    if style == "json":
        echo_json({"retrieved": results, "problems": problems})
    for problem in problems:
        logger.error(problem)
    if not problems and not results:
        logger.info("There is nothing new.")
    raise SystemExit(0 if not problems and all(each["final"] for each in results) else 1)


def _one(retriever: Retriever, wanted: Wanted, folder: Path, style: str) -> dict[str, Any]:
    from gpuyard.formats.experiments.experiment import KIND, PLAN_FILE

    retrieved = retriever.retrieve(wanted, folder)
    logger.info(f"Retrieved {wanted.name} from the {retrieved.source}.")
    described = asdict(retrieved)
    if (not wanted.record or wanted.record.run.kind == KIND) and (folder / PLAN_FILE).is_file():
        from gpuyard.formats.experiments.report import collect

        try:
            outcome = collect.of_folder(folder)
        except GpuyardError as error:
            logger.warning(f"the results are whole, but there is no report. {error}")
        else:
            described["experiment"] = outcome.as_json()
            if style != "json":
                # Standard output is the folder alone, for scripts.
                logger.info(outcome.text())
    if style != "json":
        click.echo(printable(str(folder)))
    return described
