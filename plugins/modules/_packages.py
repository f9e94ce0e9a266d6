"""Private module: install the packages that a host lacks."""

from __future__ import annotations

DOCUMENTATION = r"""
module: _packages
short_description: Install the packages that a host lacks
extends_documentation_fragment: gpuyard.cluster.private
options:
  request:
    description: The host's groups, features and package settings, as JSON.
    type: str
    required: true
  family:
    description: The family of the host's system.
    type: str
    required: true
    choices: [debian, el]
  plugins:
    description: Slurm's plugins that the host needs.
    type: list
    elements: str
    default: []
  baking:
    description: Whether a machine image is being prepared, in which no service starts.
    type: bool
    default: false
  only:
    description: Install only this group's or feature's packages.
    type: str
"""

EXAMPLES = r"""
- name: Run the playbook that takes this step
  ansible.builtin.import_playbook: gpuyard.cluster.site
"""

import json
from typing import Any

from ..module_utils.cluster.host.packages import install
from ..module_utils.cluster.packages.needs import Wanted
from ..module_utils.common.ansible_module import serve


def perform(arguments: dict[str, Any], check_mode: bool) -> dict[str, Any]:
    only, request = arguments.pop("only"), json.loads(arguments.pop("request"))
    return install(Wanted(**arguments, **request), only, check_mode)


if __name__ == "__main__":
    serve(
        {
            "request": {"type": "str", "required": True},
            "family": {"type": "str", "required": True, "choices": ["debian", "el"]},
            "plugins": {"type": "list", "elements": "str", "default": []},
            "baking": {"type": "bool", "default": False},
            "only": {"type": "str"},
        },
        perform,
    )
