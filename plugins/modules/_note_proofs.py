"""Private module: leave the proof's verdicts with the controller, whose timer tells of them."""

from __future__ import annotations

DOCUMENTATION = r"""
module: _note_proofs
short_description: Note which nodes failed or passed the proof, for the alerts
description: A private step of the collection's roles. Its arguments may change in any release.
author: The gpuyard project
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
