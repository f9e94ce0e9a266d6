"""Private module: read one host."""

from __future__ import annotations

DOCUMENTATION = r"""
module: _inspect
short_description: Read all that planning needs of one host
description: A private step of the collection's roles. Its arguments may change in any release.
author: The gpuyard project
"""

import json
from typing import Any

from ..module_utils.host.survey import take_survey
from ..module_utils.serving import serve


def inspect(arguments: dict[str, Any], check_mode: bool) -> dict[str, Any]:
    return {"survey": json.dumps(vars(take_survey(**arguments)))}


if __name__ == "__main__":
    serve(
        {
            "resolve": {"type": "list", "elements": "str", "default": []},
            "hardware_root": {"type": "path"},
            "devices": {"type": "list", "elements": "str", "default": []},
            "autodetect": {"type": "bool", "default": False},
        },
        inspect,
    )
