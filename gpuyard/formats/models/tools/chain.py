"""Profilers, tracers and samplers around a model, as shell text for its job."""

import re
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from ansible_collections.gpuyard.cluster.plugins.module_utils.common.errors import GpuyardError
from ansible_collections.gpuyard.cluster.plugins.plugin_utils.documents import nearest

from gpuyard.formats.models.context.settings import Script, ToolUse
from gpuyard.formats.models.results.sheet import number
from gpuyard.formats.models.tools.config import Definition, read_definitions
from gpuyard.formats.models.tools.known import TOOLS, Tool
from gpuyard.log import logger

_PROJECT = "/myworkspace"
_HELPER = 'sh "$GPUYARD_FILES/tools.sh"'
_SAMPLERS = 'sh "$GPUYARD_FILES/samplers.sh"'
_SHORTEST_S, _LONGEST_S = 0.01, 3600


@dataclass(frozen=True)
class Tooling:
    """All is POSIX sh for the run directory. A line of `before` exits if it fails, and one of `after` never does."""

    environment: Mapping[str, str] = field(default_factory=dict)
    before: Sequence[str] = ()
    prefix: str = ""
    after: Sequence[str] = ()
    files: Mapping[str, str] = field(default_factory=dict)


def plan_tools(uses: Sequence[ToolUse], tools_config: Path | None, vendor: str) -> Tooling:
    """Chain the tools. The last is the outermost: it starts first, wraps the others and is collected last."""
    defined = read_definitions(tools_config) if tools_config else {}
    _refuse_unusable([use.name for use in uses], defined, vendor.upper())
    environment: dict[str, str] = {}
    # What the context says of any tool wins over every tool's defaults.
    for name in dict.fromkeys(use.name for use in uses):
        environment |= {**TOOLS.get(name, Tool()).environment, **defined.get(name, Definition()).env_vars}
    for use in uses:
        environment |= use.env_vars
    before: list[str] = []
    after: list[str] = []
    prefixes: list[str] = []
    for use in uses:
        definition = defined.get(use.name, Definition())
        if use.cmd is not None:
            definition = replace(definition, cmd=use.cmd)
        part = _plan_one(use.name, definition, environment, vendor.upper())
        before = [*(line for line in part.before if line not in before), *before]
        after += [line for line in part.after if line not in after]
        if part.prefix and part.prefix not in prefixes:
            prefixes.insert(0, part.prefix)
    used = "\n".join([*before, *prefixes, *after])
    files = {
        name: Path(__file__).with_name(name).read_text(encoding="utf-8")
        for name in ("tools.sh", "samplers.sh")
        if f"$GPUYARD_FILES/{name}" in used
    }
    return Tooling(environment, tuple(before), " ".join(prefixes), tuple(after), files)


def _refuse_unusable(names: Sequence[str], defined: Mapping[str, Definition], vendor: str) -> None:
    known = list(dict.fromkeys([*TOOLS, *defined]))
    problems = []
    if unknown := [name for name in dict.fromkeys(names) if name not in known]:
        named = []
        for name in unknown:
            near = nearest(name, known, 0.8)
            named.append(f'"{name}" (did you mean "{near}"?)' if near else f'"{name}"')
        problems.append(
            f"tools: gpuyard has no tool {', '.join(named)}. Choose from {', '.join(known)}, "
            "or define your own in a file given with --tools-config."
        )
    if vendor == "NVIDIA" and (wrong := [name for name in TOOLS if name in names and TOOLS[name].amd_only]):
        problems.append(
            f"tools: {', '.join(wrong)}: only for AMD GPUs, and this run is on NVIDIA. "
            "Remove that, or define a tool for NVIDIA in a file given with --tools-config."
        )
    profilers = [name for name in dict.fromkeys(names) if name in TOOLS and TOOLS[name].profiler.startswith("rocprof")]
    if len(profilers) > 1:
        problems.append(f"tools: {', '.join(profilers)}: one profiler cannot run inside another. Give each a run.")
    if problems:
        raise GpuyardError("\n".join(problems))


def _plan_one(name: str, definition: Definition, environment: Mapping[str, str], vendor: str) -> Tooling:
    tool = TOOLS.get(name, Tool())
    label = shlex.quote(name)
    before = [f"{_script(label, script)} || exit" for script in definition.pre_scripts]
    after = [f"{_script(label, script)} || :" for script in definition.post_scripts]
    before += filter(None, [tool.before])
    after += filter(None, [tool.after])
    prefix = tool.prefix if definition.cmd is None else definition.cmd.strip()
    if definition.cmd is None and tool.profiler:
        before.append(f"{_HELPER} find {tool.profiler} || exit")
        prefix = f"{_HELPER} run {shlex.join([tool.profiler, tool.options, tool.counters])}"
    elif program := _program(name, prefix):
        before.append(f"{_HELPER} need {label} {program} || exit")
    if tool.sampler:
        start, stop = _sampler_lines(name, tool.sampler, environment, vendor)
        before.append(start)
        after.insert(0, stop)
    if tool.profiler or name not in TOOLS:
        after.append(f"{_HELPER} collect {tool.profiler or label} {shlex.quote(_PROJECT)} || :")
    return Tooling(before=before, prefix=prefix, after=after)


def _script(label: str, script: Script) -> str:
    path = script.path if script.path.startswith("/") else f"{_PROJECT}/{script.path}"
    return f"{_HELPER} script {label} {shlex.quote(path)} {script.args.strip()}".rstrip()


def _program(name: str, prefix: str) -> str:
    """Return the program that shell text starts with, if it has to be on PATH. A relative path may appear later."""
    try:
        words = shlex.split(prefix)
    except ValueError as error:
        raise GpuyardError(f'tools: the "cmd" of {name} is not valid shell text ({error}): {prefix}') from error
    if "\n" in prefix or "\0" in prefix:
        raise GpuyardError(f'tools: the "cmd" of {name} has several lines. It goes before the model\'s, so write one.')
    return words[0] if words and re.fullmatch(r"\w[\w.+-]*", words[0], re.ASCII) else ""


def _sampler_lines(tool: str, kind: str, environment: Mapping[str, str], vendor: str) -> tuple[str, str]:
    """Return the lines that start and stop samplers.sh. `kind` is what it records: POWER or VRAM."""
    rate = environment.get(f"{kind}_SAMPLING_RATE", "0.1")
    seconds = float(number(rate) or 0)
    if not _SHORTEST_S <= seconds <= _LONGEST_S:
        raise GpuyardError(
            f'tools: {tool}: {kind}_SAMPLING_RATE is "{rate}". '
            f"Give the seconds between two samples, from {_SHORTEST_S} to {_LONGEST_S}."
        )
    name = environment.get(f"{kind}_OUTPUT_FILE", f"{tool}_output.csv")
    if not re.fullmatch(r"[^/\0.][^/\0]*", name):
        raise GpuyardError(f'tools: {tool}: {kind}_OUTPUT_FILE is "{name}". Give a file\'s name, without a folder.')
    if environment.get(f"{kind}_DUAL_GCD", "false").lower() != "false":
        logger.warning(
            f"tools: {tool}: {kind}_DUAL_GCD has no effect. Each die has a column, empty if it has no sensor."
        )
    words = [vendor or "any", _devices(tool, kind, environment), str(round(seconds * 1000)), name]
    # $$ is the job's own shell, which the sampler does not outlive.
    return f'{_SAMPLERS} start {kind.lower()} {shlex.join(words)} "$$" || exit', f"{_SAMPLERS} stop {kind.lower()} || :"


def _devices(tool: str, kind: str, environment: Mapping[str, str]) -> str:
    given = environment.get(f"{kind}_DEVICE", "all")
    if given.strip().lower() == "all":
        return "all"
    parts = [part.strip() for part in given.split(",")]
    if not all(re.fullmatch("[0-9]{1,4}", part) for part in parts):
        raise GpuyardError(f'tools: {tool}: {kind}_DEVICE is "{given}". Give "all", or numbers such as "0,2".')
    return " ".join(map(str, sorted(set(map(int, parts)))))
