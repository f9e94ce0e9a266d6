"""Private module: one host's part in a change of the files."""

from __future__ import annotations

DOCUMENTATION = r"""
module: _deliver
short_description: Validate, install or confirm Slurm's files on one host
extends_documentation_fragment: gpuyard.cluster.private
options:
  action:
    description: What to do with the files.
    type: str
    required: true
    choices: [validate, install, confirm]
  step:
    description: The id of the change, which the result repeats.
    type: str
    required: true
  host_plan:
    description: What this host has to do in the change, as JSON.
    type: str
    required: true
  files:
    description: Each file's text by its name, as JSON.
    type: str
  since:
    description: When the files were installed, in seconds since the epoch.
    type: float
"""

EXAMPLES = r"""
- name: Run the playbook that takes this step
  ansible.builtin.import_playbook: gpuyard.cluster.site
"""

import json
import time
from typing import Any

from ..module_utils.cluster.host import delivery, files
from ..module_utils.common.ansible_module import error_message, serve
from ..module_utils.common.errors import GpuyardError


def deliver(arguments: dict[str, Any], check_mode: bool) -> dict[str, Any]:
    host_plan = delivery.HostPlan(**json.loads(arguments["host_plan"]))
    result = {"step": arguments["step"], "since": time.time(), "changed": False}
    try:
        with files.one_at_a_time("delivery"):
            if arguments["action"] == "validate":
                delivery.validate(host_plan, json.loads(arguments["files"]))
            elif arguments["action"] == "install":
                result["changed"] = delivery.install(host_plan, json.loads(arguments["files"]))
            else:
                result["changed"] = delivery.confirm(host_plan, arguments["since"])
    except (GpuyardError, OSError) as error:
        # Not a failed task: the host has to stay in the play for the rollback.
        result["problem"] = error_message(error)
    return result


if __name__ == "__main__":
    serve(
        {
            "action": {"type": "str", "required": True, "choices": ["validate", "install", "confirm"]},
            "step": {"type": "str", "required": True},
            # No secrets, but too long for the system log.
            "host_plan": {"type": "str", "required": True, "no_log": True},
            "files": {"type": "str", "no_log": True},
            "since": {"type": "float"},
        },
        deliver,
    )
