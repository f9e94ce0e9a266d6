"""Private action: examine one node, and say by its variables how the controller is to test it."""

import json
from collections.abc import Mapping
from typing import Any

from ..plugin_utils.cluster.playbook import variables
from ..plugin_utils.cluster.playbook.base import Action, TaskVars
from ..plugin_utils.cluster.settings import host_settings, names_in


class ActionModule(Action):
    def perform(self, arguments: Mapping[str, Any], task_vars: TaskVars) -> dict[str, Any]:
        if "_gpuyard_host" not in task_vars:
            # In site.yml the inspection has done this.
            for warning in variables.misspelt(task_vars):
                self.warn(warning)
        given = variables.of_host(task_vars, self._templar.template)
        when = arguments.get("mode") or given["gpuyard_verify"]
        host = task_vars["inventory_hostname"]
        name = given["slurm_compute_node_name"] or host
        if when == "never" or self._task.check_mode:
            why = "--check runs no job." if self._task.check_mode else "gpuyard_verify is never."
            return {"skipped": True, "why": why}
        settings = host_settings(given)
        result = self.call(
            "_examine", {"name": name, "choices": vars(settings.gres), "expect": settings.expect}, task_vars
        )
        accepted = names_in("gpuyard_accept_hardware", given["gpuyard_accept_hardware"] or [], [])
        how = {"tester": settings.tester, "always": when == "always", "accepted": bool({name, host} & set(accepted))}
        return {**result, "how": json.dumps(how)}
