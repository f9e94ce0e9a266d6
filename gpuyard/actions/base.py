"""What the four actions share."""

from typing import Any

from ansible_collections.gpuyard.cluster.plugins.plugin_utils.cluster.playbook.base import Action

from gpuyard.log import Handler, handled_by


class LoggingAction(Action):
    """Send gpuyard's progress to Ansible's display, and its warnings to Ansible's warnings."""

    def run(self, tmp: Any = None, task_vars: Any = None) -> dict[str, Any]:
        with handled_by(Handler(self.say, self.warn)):
            return super().run(tmp, task_vars)
