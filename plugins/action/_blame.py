"""Private action: after a task that ran once has failed, fail the hosts that its error is about.

Ansible's recap would count the failure against the first host of the play. Without `hosts`, every host fails.
"""

from collections.abc import Mapping
from typing import Any

from ..plugin_utils.cluster.playbook import journal
from ..plugin_utils.cluster.playbook.base import Action, TaskVars

_STOPPED = "The run stopped. See the error above."


class ActionModule(Action):
    _requires_connection = False

    def perform(self, arguments: Mapping[str, Any], task_vars: TaskVars) -> dict[str, Any]:
        if "hosts" not in arguments:
            return {"failed": True, "msg": _STOPPED}
        gone = {host for entry in journal.read() for host in entry.gone}
        present = [host for host in task_vars["ansible_play_hosts_all"] if host not in gone]
        controller = set(task_vars["groups"].get("slurm_controller", ()))
        own = set(arguments["hosts"]) & set(present)
        if task_vars["inventory_hostname"] not in (own or controller & set(present) or present[:1]):
            return {"skipped": True}
        return {"failed": True, "msg": "See the error above." if own else _STOPPED}
