"""sbatch's own spellings as flags of `gpuyard submit`."""

import itertools
from functools import cached_property
from typing import Any

import click

from gpuyard.cli.common.commands import ARGUMENTS, Command
from gpuyard.formats.command.sbatch import syntax

_GIVEN = "gpuyard.sbatch_flags"


class WithSbatchFlags(Command):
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


def flags_given() -> list[syntax.Option]:
    return list(click.get_current_context().meta.get(_GIVEN, ()))


def _keep(ctx: click.Context, param: click.Parameter, given: Any) -> None:
    if given is True or isinstance(given, str):
        name = str(param.name).removeprefix("sbatch_").replace("_", "-")
        ctx.meta.setdefault(_GIVEN, []).append(syntax.option(name, None if given is True else given))
