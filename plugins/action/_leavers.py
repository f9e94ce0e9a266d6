"""Private action: have the controller hold the pending jobs of the users whom this run removes from any host."""

import json
from collections.abc import Mapping
from typing import Any

from ..module_utils.cluster.users.messages import leavers_in
from ..plugin_utils.cluster.playbook.base import Action, TaskVars
from ..plugin_utils.cluster.playbook.gather import results_of


class ActionModule(Action):
    def perform(self, arguments: Mapping[str, Any], task_vars: TaskVars) -> dict[str, Any]:
        """The first call finds the users. The second is given them, and reports the jobs that they are left with."""
        users = arguments.get("users") or _leavers(task_vars)
        result = self.call("_leavers", {"users": users}, task_vars) if users else {}
        for note in result.get("notes", ()) if "users" in arguments else ():
            self.warn(note)
        return {**result, "users": users}


def _leavers(task_vars: TaskVars) -> list[str]:
    results, visited = results_of(task_vars, "_gpuyard_host"), task_vars["_gpuyard_plan"]["prepare"]
    reports = (each["report"] for host, each in results.items() if host in visited)
    return sorted({user for report in reports for user in leavers_in(json.loads(report)["survey"]["removals"])})
