"""`gpuyard submit`: run a command as a job."""

import itertools
import sys
from functools import cached_property
from typing import Any, Unpack

import click
from ansible_collections.gpuyard.cluster.plugins.module_utils.common.errors import GpuyardError

from gpuyard.cli.common.commands import ARGUMENTS, Command, command, stacked
from gpuyard.cli.common.flags import dry_run_option, format_option
from gpuyard.cli.common.options import option, target_options
from gpuyard.cli.common.output import as_json, back_up, copy_out, echo_json, exit_unless_good, new_client, print_dry_run
from gpuyard.client.client import Client
from gpuyard.core.options import TargetOptions
from gpuyard.core.records import Record
from gpuyard.core.run import Run, Target
from gpuyard.formats.command.build import build_run
from gpuyard.formats.command.options import Options
from gpuyard.formats.command.sbatch import syntax
from gpuyard.log import logger

# The key in a context's `meta` of the flags that were given in sbatch's spelling.
_SBATCH_FLAGS = "gpuyard.sbatch_flags"


class _WithSbatchFlags(Command):
    """Has each of sbatch's flags whose spelling it does not use itself. They are hidden, since the help is long."""

    def get_params(self, ctx: click.Context) -> list[click.Parameter]:
        # A hundred more options take click a while, so they are left out where every flag is our own.
        given = ctx.meta.get(ARGUMENTS)
        flags = (word for word in itertools.takewhile(lambda word: word != "--", given or ()) if word.startswith("-"))
        only_ours = given and all(flag.partition("=")[0] in self._taken for flag in flags)
        return [*super().get_params(ctx), *(() if only_ours else self._sbatch_flags)]

    @cached_property
    def _taken(self) -> set[str]:
        return {"--help", "-h", *(flag for each in self.params for flag in (*each.opts, *each.secondary_opts))}

    @cached_property
    def _sbatch_flags(self) -> list[click.Option]:
        options = []
        for name, letter in syntax.LETTERS.items():
            if flags := [flag for flag in (f"--{name}", f"-{letter}") if flag not in (*self._taken, "-")]:
                # A value that may be left out would swallow the command.
                is_flag = name not in (*syntax.NEED_A_VALUE, "nice")
                names = [*flags, f"sbatch_{name.replace('-', '_')}"]
                options.append(click.Option(names, is_flag=is_flag, hidden=True, expose_value=False, callback=_keep))
        return options


def _keep(ctx: click.Context, param: click.Parameter, given: Any) -> None:
    if given is True or isinstance(given, str):
        name = str(param.name).removeprefix("sbatch_").replace("_", "-")
        ctx.meta.setdefault(_SBATCH_FLAGS, []).append(syntax.option(name, None if given is True else given))


@command(
    cls=_WithSbatchFlags,
    context_settings={"allow_interspersed_args": False},
    example="gpuyard submit --gpus 2 --time 1h --wait -- python train.py",
)
@click.argument("command", metavar="[--] COMMAND...", nargs=-1)
@target_options()
@stacked(*(option(name) for name in Options.__annotations__ if name not in TargetOptions.__annotations__))
@click.option(
    "--wait/--detach",
    default=None,
    help="Show the output until the job ends, and exit with 1 unless it succeeded.  [default: detach]",
)
@click.option("--interactive", is_flag=True, help="Give the job this terminal. COMMAND is a shell unless you give one.")
@dry_run_option
@format_option()
def submit(
    command: tuple[str, ...],
    target: Target,
    wait: bool | None,
    interactive: bool,
    dry_run: bool,
    style: str,
    **options: Unpack[Options],
) -> None:
    """Run COMMAND as a job, and print the run's id.

    The command runs as it is, with no shell: for pipes or variables, use sh -c '...'. Only '$GPUYARD_OUTPUT' is
    replaced, by the folder for its results.

    COMMAND may be a batch script, whose #SBATCH lines count unless a flag says otherwise. sbatch's own flags, such as
    --mem, --gres and -J, work too.
    """
    if not command and not interactive:
        raise click.UsageError("Missing argument 'COMMAND'. Give one, or --interactive for a shell.")
    if interactive and (wait is False or (style == "json" and not dry_run)):
        raise click.UsageError("--interactive gives the job this terminal. Leave out --detach and --format json.")
    flags = click.get_current_context().meta.get(_SBATCH_FLAGS, ())
    run, target = build_run(command, options, target, ask=not dry_run, interactive=interactive, flags=flags)
    client = new_client()
    if dry_run:
        print_dry_run(client.dry_run(run, target), style)
    elif interactive:
        _interact(client, run, target)
    elif wait:
        _wait(client, client.submit(run, target), style)
    else:
        record = client.submit(run, target)
        echo_json(as_json(record, None)) if style == "json" else click.echo(record.id)
        if style != "json" and sys.stderr.isatty():
            logger.info(f"Queued. See: gpuyard status {record.id[-5:]}; gpuyard logs -f {record.id[-5:]}")
        back_up(client, record)


def _interact(client: Client, run: Run, target: Target) -> None:
    if not sys.stdin.isatty():
        raise GpuyardError("--interactive needs a terminal, and standard input is not one. In a script, use --wait.")
    if client.interact(run, target) != 0:
        raise SystemExit(1)


def _wait(client: Client, record: Record, style: str) -> None:
    back_up(client, record)
    try:
        copy_out(client.logs(record, record.run.tasks, follow=True), err=style == "json")
        status = client.wait(record)
    except KeyboardInterrupt:
        logger.info(f"\nThe job goes on. To stop it: gpuyard cancel {record.id}")
        raise SystemExit(1) from None
    echo_json(as_json(record, status)) if style == "json" else logger.info(f"{record.id}: {status}")
    back_up(client, record)
    exit_unless_good(status)
