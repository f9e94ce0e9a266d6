"""Every feature, in the order in which their roles run."""

import functools
import importlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from types import ModuleType
from typing import Any

from ....module_utils.common.errors import GpuyardError, raise_if_any
from ...application import COLLECTION
from ..values import Values, overlay, values_of
from .feature import Groups, Place, SlurmNeeds, Variables

FEATURES = (
    "host_names",
    "clock",
    "shared_home",
    "users",
    "job_limits",
    "job_hooks",
    "ssh_guard",
    "fabric",
    "gpu_driver",
    "fair_use",
    "alerts",
    "metrics",
    "login_tools",
)

_ROLES = COLLECTION / "roles"


@functools.cache
def modules() -> dict[str, ModuleType]:
    return {name: importlib.import_module(f"{__package__}.{name}") for name in FEATURES}


def for_host(variables: Variables, place: Place) -> dict[str, Any]:
    """Return the data of each feature that is on."""
    return dict(_call_each("for_host", variables, place))


def for_slurm(variables: Variables, groups: Groups) -> list[SlurmNeeds]:
    return [needs for _, needs in _call_each("for_slurm", variables, groups)]


def to_undo(had: Iterable[str], on: Mapping[str, Any]) -> list[str]:
    gone = set(had) - on.keys()
    return [name for name in reversed(FEATURES) if name in gone and (_ROLES / name / "tasks" / "off.yml").exists()]


def with_needs(ours: Mapping[str, str], needs: Sequence[SlurmNeeds], admins: Values) -> Values:
    """Return slurm.conf's keys."""
    merged = overlay(ours, *(each.defaults for each in needs), admins, *(each.fixed for each in needs))
    for key, flags in (item for each in needs for item in each.flags.items()):
        have = [flag for value in values_of(merged, key) for flag in value.split(",") if flag]
        new = [flag for flag in flags if flag.lower() not in map(str.lower, have)]
        merged = overlay({}, merged, {key: [",".join([*have, *new])]} if new else {})
    return merged


def _call_each(hook: str, *arguments: object) -> Iterator[tuple[str, Any]]:
    """Yield what the function `hook` of each feature returns. The errors of all features are raised together."""
    errors = []
    for name, module in modules().items():
        ask: Callable[..., Any] | None = getattr(module, hook, None)
        try:
            if ask and (answer := ask(*arguments)) is not None:
                yield name, answer
        except GpuyardError as error:
            errors.append(str(error))
    raise_if_any(dict.fromkeys(errors))
