"""Private module: read, generate or install the munge key."""

from __future__ import annotations

DOCUMENTATION = r"""
module: _munge_key
short_description: Read, generate or install the munge key
extends_documentation_fragment: gpuyard.cluster.private
options:
  key:
    description: The key to install, in base64. Unset, the host's key is returned.
    type: str
  generate:
    description: Whether to make a key if the host has none.
    type: bool
    default: false
"""

EXAMPLES = r"""
- name: Run the playbook that takes this step
  ansible.builtin.import_playbook: gpuyard.cluster.site
"""

import base64
from typing import Any

from ..module_utils.cluster.host import munge_key
from ..module_utils.common.ansible_module import serve
from ..module_utils.common.errors import GpuyardError


def handle(arguments: dict[str, Any], check_mode: bool) -> dict[str, Any]:
    if arguments["key"]:
        return {"changed": munge_key.install(base64.b64decode(arguments["key"]), check_mode)}
    if arguments["generate"]:
        key, made = (bytes(32), True) if check_mode else munge_key.read_or_generate()
    else:
        key, made = munge_key.read() or b"", False
    if not key:
        raise GpuyardError("The host that should have the cluster's munge key has none.")
    return {"changed": made, "key": base64.b64encode(key).decode()}


if __name__ == "__main__":
    serve({"key": {"type": "str", "no_log": True}, "generate": {"type": "bool", "default": False}}, handle)
