"""Private module: all of a host's declared users, in one call."""

from __future__ import annotations

DOCUMENTATION = r"""
module: _users
short_description: Give a host its declared users, groups, SSH keys and homes
extends_documentation_fragment: gpuyard.cluster.private
options:
  desired:
    description: The users, groups and keys that the host should have.
    type: json
    required: true
"""

EXAMPLES = r"""
- name: Run the playbook that takes this step
  ansible.builtin.import_playbook: gpuyard.cluster.site
"""

import json
from typing import Any

from ..module_utils.cluster.users.accounts import apply
from ..module_utils.common.ansible_module import serve


def run(arguments: dict[str, Any], check_mode: bool) -> dict[str, Any]:
    return apply(json.loads(arguments["desired"]), check_mode)


if __name__ == "__main__":
    serve({"desired": {"type": "json", "required": True}}, run)
