"""Private module: one step of the roles host_names, clock and shared_home."""

from __future__ import annotations

DOCUMENTATION = r"""
module: _basics
short_description: Set up a host's names, clock or shared home
extends_documentation_fragment: gpuyard.cluster.private
options:
  step:
    description: The step to take.
    type: str
    required: true
  request:
    description: The step's arguments, as JSON.
    type: str
    required: true
"""

EXAMPLES = r"""
- name: Run the playbook that takes this step
  ansible.builtin.import_playbook: gpuyard.cluster.site
"""

import json
from collections.abc import Callable
from typing import Any

from ..module_utils.cluster import clock, host_names, shared_home
from ..module_utils.cluster.host.change import Change
from ..module_utils.common.ansible_module import serve

_QUESTIONS: dict[str, Callable[..., str]] = {
    "clock_look": clock.kept_by_others,
    "home_look": shared_home.kept_by_others,
}
_STEPS: dict[str, Callable[..., None]] = {
    "names": host_names.set_up,
    "names_off": host_names.undo,
    "clock": clock.set_up,
    "clock_off": clock.undo,
    "home_serve": shared_home.serve,
    "home_mount": shared_home.mount,
    "home_off": shared_home.undo,
}


def take_step(arguments: dict[str, Any], check_mode: bool) -> dict[str, Any]:
    step, request = arguments["step"], json.loads(arguments["request"])
    if step in _QUESTIONS:
        return {"kept_by": _QUESTIONS[step](**request)}
    change = Change(check_mode)
    _STEPS[step](change, **request)
    return {"changed": change.changed, "notes": change.notes, "diff": change.diff}


if __name__ == "__main__":
    serve({"step": {"type": "str", "required": True}, "request": {"type": "str", "required": True}}, take_step)
