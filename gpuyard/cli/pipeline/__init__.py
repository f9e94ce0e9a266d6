"""`gpuyard pipeline`, and its `validate`."""

import shlex
import sys
from pathlib import Path

import click

from gpuyard.cli.common.commands import Group, command
from gpuyard.cli.common.flags import format_option
from gpuyard.formats.pipelines.fix import dependencies
from gpuyard.formats.pipelines.read import reader, report

_COMMANDS = (
    ("validate", "pipeline", "List a pipeline's errors and warnings, offline."),
    ("start", "pipeline.start", "Validate a pipeline, and run it."),
)


@click.group(cls=Group, sections={"Commands": _COMMANDS}, example="gpuyard pipeline start -f pipeline.yaml --resume")
def pipeline() -> None:
    """Check and run pipelines of stages."""


@command(context_settings={"allow_extra_args": True}, example="gpuyard pipeline validate -f pipeline.yaml")
@click.option(
    "-f",
    "--file",
    type=click.Path(path_type=Path, readable=False),
    default="pipeline.yaml",
    show_default=True,
    help="The pipeline.",
)
@format_option()
@click.option("--fix", "mend", is_flag=True, help="Add the stages that produce a stage's inputs to its depends_on.")
@click.option(
    "-o",
    "--output",
    type=click.Path(path_type=Path, readable=False),
    help="With --fix: write here, and leave the pipeline as it is.",
)
def validate(file: Path, style: str, mend: bool, output: Path | None) -> None:
    """List all of a pipeline's errors and warnings, offline. Exit with 1 if it has an error."""
    if extra := click.get_current_context().args:
        raise click.UsageError(f"Give the file with -f: gpuyard pipeline validate -f {shlex.quote(extra[0])}")
    if output and not mend:
        raise click.UsageError("--output names the file that --fix writes. Add --fix.")
    if mend:
        fixed = dependencies.fix(file, output)
        checked = fixed.checked
        text = report.fix_as_json(fixed) if style == "json" else report.fix_as_text(fixed)
    else:
        checked = reader.check(file)
        text = report.as_json(checked) if style == "json" else report.as_text(checked)
    click.echo(report.encodable(text, sys.stdout.encoding))
    if checked.errors:
        raise SystemExit(1)
