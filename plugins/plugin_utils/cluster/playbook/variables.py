"""Read the collection's variables, by the argument specifications of its roles."""

import difflib
import functools
import json
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import yaml
from ansible.module_utils.common.arg_spec import ArgumentSpecValidator

from ....module_utils.errors import GpuyardError
from ....module_utils.host.files import digest
from ..settings import HOST_VARIABLES
from ..situation import Inventory, check_groups
from .base import TaskVars

COLLECTION = Path(__file__).parents[4]
Template = Callable[[Any], Any]

_JOB_ROLES = ("nccl", "models", "pipeline", "burn_in")
_FACTS = frozenset({"gpuyard_hardware", *(f"gpuyard_{role}_result" for role in _JOB_ROLES)})


@functools.cache
def specification(role: str = "slurm_cluster") -> dict[str, Any]:
    text = (COLLECTION / f"roles/{role}/meta/argument_specs.yml").read_text(encoding="utf-8")
    options: dict[str, Any] = yaml.load(text, getattr(yaml, "CSafeLoader", yaml.SafeLoader))["argument_specs"]["main"]
    return dict(options["options"])


def validated(given: Mapping[str, Any], role: str = "slurm_cluster") -> dict[str, Any]:
    """Return every variable, as plain data of the right type."""
    plain = json.loads(json.dumps({name: value for name, value in given.items() if value is not None}, default=str))
    if slips := list(_slips(plain, specification(role), "")):
        raise GpuyardError("\n".join(slips))
    result = ArgumentSpecValidator(specification(role)).validate(plain)
    if result.error_messages:
        raise GpuyardError("\n".join(result.error_messages))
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
    return validated({name: template(task_vars[name]) for name in specification() if name in task_vars})


def of_cluster(task_vars: TaskVars, template: Template, controller: str) -> dict[str, Any]:
    """Return the variables as the controller has them, also from a task that runs for another host."""
    here, there = (task_vars["hostvars"][host] for host in (task_vars["inventory_hostname"], controller))
    given = {}
    for name in specification().keys() - HOST_VARIABLES:
        # `hostvars` lacks a play's own variables, so it decides only where the inventory tells the two hosts apart.
        if here.get(name) != there.get(name):
            given[name] = there.get(name)
        elif name in task_vars:
            given[name] = template(task_vars[name])
    return validated(given)


def digests(variables: Mapping[str, Any]) -> dict[str, str]:
    return {name: digest(json.dumps(variables[name], sort_keys=True)) for name in variables.keys() - HOST_VARIABLES}


def misspelt(task_vars: TaskVars) -> Iterator[str]:
    known = {name for role in ("slurm_cluster", *_JOB_ROLES) for name in specification(role)}
    for name in task_vars:
        if name.startswith(("slurm_", "gpuyard_")) and name not in known and name not in _FACTS:
            nearest = difflib.get_close_matches(name, known, 1, 0)[0]
            yield f"gpuyard does not know the variable {name}. The nearest one is {nearest}."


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


@functools.cache
def code_digest() -> str:
    """Of everything that the roles put on a host, so that a new release of gpuyard visits every host again."""
    patterns = ("roles/*/*/*", "plugins/module_utils/**/*.py", "plugins/module_utils/load/ptx/*.ptx")
    sources = [path for pattern in patterns for path in COLLECTION.glob(pattern)]
    return digest(b"\0".join(path.read_bytes() for path in sorted(sources) if path.is_file()))
