"""Fair use's share of a run: whether to read the database, and the plan for it."""

import json
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from ....module_utils.cluster.fair_use.accounting import Accounting, accounting_from_json
from ....module_utils.cluster.fair_use.changes import (
    Changes,
    after,
    changes_of,
    format_changes,
    is_settled,
    removals_of,
    stranded,
)
from ..features.fair_use import check_users, declared, storage_keys
from . import variables
from .base import TaskVars


def is_on(task_vars: TaskVars, controller: str) -> bool:
    return any(each.get("slurm_fair_use") is not None for each in (task_vars, task_vars["hostvars"][controller]))


def preview(
    task_vars: TaskVars, template: variables.Template, controller: str, conf_changes: Iterable[str] = ()
) -> tuple[list[str], dict[str, Any]]:
    """Return the steps in words, and what the plan's result gains: "removals", "warnings", and the work if any."""
    result: dict[str, Any] = {"removals": [], "warnings": []}
    if "accounting" not in task_vars["_gpuyard_control"]:
        return [], result
    given = variables.of_cluster(task_vars, template, controller)
    if given["slurm_fair_use"] is None:
        return [], result
    wanted = declared(given, _testers(task_vars, template, given["gpuyard_verify_user"]))
    accounting = accounting_from_json(task_vars["_gpuyard_control"]["accounting"])
    warnings = check_users(given, accounting)
    changes = changes_of(wanted, accounting)
    result = {"removals": removals_of(wanted, accounting), "warnings": [*warnings, *_in_doubt(accounting, changes)]}
    steps = (
        [] if is_settled(changes, accounting) else format_changes(changes.each) or ["Note what the inventory has set."]
    )
    if given["slurm_fair_use"]["default_time"] and any("DefaultTime" in change for change in conf_changes):
        wanted = replace(wanted, new_default_time=True)
        steps.append("Have queued jobs keep the time limit that they have now.")
    if not steps:
        return [], result
    if accounting.records is None:
        steps.insert(0, f"Read the database later ({accounting.obstacle}). If it is empty:")
    inventory = variables.inventory_of(task_vars, task_vars["_gpuyard_control"]["inventory"])
    wanted = replace(wanted, storage=storage_keys(given, inventory.address_of(inventory.database or controller)))
    return steps, {**result, "needed": True, "accounts": json.dumps(vars(wanted))}


def _in_doubt(accounting: Accounting, changes: Changes) -> list[str]:
    """Jobs that the inventory does not provide for, where the database that might cannot be read yet."""
    if accounting.records is not None or accounting.enforced:
        return []
    start = "slurm_fair_use: unless the database provides for it, the run stops before slurm.conf changes, for"
    return [f"{start} {harm}" for harm in stranded(accounting, after({}, changes.each))]


def _testers(task_vars: TaskVars, template: variables.Template, default: str) -> set[str]:
    """Return the users who run the proof's jobs, also on hosts outside a --limit."""
    hostvars, groups = task_vars["hostvars"], task_vars["groups"]
    here, found = hostvars[task_vars["inventory_hostname"]], set()
    for name, hosts, unset in (
        ("gpuyard_verify_user", groups["slurm_compute"], default),
        ("gpuyard_nccl_user", [*groups["slurm_controller"], *groups.get("slurm_login", ())], None),
    ):
        # `hostvars` lacks a play's own variables.
        own = template(task_vars.get(name))
        found |= {own} if own and own != here.get(name) else {hostvars[host].get(name) or unset for host in hosts}
    return {str(user) for user in found if user}
