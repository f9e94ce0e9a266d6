"""Private module: one step of a rolling reboot, on the controller or on a node."""

from __future__ import annotations

DOCUMENTATION = r"""
module: _rolling_reboot
short_description: Take one step of a rolling reboot
extends_documentation_fragment: gpuyard.cluster.private
options:
  step:
    description: The step to take.
    type: str
    required: true
    choices: [recall, begin, drain, take, clear, admit, finish, end, identify, require_no_job, require_health]
  request:
    description: The step's arguments, as JSON.
    type: str
    required: true
"""

EXAMPLES = r"""
- name: Run the playbook that takes this step
  ansible.builtin.import_playbook: gpuyard.cluster.reboot
"""

import json
from collections.abc import Callable
from typing import Any

from ..module_utils.cluster.rolling_reboot.node import identify, require_health, require_no_job
from ..module_utils.cluster.rolling_reboot.steps import STEPS
from ..module_utils.common.ansible_module import serve

_STEPS: dict[str, Callable[..., dict[str, Any]]] = {
    **STEPS,
    "identify": identify,
    "require_no_job": require_no_job,
    "require_health": require_health,
}


def roll(arguments: dict[str, Any], check_mode: bool) -> dict[str, Any]:
    return _STEPS[arguments["step"]](**json.loads(arguments["request"]))


if __name__ == "__main__":
    serve(
        {
            "step": {"type": "str", "required": True, "choices": list(_STEPS)},
            # No secrets, but too long for the system log.
            "request": {"type": "str", "required": True, "no_log": True},
        },
        roll,
    )
