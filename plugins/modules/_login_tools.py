"""Private module: install or remove the command on a login node."""

from __future__ import annotations

DOCUMENTATION = r"""
module: _login_tools
short_description: Install or remove the command on a login node
extends_documentation_fragment: gpuyard.cluster.private
options:
  release:
    description: The release that the host should have. Unset, the command is removed.
    type: str
  archive:
    description: That release as an archive on the host. Unset, the module only says whether it is needed.
    type: path
  from_index:
    description: The libraries that the host has to get by itself.
    type: list
    elements: str
    default: []
"""

EXAMPLES = r"""
- name: Run the playbook that takes this step
  ansible.builtin.import_playbook: gpuyard.cluster.site
"""

from pathlib import Path
from typing import Any

from ..module_utils.cluster import login_tools
from ..module_utils.common.ansible_module import serve


def work(arguments: dict[str, Any], check_mode: bool) -> dict[str, Any]:
    if not arguments["release"]:
        return {"changed": login_tools.COMMAND.is_symlink() if check_mode else login_tools.remove()}
    if arguments["archive"]:
        login_tools.install(arguments["release"], Path(arguments["archive"]), arguments["from_index"])
        return {"changed": True}
    return {"changed": not login_tools.is_installed(arguments["release"])}


if __name__ == "__main__":
    serve(
        {
            "release": {"type": "str"},
            "archive": {"type": "path"},
            "from_index": {"type": "list", "elements": "str", "default": []},
        },
        work,
    )
