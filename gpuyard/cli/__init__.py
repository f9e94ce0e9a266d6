"""The `gpuyard` command."""

import errno
import importlib
from typing import Any

import click
from ansible_collections.gpuyard.cluster.plugins.module_utils.common.errors import GpuyardError

# Each is the function of that name in the module of that name, imported only when it is asked for.
_COMMANDS = (
    "burn-in",
    "cancel",
    "check",
    "clean",
    "detect",
    "experiment",
    "fetch",
    "image",
    "init",
    "lab",
    "list",
    "logs",
    "model",
    "monitor",
    "nccl",
    "pipeline",
    "retrieve",
    "snapshot",
    "status",
    "submit",
    "sync",
    "vms",
)


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _COMMANDS:
            return None
        name = cmd_name.replace("-", "_")
        command: click.Command = getattr(importlib.import_module(f"{__name__}.{name}"), name)
        return command

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        # click's own suggestions know only the commands that have been imported.
        if args[0] not in _COMMANDS and not ctx.resilient_parsing:
            import difflib

            for nearest in difflib.get_close_matches(args[0], _COMMANDS, 1):
                ctx.fail(f"No such command {args[0]!r}. Did you mean {nearest!r}?")
        return super().resolve_command(ctx, args)

    def invoke(self, ctx: click.Context) -> Any:
        # Imported here, so that --help and --version do not wait for logging to load.
        from gpuyard.log import Handler, handled_by

        try:
            with handled_by(Handler(_show)):
                return super().invoke(ctx)
        except GpuyardError as error:
            raise click.ClickException(str(error)) from error
        except OSError as error:
            # click ends quietly on a closed pipe.
            if error.errno == errno.EPIPE:
                raise
            raise click.ClickException(
                ": ".join(map(str, filter(None, [error.filename, error.strerror or error])))
            ) from error


def _show(text: str) -> None:
    from ansible_collections.gpuyard.cluster.plugins.module_utils.common.text import printable

    click.echo("\n".join(map(printable, text.split("\n"))), err=True)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="gpuyard")
def main() -> None:
    """From bare GPU machines to a Slurm cluster that is proven to work."""
