"""`gpuyard model`: find, build and run the models of a madengine project."""

import contextlib
from collections.abc import Iterator
from typing import Any

import click

from gpuyard.cli.common.commands import Group

_NOT_OFFERED = {
    "report": "perf.csv has madengine's columns, so its `report` reads ours. See also `gpuyard model compare`.",
    "database": "perf.csv has madengine's columns, so its `database` reads ours.",
}


@contextlib.contextmanager
def _usage_errors_as_madengine() -> Iterator[None]:
    """click's 2 would read as a failed build."""
    try:
        yield
    except click.UsageError as error:
        from gpuyard.cli.model.options import BAD_ARGUMENTS

        setattr(error, "exit_code", BAD_ARGUMENTS)  # noqa: B010
        raise


class _ModelGroup(Group):
    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name in _NOT_OFFERED and not ctx.resilient_parsing:
            ctx.fail(f"madengine's `{cmd_name}` is not part of gpuyard. {_NOT_OFFERED[cmd_name]}")
        return super().get_command(ctx, cmd_name)

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        with _usage_errors_as_madengine():
            return super().parse_args(ctx, args)

    def invoke(self, ctx: click.Context) -> Any:
        with _usage_errors_as_madengine():
            return super().invoke(ctx)


_COMMANDS = (
    ("discover", "model.build", "List the models of this folder."),
    ("build", "model.build", "Build the models' images, and write a manifest."),
    ("run", "model.run", "Build and run models, and add their results to perf.csv."),
    ("results", "model.run", "Attach to a run of models, and collect its results."),
    ("compare", "model.compare", "Compare a perf.csv with a baseline."),
)


@click.group(
    cls=_ModelGroup, sections={"Commands": _COMMANDS}, example="gpuyard model run --tags my-model --live-output"
)
def model() -> None:
    """Build and run the models of a models.json, on Docker, Slurm or Kubernetes.

    Exit codes: 0 good, 1 another error, 2 a build failed, 3 a run failed, 4 bad arguments or a bad context.
    """
