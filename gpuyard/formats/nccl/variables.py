"""The role's variables as requests. Pure, but for reading the baseline."""

from collections.abc import Callable, Mapping
from dataclasses import fields, replace
from typing import Any, TypeVar

from ansible_collections.gpuyard.cluster.plugins.module_utils.common.errors import GpuyardError
from ansible_collections.gpuyard.cluster.plugins.module_utils.slurm import hostlist

from gpuyard.core import units
from gpuyard.core.options import placement_from
from gpuyard.core.run import Mount
from gpuyard.formats.nccl.log.reader import parse_baseline
from gpuyard.formats.nccl.request import BuildRequest, Request, Setting, words
from gpuyard.formats.nccl.verdict import Expectation

PREFIX = "gpuyard_nccl_"

_Kind = TypeVar("_Kind", bound=Setting)
_MEASURES = {
    "time": ("time_limit_s", units.seconds),
    "queue_time": ("queue_time_s", units.seconds),
    "duration": ("duration_s", units.seconds),
    "memory": ("memory_mib", units.mebibytes),
}


def check_yaml(given: Mapping[str, Any], prefix: str = PREFIX) -> None:
    """Refuse text that YAML has made something else of: 43200 of 12:00:00, 7 of 007, False of `no`."""
    changed = {
        prefix + name: value
        for name in ("time", "queue_time", "duration", "tag")
        if isinstance(value := given.get(prefix + name), int)
    }
    if isinstance(env := given.get(f"{prefix}env"), Mapping):
        changed |= {
            f"{prefix}env.{name}": value
            for name, value in env.items()
            if isinstance(value, bool) or not isinstance(value, str | int)
        }
    if changed:
        lines = (f"{name}: YAML read this as {value}, but it is text. Quote it." for name, value in changed.items())
        raise GpuyardError("\n".join(lines))


def read_request(variables: Mapping[str, Any]) -> Request:
    request = filled(Request, variables)
    if variables.get(f"{PREFIX}source") is None:
        if stray := [PREFIX + name for name in ("tag", "make_option") if variables.get(PREFIX + name)]:
            raise GpuyardError(f"{stray[0]} has no effect without {PREFIX}source.")
        return request
    if request.binary or request.program == "torch" or request.gpus_per_node == 0:
        raise GpuyardError(f"{PREFIX}source would be built and not used: drop it, or what chooses another program.")
    return replace(request, program="nccl-tests")


def read_build(variables: Mapping[str, Any]) -> BuildRequest:
    # The number of GPUs is the test's. A compiler needs none, unless the site's rules do, and then one will serve.
    gpus = variables.get(f"{PREFIX}gpus_per_node")
    return filled(BuildRequest, {**variables, f"{PREFIX}gpus_per_node": gpus and 1})


def read_expectation(variables: Mapping[str, Any]) -> Expectation:
    floor, platform, compare, tolerance = (
        variables.get(PREFIX + name) for name in ("min_busbw", "platform", "compare", "tolerance")
    )
    if tolerance is not None and not (compare or variables.get(f"{PREFIX}find_bad_node")):
        raise GpuyardError(f"{PREFIX}tolerance has no effect without {PREFIX}compare or {PREFIX}find_bad_node.")
    baseline = []
    if compare:
        try:
            with open(compare, "rb") as file:
                baseline = parse_baseline(iter(lambda: file.read(1 << 16), b""), compare)
        except OSError as error:
            raise GpuyardError(f"{PREFIX}compare: {compare}: {error.strerror} on the Ansible machine.") from None
    return Expectation(
        floor,
        platform and platform.strip().lower(),
        baseline=baseline,
        tolerance=Expectation.tolerance if tolerance is None else tolerance,
    )


def filled(kind: type[_Kind], variables: Mapping[str, Any], prefix: str = PREFIX, **more: Any) -> _Kind:
    """Read and check the variables that are named after `kind`'s fields. `more` has the values of other fields."""
    given = {name.removeprefix(prefix): value for name, value in variables.items() if value is not None}

    def read(name: str, parse: Callable[[Any], Any]) -> Any:
        try:
            return parse(given[name]) if name in given else None
        except GpuyardError as error:
            raise GpuyardError(f"{prefix}{name}: {error}") from None

    values: dict[str, Any] = {name: tuple(value) if isinstance(value, list) else value for name, value in given.items()}
    values |= {field: read(name, parse) for name, (field, parse) in _MEASURES.items() if name in given}
    for name in {"collective", "program", "fabric", "op", "datatype", "runtime"} & given.keys():
        values[name] = given[name].strip().lower()
    hosts = {name: read(name, hostlist.expand) for name in ("nodelist", "exclude")}
    values |= {
        "env": {name: str(value) for name, value in given.get("env", {}).items()},
        "mount": tuple(
            Mount(each["source"], each.get("target") or each["source"], bool(each.get("read_only")))
            for each in given.get("mount", ())
        ),
        "test_option": words(given.get("test_option", ()), f"{prefix}test_option"),
        "placement": placement_from({**given, **hosts, "constraints": given.get("constraint")}),
        "spell": prefix.__add__,
        **more,
    }
    request = kind(**{field.name: values[field.name] for field in fields(kind) if field.name in values})
    request.validate()
    return request
