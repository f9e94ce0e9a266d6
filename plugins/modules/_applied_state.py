"""Private module: note what the roles left on a host."""

from __future__ import annotations

DOCUMENTATION = r"""
module: _applied_state
short_description: Note what the roles left on a host
description: A private step of the collection's roles. Its arguments may change in any release.
author: The gpuyard project
"""

from typing import Any

from ..module_utils.cluster.host import applied_state, services
from ..module_utils.common.ansible_module import serve


def sign(arguments: dict[str, Any], check_mode: bool) -> dict[str, Any]:
    if not check_mode:
        applied_state.sign(arguments["inputs"], arguments["paths"], services.states())
    return {}


if __name__ == "__main__":
    serve({"inputs": {"type": "str", "required": True}, "paths": {"type": "list", "elements": "path"}}, sign)
