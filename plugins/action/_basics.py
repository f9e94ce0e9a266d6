"""Private action: one step of the roles host_names, clock and shared_home, with its notes shown."""

import json
from collections.abc import Mapping
from typing import Any

from ..plugin_utils.cluster.features import host_names
from ..plugin_utils.cluster.features.feature import Place
from ..plugin_utils.cluster.playbook.base import Action, TaskVars

_SUBJECTS = {"clock_look": "the clock", "home_look": "the shared home"}


class ActionModule(Action):
    def perform(self, arguments: Mapping[str, Any], task_vars: TaskVars) -> dict[str, Any]:
        request, host = dict(arguments), task_vars["inventory_hostname"]
        step = request.pop("step")
        if step == "names":
            # Made here, so that thousands of hosts do not each keep a list of all the others.
            known = json.loads(task_vars["_gpuyard_control"]["inventory"])
            request["table"] = host_names.table(Place(host, (), task_vars["groups"], **known))
        result = self.call("_basics", {"step": step, "request": json.dumps(request)}, task_vars)
        result.pop("invocation", None)
        if not self._task.diff:
            result.pop("diff", None)
        for note in result.pop("notes", ()):
            self.warn(f"{host}: {note}")
        if result.get("kept_by"):
            self.show(f"{host}: {_SUBJECTS[step]} is left to {result['kept_by']}.")
        return result
