"""Read the collection's variables, by the argument specifications of its roles."""

import difflib
import functools
import json
import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import yaml
from ansible.errors import AnsibleUndefinedVariable
from ansible.module_utils.common.arg_spec import ArgumentSpecValidator

from ....module_utils.cluster.host.files import digest
from ....module_utils.common.errors import GpuyardError, raise_if_any
from ...application import COLLECTION
from ..settings import HOST_VARIABLES
from ..situation import Inventory, check_groups
from .base import TaskVars

Template = Callable[[Any], Any]

_PREFIXES = ("gpuyard", "slurm")
_JOB_ROLES = ("nccl", "models", "pipeline", "burn_in")
_FACTS = frozenset({"gpuyard_hardware", *(f"gpuyard_{role}_result" for role in _JOB_ROLES)})


def specification(role: str = "slurm_cluster") -> dict[str, Any]:
    return _read_specification(role)


# Apart, since the cache would tell a call with the default argument from one that names it.
@functools.cache
def _read_specification(role: str) -> dict[str, Any]:
    text = (COLLECTION / f"roles/{role}/meta/argument_specs.yml").read_text(encoding="utf-8")
    options: dict[str, Any] = yaml.load(text, getattr(yaml, "CSafeLoader", yaml.SafeLoader))["argument_specs"]["main"]
    return dict(options["options"])


@functools.cache
def known_names() -> frozenset[str]:
    return frozenset(name for role in ("slurm_cluster", *_JOB_ROLES) for name in specification(role))


def validated(given: Mapping[str, Any], role: str = "slurm_cluster") -> dict[str, Any]:
    """Return every variable, as plain data of the right type."""
    plain = json.loads(json.dumps({name: value for name, value in given.items() if value is not None}, default=str))
    raise_if_any(list(_slips(plain, specification(role), "")))
    result = ArgumentSpecValidator(specification(role)).validate(plain)
    raise_if_any(result.error_messages)
    return dict(result.validated_parameters)


def _slips(given: Any, options: Mapping[str, Any], where: str) -> Iterator[str]:
    """Misspelt keys, and text that YAML has changed: Ansible would make "False" of `no`, and "1.1" of 1.10."""
    for name, value in given.items() if isinstance(given, dict) and options else ():
        option = options.get(name)
        if option is None:
            yield f"{where}{name}: no such key. The nearest one is {difflib.get_close_matches(name, options, 1, 0)[0]}."
            continue
        for item in value if isinstance(value, list) else [value]:
            if "str" in (option["type"], option.get("elements")) and isinstance(item, bool | float):
                yield f"{where}{name}: YAML read this as {json.dumps(item)}, but it is text. Quote it."
            if "options" in option and isinstance(item, int | float):
                yield f"{where}{name}: found {json.dumps(item)}. Give keys and values: {', '.join(option['options'])}."
            yield from _slips(item, option.get("options", {}), f"{where}{name}.")


def of_host(task_vars: TaskVars, template: Template) -> dict[str, Any]:
    return validated({name: value_of(name, task_vars, template) for name in specification() if name in task_vars})


def value_of(name: str, task_vars: TaskVars, template: Template) -> Any:
    try:
        # Ansible fills in the items of a list or mapping only as they are read.
        return json.loads(json.dumps(template(task_vars.get(name)), default=str))
    except AnsibleUndefinedVariable as error:
        what = error.message.rpartition(": ")[2]
        raise GpuyardError(f"{name}: {what}. If that is a secret, the inventory lacks its vault file.") from None


def of_cluster(task_vars: TaskVars, template: Template, controller: str) -> dict[str, Any]:
    """Return the variables as the controller has them, also from a task that runs for another host."""
    here, there = (task_vars["hostvars"][host] for host in (task_vars["inventory_hostname"], controller))
    given = {}
    for name in specification().keys() - HOST_VARIABLES:
        # `hostvars` lacks a play's own variables, so it decides only where the inventory tells the two hosts apart.
        if here.get(name) != there.get(name):
            given[name] = there.get(name)
        elif name in task_vars:
            given[name] = value_of(name, task_vars, template)
    return validated(given)


def digests(variables: Mapping[str, Any]) -> dict[str, str]:
    return {name: digest(json.dumps(variables[name], sort_keys=True)) for name in variables.keys() - HOST_VARIABLES}


def misspelt(task_vars: TaskVars) -> list[str]:
    """Refuse a near miss of one of our variables. Return a warning for any other that only has our prefix."""
    known = known_names()
    errors, warnings = [], []
    for name in task_vars:
        if name in known or name in _FACTS or name.startswith("_"):
            continue
        if not any(_is_near(name.lower()[: len(each)], each) for each in _PREFIXES):
            continue
        meant = min(known, key=lambda each: (_slips_between(name.lower(), each), each))
        meant = next((each for each in sorted(known) if _words(each) == _words(name)), meant)
        if _slips_between(name.lower(), meant) <= 2 or _words(meant) == _words(name):
            errors.append(f"{name} is not a variable of gpuyard, but is close to {meant}. Correct it, or rename it.")
        elif name.startswith(tuple(f"{each}_" for each in _PREFIXES)):
            nearest = difflib.get_close_matches(name, known, 1, 0)[0]
            warnings.append(f"gpuyard does not know the variable {name}. The nearest one is {nearest}.")
    raise_if_any(errors)
    return warnings


@functools.cache
def _is_near(start: str, prefix: str) -> bool:
    return _slips_between(start, prefix) <= 1


def _slips_between(typed: str, meant: str) -> int:
    """Return how many letters are wrong, missing or too many. Two that are swapped count as one."""
    if abs(len(typed) - len(meant)) > 2:
        return len(meant)
    same = sum(block.size for block in difflib.SequenceMatcher(None, typed, meant).get_matching_blocks())
    return max(len(typed), len(meant)) - same


def _words(name: str) -> list[str]:
    """The same under the other prefix, or in another order."""
    return sorted(re.split("[_-]", name.lower())[1:])


def read_inventory(task_vars: TaskVars) -> dict[str, Any]:
    """One pass over all hosts, for the variables that others need to know of each."""
    check_groups(task_vars["groups"])
    found: dict[str, dict[str, str]] = {"slurm_host_address": {}, "slurm_compute_node_name": {}}
    if task_vars.get("gpuyard_host_names"):
        found["ansible_host"] = {}
    for host in Inventory(task_vars["groups"]).hosts:
        own = task_vars["hostvars"][host]
        for name, values in found.items():
            if own.get(name) not in (None, "", host):
                values[str(host)] = str(own[name])
    ssh = {"ssh_addresses": found["ansible_host"]} if "ansible_host" in found else {}
    return {"addresses": found["slurm_host_address"], "node_names": found["slurm_compute_node_name"], **ssh}


def inventory_of(task_vars: TaskVars, recorded: str) -> Inventory:
    return Inventory(task_vars["groups"], **json.loads(recorded), limited=bool(task_vars.get("ansible_limit")))
