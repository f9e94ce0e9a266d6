"""Private module: one step in the trial of a node's SSH guard."""

from __future__ import annotations

DOCUMENTATION = r"""
module: _ssh_guard
short_description: Put pam_slurm_adopt on trial, keep it, or undo it
extends_documentation_fragment: gpuyard.cluster.private
options:
  step:
    description: The step to take.
    type: str
    required: true
    choices: [begin, keep, undo]
  request:
    description: The guard's settings, for the step V(begin).
    type: dict
"""

EXAMPLES = r"""
- name: Run the playbook that takes this step
  ansible.builtin.import_playbook: gpuyard.cluster.site
"""

from typing import Any

from ..module_utils.cluster.ssh_guard import guard
from ..module_utils.common.ansible_module import serve


def run(arguments: dict[str, Any], check_mode: bool) -> dict[str, Any]:
    if arguments["step"] == "undo":
        return {"changed": guard.undo(check_mode)}
    if arguments["step"] == "keep":
        guard.keep()
        return {"changed": True}
    return guard.begin(guard.Request(**arguments["request"]), check_mode)


if __name__ == "__main__":
    serve(
        {
            "step": {"type": "str", "required": True, "choices": ["begin", "keep", "undo"]},
            "request": {"type": "dict"},
        },
        run,
    )
