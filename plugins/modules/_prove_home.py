"""Private module: prove the shared home."""

from __future__ import annotations

DOCUMENTATION = r"""
module: _prove_home
short_description: Prove with real jobs that a user's home is the same on every node
extends_documentation_fragment: gpuyard.cluster.private
options:
  nodes:
    description: The nodes to test.
    type: list
    elements: str
    required: true
  user:
    description: The user whose home is tested.
    type: str
    required: true
  source:
    description: Where the home is mounted from. A pass is remembered until this changes.
    type: str
    required: true
  again:
    description: The nodes to test even if they have passed.
    type: list
    elements: str
    required: true
"""

EXAMPLES = r"""
- name: Run the playbook that takes this step
  ansible.builtin.import_playbook: gpuyard.cluster.verify
"""

from typing import Any

from ..module_utils.cluster.proof.home import prove_home
from ..module_utils.common.ansible_module import serve


def run(arguments: dict[str, Any], check_mode: bool) -> dict[str, Any]:
    return {"homes": prove_home(**arguments)}


if __name__ == "__main__":
    serve(
        {
            "nodes": {"type": "list", "elements": "str", "required": True},
            "user": {"type": "str", "required": True},
            "source": {"type": "str", "required": True},
            "again": {"type": "list", "elements": "str", "required": True},
        },
        run,
    )
