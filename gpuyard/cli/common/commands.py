"""The classes of every command and group: their help, --debug, and the import of a command only when it is used."""

import contextlib
import errno
import importlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import click
from ansible_collections.gpuyard.cluster.plugins.module_utils.common.errors import GpuyardError

if TYPE_CHECKING:
    from click.shell_completion import CompletionItem

Function = Callable[..., Any]
Decorator = Callable[[Function], Function]

# Keys of a context's `meta`: whether --debug was given, and the words after the command's name.
_DEBUG, ARGUMENTS = "gpuyard.debug", "gpuyard.arguments"


class Flag(click.Option):
    """An option with a heading in the help. `takes` says whether a backend, given by name, has a use for it."""

    def __init__(self, *args: Any, heading: str = "Options", takes: Callable[[str], bool] | None = None, **more: Any):
        super().__init__(*args, **more)
        self.heading, self.takes = heading, takes


flag = partial(click.option, cls=Flag)


def stacked(*decorators: Decorator) -> Decorator:
    """Return one decorator that does what these would, written one above the other."""

    def decorate(function: Function) -> Function:
        for each in reversed(decorators):
            function = each(function)
        return function

    return decorate


def heading(title: str) -> Decorator:
    """Put the options below this decorator under `title` in the help, except those that have a heading already."""

    def decorate(function: Function) -> Function:
        for parameter in vars(function)["__click_params__"]:
            vars(parameter).setdefault("heading", title)
        return function

    return decorate


@contextlib.contextmanager
def errors_as(kind: type[click.ClickException]) -> Iterator[None]:
    """Raise a GpuyardError as one of click's errors, which decides the exit status."""
    try:
        yield
    except GpuyardError as error:
        raise kind(str(error)) from None


class _Base(click.Command):
    def __init__(self, *args: Any, example: str, **more: Any) -> None:
        super().__init__(*args, **more)
        self.example = example
        self.context_settings.update(help_option_names=["-h", "--help"], max_content_width=120)
        if not any("--debug" in each.opts for each in self.params):
            self.params.append(Flag(["--debug"], **DEBUG_FLAG))
        hidden = not any(getattr(each, "takes", None) for each in self.params)
        settings: dict[str, Any] = {"is_flag": True, "is_eager": True, "expose_value": False, "hidden": hidden}
        self.params.append(Flag(["--help-all"], callback=_help_all, help="Show every option.", **settings))

    def format_usage(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        formatter.write_usage(ctx.command_path, " ".join(filter(None, self.collect_usage_pieces(ctx))))

    def format_help(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        formatter.write(f"Example: {self.example}\n\n")
        super().format_help(ctx, formatter)


def _debug(ctx: click.Context, param: click.Parameter, given: bool) -> None:
    if given:
        ctx.meta[_DEBUG] = True


DEBUG_FLAG: dict[str, Any] = {
    "is_flag": True,
    "expose_value": False,
    "callback": _debug,
    "help": "Show what is run, and the traceback of an error.",
}


class Command(_Base):
    """Shows what is logged on standard error. Its help leaves out the options that only other backends take."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        ctx.meta[ARGUMENTS] = tuple(args)
        return super().parse_args(ctx, args)

    def invoke(self, ctx: click.Context) -> Any:
        # Imported here, so that --help and --version do not wait for logging to load.
        from gpuyard import log

        with log.handled_by(log.Handler(_show), debug=_DEBUG in ctx.meta):
            try:
                return super().invoke(ctx)
            except (GpuyardError, OSError, click.ClickException):
                log.debug_traceback()
                raise

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        # --help is acted on before --backend is, so the arguments are parsed again.
        given = self.make_parser(ctx).parse_args(list(ctx.meta.get(ARGUMENTS, ())))[0]
        backends = self._backends_at_hand(given.get("backend"))
        sections: dict[str, list[tuple[str, str]]] = {"Options": []}
        left_out = 0
        for parameter in self.get_params(ctx):
            if isinstance(parameter, click.Argument) or not (row := parameter.get_help_record(ctx)):
                continue
            takes = getattr(parameter, "takes", None)
            if takes and given.get("help_all") is not True and not any(map(takes, backends)):
                left_out += 1
            else:
                sections.setdefault(getattr(parameter, "heading", "Options"), []).append(row)
        for title, rows in sections.items():
            with formatter.section(title):
                formatter.write_dl(rows)
        if left_out:
            formatter.write_paragraph()
            formatter.write(f"Other backends have {left_out} more options: see --backend NAME --help, or --help-all.")

    def _backends_at_hand(self, given: object) -> list[str]:
        """The backend that is given. Else the command's default, and the one that `submit` takes."""
        from gpuyard.client.backends import DEFAULT_BACKEND

        if isinstance(given, str):
            return [given.lower()]
        defaults = (each.default for each in self.params if each.name == "backend")
        return [DEFAULT_BACKEND, *(name for name in defaults if isinstance(name, str))]


def _help_all(ctx: click.Context, param: click.Parameter, given: bool) -> None:
    if given and not ctx.resilient_parsing:
        click.echo(ctx.get_help())
        ctx.exit()


def _show(text: str) -> None:
    from ansible_collections.gpuyard.cluster.plugins.module_utils.common.text import printable

    click.echo("\n".join(map(printable, text.split("\n"))), err=True)


def command(
    name: str | None = None, *, example: str, cls: type[Command] = Command, **more: Any
) -> Callable[[Function], Command]:
    return click.command(name, cls, example=example, **more)


class Group(_Base, click.Group):
    """`sections` has a heading's commands, each as its name, its module and its line in the help.

    A command is the function of its name in that module, which is imported only when the command is used.
    """

    def __init__(self, *args: Any, sections: Mapping[str, Sequence[tuple[str, str, str]]], **more: Any) -> None:
        super().__init__(*args, **more)
        self._sections = sections
        self._entries = {name: (module, line) for rows in sections.values() for name, module, line in rows}

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self._entries)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in self._entries:
            return None
        module = importlib.import_module(f"gpuyard.cli.{self._entries[cmd_name][0]}")
        return next(each for each in vars(module).values() if isinstance(each, _Base) and each.name == cmd_name)

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        # click's own suggestions know only the commands that have been imported.
        if args[0] not in self._entries and not ctx.resilient_parsing:
            import difflib

            for nearest in difflib.get_close_matches(args[0], self._entries, 1):
                ctx.fail(f"No such command {args[0]!r}. Did you mean {nearest!r}?")
        return super().resolve_command(ctx, args)

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        width = max(map(len, self._entries))
        for title, rows in self._sections.items():
            with formatter.section(title):
                formatter.write_dl([(name.ljust(width), line) for name, _, line in rows])
        click.Command.format_options(self, ctx, formatter)

    def shell_complete(self, ctx: click.Context, incomplete: str) -> list["CompletionItem"]:
        from click.shell_completion import CompletionItem

        names = (name for name in self._entries if name.startswith(incomplete))
        items = [CompletionItem(name, help=self._entries[name][1]) for name in names]
        return items + click.Command.shell_complete(self, ctx, incomplete)

    def invoke(self, ctx: click.Context) -> Any:
        try:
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
