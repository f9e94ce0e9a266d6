"""sbatch's own spellings as flags of `gpuyard submit`."""

from typing import Any

import click

from gpuyard.formats.command.sbatch import syntax

_GIVEN = "gpuyard.sbatch_flags"


def with_sbatch_flags(command: click.Command) -> click.Command:
    """Add each one whose spelling the command does not use itself. The help is long enough without them."""
    taken = {"--help", "-h", *(flag for each in command.params for flag in (*each.opts, *each.secondary_opts))}
    for name, letter in syntax.LETTERS.items():
        if flags := [flag for flag in (f"--{name}", f"-{letter}") if flag not in (*taken, "-")]:
            # A value that may be left out would swallow the command.
            is_flag = name not in (*syntax.NEED_A_VALUE, "nice")
            names = [*flags, f"sbatch_{name.replace('-', '_')}"]
            command.params.append(click.Option(names, is_flag=is_flag, hidden=True, expose_value=False, callback=_keep))
    return command


def flags_given() -> list[syntax.Option]:
    return list(click.get_current_context().meta.get(_GIVEN, ()))


def _keep(ctx: click.Context, param: click.Parameter, given: Any) -> None:
    if given is True or isinstance(given, str):
        name = str(param.name).removeprefix("sbatch_").replace("_", "-")
        ctx.meta.setdefault(_GIVEN, []).append(syntax.option(name, None if given is True else given))
