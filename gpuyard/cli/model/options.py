"""What `gpuyard model build` and `gpuyard model run` have in common. The flags and exit codes are madengine's."""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any

import click
from ansible_collections.gpuyard.cluster.plugins.module_utils.common.text import printable

from gpuyard.cli.common.commands import Decorator, Function, errors_as
from gpuyard.cli.common.options import filled_in, target_options
from gpuyard.cli.common.output import echo_json
from gpuyard.core.run import Target
from gpuyard.formats.models.build.options import BuildOptions
from gpuyard.formats.models.context.explain import as_text
from gpuyard.formats.models.context.merge import Context, read_context
from gpuyard.formats.models.model import Machine, Model
from gpuyard.formats.models.run.options import NEEDS, check_backend

FAILED, BUILD_FAILED, RUN_FAILED, BAD_ARGUMENTS = 1, 2, 3, 4

FILE = click.Path(dir_okay=False, path_type=Path)

tags_option = click.option(
    "--tags", "-t", metavar="TAG", multiple=True, help="A model's name, a tag or all. Repeat it, or use commas."
)
model_target_options = target_options(
    NEEDS, default=None, fill=False, help="What runs the jobs.  [default: what the context is for]"
)


class BadArguments(click.ClickException):
    exit_code = BAD_ARGUMENTS


@dataclass(frozen=True)
class Shared:
    tags: tuple[str, ...]
    registry: str | None
    additional_context: str | None
    additional_context_file: Path | None
    clean_docker_cache: bool
    platform: str | None
    manifest_output: Path
    summary_output: Path | None
    live_output: bool
    verbose: bool
    explain: bool

    def context(self, saved: Mapping[str, Any] | None = None) -> Context:
        with errors_as(BadArguments):
            return read_context(self.additional_context, self.additional_context_file, saved=saved)

    def build_options(self, **more: Any) -> BuildOptions:
        with errors_as(BadArguments):
            return BuildOptions(
                registry=self.registry or None,
                clean_cache=self.clean_docker_cache,
                platform=self.platform,
                live_output=self.live_output,
                verbose=self.verbose,
                context_file=self.additional_context_file,
                **more,
            )


def shared_options(*manifest_output_flags: str) -> Decorator:
    """Gives the command `shared`. -m is the manifest to write for `build`, and the one to read for `run`."""

    def decorate(command: Function) -> Function:
        @tags_option
        @click.option("--registry", "-r", metavar="HOST[/PATH]", help="Push the images there.")
        @click.option("--additional-context", "-c", metavar="JSON", help="A context. It overrides the file's keys.")
        @click.option("--additional-context-file", "-f", type=FILE, help="A context.")
        @click.option("--clean-docker-cache", is_flag=True, help="Build without Docker's cache.")
        @click.option("--platform", metavar="linux/ARCH", help="What to build for.  [default: the target's CPU]")
        @click.option(
            "--manifest-output",
            *manifest_output_flags,
            type=FILE,
            default="build_manifest.json",
            show_default=True,
            help="The manifest to write.",
        )
        @click.option("--summary-output", "-s", type=FILE, help="Write a summary as JSON.")
        @click.option("--live-output", "-l", is_flag=True, help="Show the output as it comes.")
        @click.option("--verbose", "-v", is_flag=True, help="Show each command.")
        @click.option("--explain", is_flag=True, help="Show each setting and where it came from, and stop.")
        @functools.wraps(command)
        def with_shared(*args: Any, **rest: Any) -> Any:
            shared = Shared(**{field.name: rest.pop(field.name) for field in fields(Shared)})
            return command(*args, shared=shared, **rest)

        return with_shared

    return decorate


def target_for(context: Context, target: Target) -> Target:
    """Complete the flags' target. Unless --backend is given, the context names the backend."""
    source = click.get_current_context().get_parameter_source("backend")
    asked = target.backend if source == click.core.ParameterSource.COMMANDLINE else context.target
    with errors_as(BadArguments):
        check_backend(asked, context.target)
    return filled_in(replace(target, backend=asked))


def echo_explanation(context: Context, models: Sequence[Model], machine: Machine, style: str) -> None:
    with errors_as(BadArguments):
        explained = {model.name: context.explain(model, machine) for model in models}
    if style == "json":
        columns = ("key", "value", "origin")
        echo_json({name: [dict(zip(columns, row, strict=True)) for row in rows] for name, rows in explained.items()})
        return
    for number, (name, rows) in enumerate(explained.items()):
        click.echo(("\n" if number else "") + f"# {printable(name)}\n{as_text(rows)}")
