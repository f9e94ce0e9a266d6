"""Private module: note what the roles left on a host."""

from __future__ import annotations

DOCUMENTATION = r"""
module: _applied_state
short_description: Note what the roles left on a host
extends_documentation_fragment: gpuyard.cluster.private
options:
  inputs:
    description: A digest of all that the roles were given.
    type: str
    required: true
  paths:
    description: The files and folders whose change makes the roles run again.
    type: list
    elements: path
"""

EXAMPLES = r"""
- name: Run the playbook that takes this step
  ansible.builtin.import_playbook: gpuyard.cluster.site
"""

from typing import Any

from ..module_utils.cluster.host import applied_state, services
from ..module_utils.common.ansible_module import serve


def sign(arguments: dict[str, Any], check_mode: bool) -> dict[str, Any]:
    if not check_mode:
        applied_state.sign(arguments["inputs"], arguments["paths"], services.states())
    return {}


if __name__ == "__main__":
    serve({"inputs": {"type": "str", "required": True}, "paths": {"type": "list", "elements": "path"}}, sign)
