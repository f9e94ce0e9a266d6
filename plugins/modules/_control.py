"""Private module: what a run does on the controller."""

from __future__ import annotations

DOCUMENTATION = r"""
module: _control
short_description: Look at, lock, drain or change the cluster from its controller
description: A private step of the collection's roles. Its arguments may change in any release.
author: The gpuyard project
"""

import json
from typing import Any

from ..module_utils.cluster.control.actions import ACTIONS
from ..module_utils.common.ansible_module import serve


def control(arguments: dict[str, Any], check_mode: bool) -> dict[str, Any]:
    return ACTIONS[arguments["action"]](**json.loads(arguments["request"]))


if __name__ == "__main__":
    serve(
        {
            "action": {"type": "str", "required": True, "choices": list(ACTIONS)},
            # No secrets, but too long for the system log.
            "request": {"type": "str", "required": True, "no_log": True},
        },
        control,
    )
