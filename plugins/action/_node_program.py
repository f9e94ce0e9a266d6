"""Private action: pack the program `entry` into a zipapp, and copy it to a node."""

import tempfile
from collections.abc import Mapping
from typing import Any

from ..plugin_utils.cluster.playbook.base import Action, TaskVars
from ..plugin_utils.packing import build


class ActionModule(Action):
    def perform(self, arguments: Mapping[str, Any], task_vars: TaskVars) -> dict[str, Any]:
        with tempfile.NamedTemporaryFile(suffix=".pyz") as archive:
            archive.write(b"#!/usr/bin/python3 -I\n" + build(arguments["entry"]))
            archive.flush()
            task = self._task.copy()
            task.args = {"src": archive.name, "dest": arguments["dest"], "mode": "0755"}
            copy = self._shared_loader_obj.action_loader.get(
                "ansible.legacy.copy", task, self._connection, self._play_context, self._loader, self._templar
            )
            return dict(copy.run(task_vars=task_vars))
