"""Private module: what a run does on the controller."""

from __future__ import annotations

DOCUMENTATION = r"""
module: _control
short_description: Look at, lock, drain or change the cluster from its controller
extends_documentation_fragment: gpuyard.cluster.private
options:
  action:
    description: What to do on the controller. All but V(look) need the lock.
    type: str
    required: true
    choices: [look, lock, revive, drain, accounts, begin, activate, settle, unlock]
  request:
    description: The action's arguments, as JSON.
    type: str
    required: true
"""

EXAMPLES = r"""
- name: Run the playbook that takes this step
  ansible.builtin.import_playbook: gpuyard.cluster.site
"""

import json
from typing import Any

from ..module_utils.cluster.control.actions import ACTIONS
from ..module_utils.common.ansible_module import serve


def control(arguments: dict[str, Any], check_mode: bool) -> dict[str, Any]:
    return ACTIONS[arguments["action"]](**json.loads(arguments["request"]))


if __name__ == "__main__":
    serve(
        {
            "action": {"type": "str", "required": True, "choices": list(ACTIONS)},
            # No secrets, but too long for the system log.
            "request": {"type": "str", "required": True, "no_log": True},
        },
        control,
    )
