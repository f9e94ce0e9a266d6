"""Private module: the proof's part on the controller."""

from __future__ import annotations

DOCUMENTATION = r"""
module: _prove
short_description: Test nodes with real jobs, and release those that pass
extends_documentation_fragment: gpuyard.cluster.private
options:
  requests:
    description: The nodes to test and how, as JSON.
    type: str
    required: true
"""

EXAMPLES = r"""
- name: Run the playbook that takes this step
  ansible.builtin.import_playbook: gpuyard.cluster.verify
"""

import json
from typing import Any

from ..module_utils.cluster.proof.prove import Request, prove
from ..module_utils.cluster.proof.settings import Tester
from ..module_utils.common.ansible_module import serve


def run(arguments: dict[str, Any], check_mode: bool) -> dict[str, Any]:
    asked = json.loads(arguments["requests"])["requests"]
    requests = [Request(**{**each, "tester": Tester(**each["tester"])}) for each in asked]
    return {"overview": prove(requests).to_json()}


if __name__ == "__main__":
    # No secrets, but too long for the system log.
    serve({"requests": {"type": "str", "required": True, "no_log": True}}, run)
