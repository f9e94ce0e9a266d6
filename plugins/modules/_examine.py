"""Private module: the proof's part on one node."""

from __future__ import annotations

DOCUMENTATION = r"""
module: _examine
short_description: Check one node's health, and Slurm's view of it against its hardware
description: A private step of the collection's roles. Its arguments may change in any release.
author: The gpuyard project
"""

import json
from typing import Any

from ..module_utils.cluster.proof.examination import examine
from ..module_utils.common.ansible_module import serve
from ..module_utils.slurm.gres import GresChoices


def run(arguments: dict[str, Any], check_mode: bool) -> dict[str, Any]:
    examination = examine(arguments["name"], GresChoices(**arguments["choices"]), arguments["expect"])
    return {"examination": json.dumps(examination, default=vars)}


if __name__ == "__main__":
    serve(
        {
            "name": {"type": "str", "required": True},
            "choices": {"type": "dict", "required": True},
            "expect": {"type": "dict", "required": True},
        },
        run,
    )
