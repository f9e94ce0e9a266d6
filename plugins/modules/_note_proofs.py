"""Private module: leave the proof's verdicts with the controller, whose timer tells of them."""

from __future__ import annotations

DOCUMENTATION = r"""
module: _note_proofs
short_description: Note which nodes failed or passed the proof, for the alerts
extends_documentation_fragment: gpuyard.cluster.private
options:
  verdicts:
    description: The nodes that have passed and failed, as JSON.
    type: str
    required: true
"""

EXAMPLES = r"""
- name: Run the playbook that takes this step
  ansible.builtin.import_playbook: gpuyard.cluster.site
"""

import json
from typing import Any

from ..module_utils.cluster.alerts.ledger import note_proofs
from ..module_utils.common.ansible_module import serve


def run(arguments: dict[str, Any], check_mode: bool) -> dict[str, Any]:
    if not check_mode:
        note_proofs(**json.loads(arguments["verdicts"]))
    return {}


if __name__ == "__main__":
    # No secrets, but too long for the system log.
    serve({"verdicts": {"type": "str", "required": True, "no_log": True}}, run)
