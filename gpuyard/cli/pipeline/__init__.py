"""`gpuyard pipeline`, and its `validate`."""

import importlib
import shlex
import sys
from pathlib import Path

import click

from gpuyard.formats.pipelines.fix import dependencies
from gpuyard.formats.pipelines.read import reader, report


class _Commands(click.Group):
    """Imports `start`, and with it the backends, only when it is asked for."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return ["validate", "start"]

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name != "start":
            return super().get_command(ctx, cmd_name)
        command: click.Command = importlib.import_module(f"{__name__}.start").start
        return command


@click.group(cls=_Commands)
def pipeline() -> None:
    """Check and run pipelines of stages."""


@pipeline.command(context_settings={"allow_extra_args": True})
@click.option(
    "-f",
    "--file",
    type=click.Path(path_type=Path, readable=False),
    default="pipeline.yaml",
    show_default=True,
    help="The pipeline.",
)
@click.option("--format", "form", type=click.Choice(["text", "json"], case_sensitive=False), default="text")
@click.option("--fix", "mend", is_flag=True, help="Add the stages that produce a stage's inputs to its depends_on.")
@click.option(
    "-o",
    "--output",
    type=click.Path(path_type=Path, readable=False),
    help="With --fix: write here, and leave the pipeline as it is.",
)
def validate(file: Path, form: str, mend: bool, output: Path | None) -> None:
    """List all of a pipeline's errors and warnings, offline. Exit with 1 if it has an error."""
    if extra := click.get_current_context().args:
        raise click.UsageError(f"Give the file with -f: gpuyard pipeline validate -f {shlex.quote(extra[0])}")
    if output and not mend:
        raise click.UsageError("--output names the file that --fix writes. Add --fix.")
    if mend:
        fixed = dependencies.fix(file, output)
        checked = fixed.checked
        text = report.fix_as_json(fixed) if form == "json" else report.fix_as_text(fixed)
    else:
        checked = reader.check(file)
        text = report.as_json(checked) if form == "json" else report.as_text(checked)
    click.echo(report.encodable(text, sys.stdout.encoding))
    if checked.errors:
        raise SystemExit(1)
