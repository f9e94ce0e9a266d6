"""`gpuyard model`: find, build and run the models of a madengine project."""

import contextlib
import importlib
from collections.abc import Iterator
from typing import Any

import click

# Each is the function of that name in that module, imported only when it is asked for.
_COMMANDS = {
    "discover": "build",
    "build": "build",
    "run": "run",
    "results": "run",
    "compare": "compare",
}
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


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name in _NOT_OFFERED and not ctx.resilient_parsing:
            ctx.fail(f"madengine's `{cmd_name}` is not part of gpuyard. {_NOT_OFFERED[cmd_name]}")
        if cmd_name not in _COMMANDS:
            return None
        command: click.Command = getattr(importlib.import_module(f".{_COMMANDS[cmd_name]}", __package__), cmd_name)
        return command

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        with _usage_errors_as_madengine():
            return super().parse_args(ctx, args)

    def invoke(self, ctx: click.Context) -> Any:
        with _usage_errors_as_madengine():
            return super().invoke(ctx)


@click.group(cls=_Commands)
def model() -> None:
    """Build and run the models of a models.json, on Docker, Slurm or Kubernetes.

    Exit codes: 0 good, 1 another error, 2 a build failed, 3 a run failed, 4 bad arguments or a bad context.
    """
