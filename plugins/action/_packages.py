"""Private action: install the packages that a host lacks, or with `only` those of one group or feature."""

from collections.abc import Mapping
from typing import Any

from ..module_utils.cluster.host.packages import request
from ..plugin_utils.cluster.playbook.base import Action, TaskVars


class ActionModule(Action):
    def perform(self, arguments: Mapping[str, Any], task_vars: TaskVars) -> dict[str, Any]:
        host = task_vars["_gpuyard_host"]
        known = {name: host[name] for name in ("family", "plugins", "baking")}
        wanted = request(host["groups"], host["packages"], host["features"])
        return self.call("_packages", {**arguments, **known, "request": wanted}, task_vars)
