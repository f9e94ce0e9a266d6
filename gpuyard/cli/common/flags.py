"""Flags and arguments that say nothing of a job, and so cost a command no import."""

import contextlib
import itertools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import click
from ansible_collections.gpuyard.cluster.plugins.module_utils.common.errors import GpuyardError

from gpuyard.cli.common.commands import Decorator, errors_as, flag

if TYPE_CHECKING:
    from click.shell_completion import CompletionItem

# Completion offers no more runs than fit a screen, and reads no more records than a key press can wait for.
_OFFERED, _READ = 30, 300


def format_option(*more: str, help: str = "json puts nothing else on standard output.") -> Decorator:
    """Give the command `style`: table, json or one of `more`. text is another name for table."""
    styles = ["table", "json", *more]
    return flag(
        "--format",
        "style",
        type=click.Choice([*styles, "text"], case_sensitive=False),
        metavar=f"[{'|'.join(styles)}]",
        default="table",
        callback=lambda ctx, param, style: "table" if style == "text" else style,
        help=help,
    )


dry_run_option = flag("--dry-run", is_flag=True, help="Print what would be submitted.")


def read_with(
    parse: Callable[[str], Any], keep_text: bool = False
) -> Callable[[click.Context, click.Parameter, Any], Any]:
    """Return an option's callback that turns `parse`'s complaint into a usage error."""

    def callback(ctx: click.Context, param: click.Parameter, given: str | tuple[str, ...] | None) -> Any:
        with errors_as(click.BadParameter):
            parsed = tuple(map(parse, given)) if isinstance(given, tuple) else None if given is None else parse(given)
        return given if keep_text else parsed

    return callback


def complete_runs(kind: str | None = None) -> Callable[[click.Context, click.Parameter, str], list["CompletionItem"]]:
    """Return the shell completion of the newest runs, or those of one kind. It reads only this machine's records."""

    def complete(ctx: click.Context, param: click.Parameter, typed: str) -> list["CompletionItem"]:
        from ansible_collections.gpuyard.cluster.plugins.module_utils.common.text import printable
        from click.shell_completion import CompletionItem

        from gpuyard.core.records import Records, default_home

        records, found = Records(default_home()), []
        # `submit` names a run by the last five characters of its id.
        words = ((each, each if each.startswith(typed) else each[-5:]) for each in records.ids())
        for run_id, word in itertools.islice((pair for pair in words if pair[1].startswith(typed)), _READ):
            with contextlib.suppress(GpuyardError):
                if kind in (None, (run := records.load(run_id).run).kind):
                    found.append(CompletionItem(word, help=printable(run.name)))
            if len(found) == _OFFERED:
                break
        return found

    return complete


def run_argument(kind: str | None = None) -> Decorator:
    return click.argument("run_id", metavar="[RUN]", required=False, shell_complete=complete_runs(kind))
