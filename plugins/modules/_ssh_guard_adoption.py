"""Private module: the first trial of a node's SSH guard. It is apart, so that a run with nothing to do ships less."""

from __future__ import annotations

DOCUMENTATION = r"""
module: _ssh_guard_adoption
short_description: Put pam_slurm_adopt on trial with an ordinary user's job and login
extends_documentation_fragment: gpuyard.cluster.private
options:
  request:
    description: The guard's settings.
    type: dict
    required: true
  testers:
    description: The users whose job and login may be used for the trial.
    type: list
    elements: str
    required: true
"""

EXAMPLES = r"""
- name: Run the playbook that takes this step
  ansible.builtin.import_playbook: gpuyard.cluster.site
"""

from typing import Any

from ..module_utils.cluster.ssh_guard import adoption, guard
from ..module_utils.common.ansible_module import serve


def run(arguments: dict[str, Any], check_mode: bool) -> dict[str, Any]:
    if check_mode:
        return {"changed": True}
    return adoption.begin(guard.Request(**arguments["request"]), arguments["testers"])


if __name__ == "__main__":
    serve(
        {
            "request": {"type": "dict", "required": True},
            "testers": {"type": "list", "elements": "str", "required": True},
        },
        run,
    )
