"""Private module: the jobs of users who are removed."""

from __future__ import annotations

DOCUMENTATION = r"""
module: _leavers
short_description: Hold the pending jobs of removed users, and list the running ones
extends_documentation_fragment: gpuyard.cluster.private
options:
  users:
    description: The users who are being removed.
    type: list
    elements: str
    required: true
"""

EXAMPLES = r"""
- name: Run the playbook that takes this step
  ansible.builtin.import_playbook: gpuyard.cluster.site
"""

from typing import Any

from ..module_utils.cluster.users.leavers import hold_jobs
from ..module_utils.common.ansible_module import serve


def run(arguments: dict[str, Any], check_mode: bool) -> dict[str, Any]:
    held, notes = ([], []) if check_mode else hold_jobs(arguments["users"])
    return {"changed": bool(held), "held": held, "notes": notes}


if __name__ == "__main__":
    serve({"users": {"type": "list", "elements": "str", "required": True}}, run)
