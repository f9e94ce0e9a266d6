"""Private module: install the packages that a host lacks."""

from __future__ import annotations

DOCUMENTATION = r"""
module: _packages
short_description: Install the packages that a host lacks
description: A private step of the collection's roles. Its arguments may change in any release.
author: The gpuyard project
"""

import json
from typing import Any

from ..module_utils.cluster.host.packages import install
from ..module_utils.cluster.packages.needs import Wanted
from ..module_utils.common.ansible_module import serve


def perform(arguments: dict[str, Any], check_mode: bool) -> dict[str, Any]:
    only, request = arguments.pop("only"), json.loads(arguments.pop("request"))
    return install(Wanted(**arguments, **request), only, check_mode)


if __name__ == "__main__":
    serve(
        {
            "request": {"type": "str", "required": True},
            "family": {"type": "str", "required": True, "choices": ["debian", "el"]},
            "plugins": {"type": "list", "elements": "str", "default": []},
            "baking": {"type": "bool", "default": False},
            "only": {"type": "str"},
        },
        perform,
    )
