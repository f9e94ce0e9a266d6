"""Private module: install and configure the container runtimes."""

from __future__ import annotations

DOCUMENTATION = r"""
module: _containers
short_description: Install and configure the container runtimes
description: A private step of the collection's roles. Its arguments may change in any release.
author: The gpuyard project
"""

import json
from typing import Any

from ..module_utils.cluster.containers import steps
from ..module_utils.cluster.containers.layout import Desired
from ..module_utils.common.ansible_module import serve


def perform(arguments: dict[str, Any], check_mode: bool) -> dict[str, Any]:
    desired = Desired(**json.loads(arguments["desired"]))
    if arguments["action"] == "find":
        return steps.find(desired)
    if arguments["action"] == "install":
        return {"changed": True} if check_mode else steps.install(desired, arguments["nvidia"])
    return steps.configure(desired, arguments["nvidia"], arguments["baking"], check_mode)


if __name__ == "__main__":
    serve(
        {
            "action": {"type": "str", "required": True, "choices": ["find", "install", "configure"]},
            "desired": {"type": "str", "required": True},
            "nvidia": {"type": "bool", "default": False},
            "baking": {"type": "bool", "default": False},
        },
        perform,
    )
