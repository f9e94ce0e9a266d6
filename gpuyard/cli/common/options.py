"""The flags that several commands have. Those of a job and its target are made from their declarations."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import click
from ansible_collections.gpuyard.cluster.plugins.module_utils.common.errors import GpuyardError

from gpuyard import config
from gpuyard.cli.common.commands import Decorator, Function, flag, stacked
from gpuyard.cli.common.flags import read_with
from gpuyard.cli.common.output import PURPOSE
from gpuyard.client import targets
from gpuyard.client.backends import BACKENDS, DEFAULT_BACKEND, Needs, backends_for, require
from gpuyard.core.capabilities import OPTIONS
from gpuyard.core.options import TargetOptions, declared, first_type, placement_from, target_from
from gpuyard.core.run import Target
from gpuyard.formats.command.options import HEADINGS, Options
from gpuyard.log import captured_warnings

_NOTHING = Needs("a command")
_DECLARED = declared(Options)
_HEADING_OF = {name: title for title, options in HEADINGS.items() for name in options.__annotations__}
# Fields that backends declare under another's name.
_GOES_WITH = {"checkpoint": "checkpoint", "parallel": "launcher", "resources.gpu_resource": "pod.patch"}


def option(name: str, into: str | None = None, **changes: Any) -> Decorator:
    """Return the flag of a declared option. With `into`, the command gets the parsed value, under that name.

    Otherwise it gets the text, but a mistake in that is wrong usage. `changes` are arguments of click's Option.
    """
    declaration, kind = _DECLARED[name], first_type(Options, name)
    settings: dict[str, Any] = {"help": declaration.help, "heading": _HEADING_OF[name], "takes": _takes(name)}
    if kind is bool:
        settings["is_flag"] = True
    elif declaration.choices:
        settings["type"] = click.Choice(list(declaration.choices), case_sensitive=False)
    else:
        settings |= {"metavar": declaration.metavar, "multiple": kind in (Sequence, Mapping)}
        if declaration.limits:
            settings["type"] = click.IntRange(*declaration.limits)
        if declaration.parse:
            settings["callback"] = read_with(declaration.parse, keep_text=not into and kind is not Mapping)
    if name == "ssh_key":
        settings["type"] = click.Path(exists=True, dir_okay=False, resolve_path=True)
    if declaration.variable:
        settings |= {"envvar": declaration.variable, "show_envvar": True}
    flags = changes.pop("flags", declaration.flags) or f"--{name.replace('_', '-')}"
    return flag(*flags.split(), into or name, **settings | changes)


def _takes(name: str) -> Callable[[str], bool] | None:
    """Return a test of whether a backend honours an option, or None if all do."""
    field = _DECLARED[name].field
    part, _, rest = field.partition(".")
    field = _GOES_WITH.get(field) or _GOES_WITH.get(part, field)
    if part == "target" and rest not in ("backend", "folder"):
        return lambda backend: backend in BACKENDS and rest in BACKENDS[backend].target_fields
    return (lambda backend: backend in BACKENDS and BACKENDS[backend].has(field)) if field in OPTIONS else None


def options_for(backends: Sequence[str], *names: str) -> Decorator:
    """Return the flags of those of the options that one of the backends takes."""
    taken = (name for name in names if not (takes := _takes(name)) or any(map(takes, backends)))
    return stacked(*map(option, taken))


class _BackendChoice(click.Choice):  # type: ignore[type-arg]
    """Says why a backend is not among the choices."""

    def __init__(self, needs: Needs, backends: Sequence[str]) -> None:
        super().__init__(backends, case_sensitive=False)
        self._needs = needs

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        if value.lower() in BACKENDS:
            try:
                require(self._needs, value.lower())
            except GpuyardError as error:
                self.fail(str(error), param, ctx)
        return super().convert(value, param, ctx)


def backend_option(needs: Needs, backends: Sequence[str], default: str | None, **changes: Any) -> Decorator:
    shown = default or "the config's cluster, else this machine"
    changes.setdefault("help", f"{_DECLARED['backend'].help}  [default: {shown}]")
    return option("backend", type=_BackendChoice(needs, backends), metavar=None, default=default, **changes)


def target_options(
    needs: Needs = _NOTHING, default: str | None = DEFAULT_BACKEND, fill: bool = True, **changes: Any
) -> Decorator:
    """Give the command `target`. Without a `default` backend the config chooses, and with `fill` it fills the gaps."""
    backends = backends_for(needs)
    names = [name for name in TargetOptions.__annotations__ if name != "backend"]

    def decorate(command: Function) -> Function:
        @backend_option(needs, backends, default, **changes)
        @options_for(backends, *names)
        @functools.wraps(command)
        def with_target(*args: Any, backend: str | None, **rest: Any) -> Any:
            given = {name: rest.pop(name, None) for name in names}
            if fill and not backend:
                # A broken file raises, since it must not send a run to another backend.
                with captured_warnings():
                    backend = targets.default_backend(config.load(), given["host"])
            target = target_from({**given, "backend": backend})
            return command(*args, target=filled_in(target) if fill else target, **rest)

        return with_target

    return decorate


def filled_in(target: Target) -> Target:
    # The Client that submits says what is wrong with the file.
    return targets.filled_in(target, config.load_quietly())


def placement_options(command: Function) -> Function:
    """Give the command `placement`, for a batch scheduler."""
    names = ("partition", "account", "qos", "constraints", "nodelist", "exclude")

    @stacked(*map(option, names))
    @functools.wraps(command)
    def with_placement(*args: Any, **rest: Any) -> Any:
        placement = placement_from({name: rest.pop(name) for name in names})
        return command(*args, placement=placement, **rest)

    return with_placement


def _keep_purpose(ctx: click.Context, param: click.Parameter, purpose: str | None) -> None:
    if purpose:
        ctx.meta[PURPOSE] = purpose


purpose_option = option("purpose", expose_value=False, callback=_keep_purpose)
