"""Private action: one request to the controller, with what this run knows added."""

import json
import time
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from ..module_utils.cluster.control.transition import transition_from_json
from ..module_utils.cluster.host.scripts import named_by
from ..module_utils.common.errors import GpuyardError
from ..plugin_utils.cluster.playbook import accounts, variables
from ..plugin_utils.cluster.playbook.base import Action, TaskVars
from ..plugin_utils.cluster.playbook.gather import results_of
from ..plugin_utils.cluster.playbook.runner import this_run
from ..plugin_utils.cluster.values import conf_values


class ActionModule(Action):
    def perform(self, arguments: Mapping[str, Any], task_vars: TaskVars) -> dict[str, Any]:
        request = dict(arguments)
        action = request.pop("action")
        if action != "look":
            request["run"] = this_run()
        if action in ("look", "revive", "drain"):
            return self._look(action, request, task_vars)
        if action == "begin":
            _require_validation(task_vars)
        if action == "settle":
            request |= _hosts_answers(request["change"], task_vars)
        return self._ask(action, request, task_vars)

    def _ask(self, action: str, request: Mapping[str, Any], task_vars: TaskVars) -> dict[str, Any]:
        result = self.call("_control", {"action": action, "request": json.dumps(request)}, task_vars)
        result.pop("invocation", None)
        return result

    def _look(self, action: str, request: dict[str, Any], task_vars: TaskVars) -> dict[str, Any]:
        recorded = json.dumps(variables.read_inventory(task_vars))
        inventory = variables.inventory_of(task_vars, recorded)
        servers = [inventory.address_of(host) for host in (inventory.controller, inventory.database) if host]
        names = list(dict.fromkeys([*servers, *map(inventory.address_of, sorted(inventory.members["compute"]))]))
        if action == "look" and accounts.is_on(task_vars, inventory.controller):
            request["accounting"] = True
        given = variables.value_of("slurm_conf_extra", task_vars, self._templar.template)
        # Its faults are the inspection's to name.
        settings = conf_values("", given if isinstance(given, dict) else None, [])
        scripts = [path for _, path in named_by((key, value) for key, values in settings.items() for value in values)]
        before = time.time()
        result = self._ask(action, {**request, "resolve": names, "scripts": scripts}, task_vars)
        clock = result.pop("clock", 0)
        known = {"inventory": recorded, "server_names": servers, "all_names": names}
        return {**result, **known, "ahead": [clock - time.time(), clock - before]}


def _require_validation(task_vars: TaskVars) -> None:
    step, results = task_vars["_gpuyard_step"]["id"], results_of(task_vars, "_gpuyard_validated")
    refusals = [
        f"{host}: {each['problem']}" for host, each in results.items() if "problem" in each and each["step"] == step
    ]
    if refusals:
        raise GpuyardError("\n".join(["No file was replaced, because a node refuses the new ones.", *refusals]))


def _hosts_answers(change_json: str, task_vars: TaskVars) -> dict[str, Any]:
    step = task_vars["_gpuyard_step"]
    installed, confirmed = results_of(task_vars, "_gpuyard_installed"), results_of(task_vars, "_gpuyard_confirmed")
    reported, lost = {}, []
    for host, host_plan in step["host_plans"].items():
        name = json.loads(host_plan)["node"] or host
        answers = [results.get(host, {}) for results in (installed, confirmed)]
        if any(answer.get("step") != step["id"] for answer in answers):
            lost.append(name)
            reported[name] = "it dropped out in mid-change, and its slurm.conf may be stale. Run site.yml again."
        elif problems := [answer["problem"] for answer in answers if "problem" in answer]:
            reported[name] = problems[0]
    if lost:
        # A host that is gone cannot be rolled back either, so it is no reason to undo the others.
        change = transition_from_json(change_json)
        change_json = replace(change, excused=[*change.excused, *lost]).to_json()
    return {"change": change_json, "reported": reported}
