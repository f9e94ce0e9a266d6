"""Private action: give a host its users, and warn of what is left to the admin."""

from collections.abc import Mapping
from typing import Any

from ..plugin_utils.cluster.playbook.base import Action, TaskVars


class ActionModule(Action):
    def perform(self, arguments: Mapping[str, Any], task_vars: TaskVars) -> dict[str, Any]:
        """`again` marks the second try, after which a home that is still missing is left to the admin."""
        result = self.call("_users", {"desired": arguments["desired"]}, task_vars)
        if arguments.get("again"):
            for home in result.get("homeless", ()):
                self.warn(f"{home} cannot be made from the hosts that mount it. Make it on the file server.")
        else:
            for note in result.get("notes", ()):
                self.warn(note)
        return result
