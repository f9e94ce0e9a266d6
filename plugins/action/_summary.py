"""Private action: end the run with what changed, what was left undone, the warnings and the proof."""

from collections.abc import Mapping
from typing import Any

from ..plugin_utils.cluster.playbook.base import Action, TaskVars
from ..plugin_utils.cluster.playbook.ending import summary_of


class ActionModule(Action):
    _requires_connection = False

    def perform(self, arguments: Mapping[str, Any], task_vars: TaskVars) -> dict[str, Any]:
        self.show("\n" + summary_of(task_vars, self._task.check_mode).text())
        return {}
