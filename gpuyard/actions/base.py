"""What the four actions share."""

from typing import Any

from ansible_collections.gpuyard.cluster.plugins.module_utils.common.errors import GpuyardError
from ansible_collections.gpuyard.cluster.plugins.plugin_utils.cluster.playbook.base import Action, TaskVars
from ansible_collections.gpuyard.cluster.plugins.plugin_utils.cluster.playbook.variables import (
    misspelt,
    specification,
    validated,
)

from gpuyard.client.backends import capabilities
from gpuyard.client.client import Client
from gpuyard.core.run import Target
from gpuyard.log import Handler, handled_by


class LoggingAction(Action):
    """Send gpuyard's progress to Ansible's display, and its warnings to Ansible's warnings."""

    def run(self, tmp: Any = None, task_vars: Any = None) -> dict[str, Any]:
        with handled_by(Handler(self.show, self.warn)):
            return super().run(tmp, task_vars)

    def templated(self, role: str, task_vars: TaskVars) -> dict[str, Any]:
        """Return those of the role's variables that are set, as YAML read them."""
        return {name: self._templar.template(task_vars[name]) for name in specification(role) if name in task_vars}

    def variables(self, role: str, task_vars: TaskVars) -> dict[str, Any]:
        """Return all of the role's variables, validated and without their prefix. Warn of misspelt ones."""
        prefix, given = f"gpuyard_{role}_", validated(self.templated(role, task_vars), role)
        for warning in misspellings(task_vars, prefix):
            self.warn(warning)
        return {name.removeprefix(prefix): value for name, value in given.items()}


def misspellings(task_vars: TaskVars, *prefixes: str) -> list[str]:
    """Return a message for each variable that has one of the prefixes and is unknown."""
    return list(misspelt({name: None for name in task_vars if name.startswith(prefixes)}))


def refuse_root(client: Client, target: Target, user_variable: str) -> None:
    """Refuse to submit to a batch scheduler as root, whose home the nodes do not share."""
    if capabilities(target.backend).is_batch and client.transport(target).execute("id -u").text.strip() == "0":
        raise GpuyardError(f"Jobs would run as root. Name a user, whose home every node sees, in {user_variable}.")
