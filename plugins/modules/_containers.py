"""Private module: install and configure the container runtimes."""

from __future__ import annotations

DOCUMENTATION = r"""
module: _containers
short_description: Install and configure the container runtimes
extends_documentation_fragment: gpuyard.cluster.private
options:
  action:
    description: Whether to look for the runtimes, install them or configure them.
    type: str
    required: true
    choices: [find, install, configure]
  desired:
    description: The runtimes and settings that the host should have, as JSON.
    type: str
    required: true
  nvidia:
    description: Whether the host has NVIDIA GPUs.
    type: bool
    default: false
  baking:
    description: Whether a machine image is being prepared, in which no service starts.
    type: bool
    default: false
"""

EXAMPLES = r"""
- name: Run the playbook that takes this step
  ansible.builtin.import_playbook: gpuyard.cluster.site
"""

import json
from typing import Any

from ..module_utils.cluster.containers import steps
from ..module_utils.cluster.containers.layout import Desired
from ..module_utils.common.ansible_module import serve


def perform(arguments: dict[str, Any], check_mode: bool) -> dict[str, Any]:
    desired = Desired(**json.loads(arguments["desired"]))
    if arguments["action"] == "find":
        return steps.find(desired)
    if arguments["action"] == "install":
        return {"changed": True} if check_mode else steps.install(desired, arguments["nvidia"])
    return steps.configure(desired, arguments["nvidia"], arguments["baking"], check_mode)


if __name__ == "__main__":
    serve(
        {
            "action": {"type": "str", "required": True, "choices": ["find", "install", "configure"]},
            "desired": {"type": "str", "required": True},
            "nvidia": {"type": "bool", "default": False},
            "baking": {"type": "bool", "default": False},
        },
        perform,
    )
