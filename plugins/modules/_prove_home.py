"""Private module: prove the shared home."""

from __future__ import annotations

DOCUMENTATION = r"""
module: _prove_home
short_description: Prove with real jobs that a user's home is the same on every node
description: A private step of the collection's roles. Its arguments may change in any release.
author: The gpuyard project
"""

from typing import Any

from ..module_utils.cluster.proof.home import prove_home
from ..module_utils.common.ansible_module import serve


def run(arguments: dict[str, Any], check_mode: bool) -> dict[str, Any]:
    return {"homes": prove_home(**arguments)}


if __name__ == "__main__":
    serve(
        {
            "nodes": {"type": "list", "elements": "str", "required": True},
            "user": {"type": "str", "required": True},
            "source": {"type": "str", "required": True},
            "again": {"type": "list", "elements": "str", "required": True},
        },
        run,
    )
