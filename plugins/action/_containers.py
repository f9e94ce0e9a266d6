"""Private action: one step of the role containers, with the sums of the package files on the Ansible machine."""

import json
from collections.abc import Mapping
from typing import Any

from ..module_utils.cluster.containers.layout import Desired
from ..plugin_utils.cluster.containers import with_sums
from ..plugin_utils.cluster.playbook.base import Action, TaskVars


class ActionModule(Action):
    def perform(self, arguments: Mapping[str, Any], task_vars: TaskVars) -> dict[str, Any]:
        host = task_vars["_gpuyard_host"]
        desired = with_sums(Desired(**(json.loads(host["report"])["settings"]["containers"] or {})))
        request = {
            "desired": json.dumps(vars(desired)),
            "nvidia": "nvidia" in host["vendors"],
            "baking": host["baking"],
        }
        result = self.call("_containers", {**arguments, **request}, task_vars)
        for note in result.pop("notes", ()):
            self.warn(f"{task_vars['inventory_hostname']}: {note}")
        return result
