"""Private module: one step on a host's GPU driver."""

from __future__ import annotations

DOCUMENTATION = r"""
module: _gpu_driver
short_description: Install, change or verify the GPU driver
extends_documentation_fragment: gpuyard.cluster.private
options:
  action:
    description: The step to take.
    type: str
    required: true
    choices: [set_up, change, verify, preview_change, preview_reboot, turn_off]
  desired:
    description: The driver that the host should have.
    type: dict
"""

EXAMPLES = r"""
- name: Run the playbook that takes this step
  ansible.builtin.import_playbook: gpuyard.cluster.site
"""

import contextlib
from typing import Any

from ..module_utils.cluster.gpu_driver import steps
from ..module_utils.cluster.gpu_driver.vendors import Desired
from ..module_utils.cluster.host import files
from ..module_utils.common.ansible_module import serve

_STEPS = {"set_up": steps.set_up, "change": steps.change, "verify": steps.verify}
_PREVIEWS = {"preview_change": steps.preview_change, "preview_reboot": steps.preview_reboot}


def act(arguments: dict[str, Any], check_mode: bool) -> dict[str, Any]:
    action = arguments["action"]
    if action in _PREVIEWS:
        return _PREVIEWS[action](Desired(**arguments["desired"]))
    with contextlib.nullcontext() if check_mode else files.one_at_a_time("driver"):
        if action == "turn_off":
            return steps.turn_off(check_mode)
        return _STEPS[action](Desired(**arguments["desired"]), check_mode)


if __name__ == "__main__":
    serve(
        {"action": {"choices": [*_STEPS, *_PREVIEWS, "turn_off"], "required": True}, "desired": {"type": "dict"}}, act
    )
