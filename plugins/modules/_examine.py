"""Private module: the proof's part on one node."""

from __future__ import annotations

DOCUMENTATION = r"""
module: _examine
short_description: Check one node's health, and Slurm's view of it against its hardware
extends_documentation_fragment: gpuyard.cluster.private
options:
  name:
    description: The node's name in Slurm.
    type: str
    required: true
  choices:
    description: The inventory's choices for gres.conf.
    type: dict
    required: true
  expect:
    description: How many GPUs and ports the node should have.
    type: dict
    required: true
"""

EXAMPLES = r"""
- name: Run the playbook that takes this step
  ansible.builtin.import_playbook: gpuyard.cluster.verify
"""

import json
from typing import Any

from ..module_utils.cluster.proof.examination import examine
from ..module_utils.common.ansible_module import serve
from ..module_utils.slurm.gres import GresChoices


def run(arguments: dict[str, Any], check_mode: bool) -> dict[str, Any]:
    examination = examine(arguments["name"], GresChoices(**arguments["choices"]), arguments["expect"])
    return {"examination": json.dumps(examination, default=vars)}


if __name__ == "__main__":
    serve(
        {
            "name": {"type": "str", "required": True},
            "choices": {"type": "dict", "required": True},
            "expect": {"type": "dict", "required": True},
        },
        run,
    )
