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

from ..module_utils.cluster.host.change import Change
from ..module_utils.common.ansible_module import serve


def _steps_like(step: str) -> dict[str, Callable[..., Any]]:
    """Return the steps of one feature. It alone is imported, so a change to another one does not concern this host."""
    if step.startswith("names"):
        from ..module_utils.cluster.host_names import set_up, undo

        return {"names": set_up, "names_off": undo}
    if step.startswith("clock"):
        from ..module_utils.cluster import clock

        return {"clock_look": clock.kept_by_others, "clock": clock.set_up, "clock_off": clock.undo}
    from ..module_utils.cluster import shared_home as home

    return {"home_look": home.kept_by_others, "home_serve": home.serve, "home_mount": home.mount, "home_off": home.undo}


def take_step(arguments: dict[str, Any], check_mode: bool) -> dict[str, Any]:
    step, request = arguments["step"], json.loads(arguments["request"])
    function = _steps_like(step)[step]
    if step.endswith("_look"):
        return {"kept_by": function(**request)}
    change = Change(check_mode)
    function(change, **request)
    return {"changed": change.changed, "notes": change.notes, "diff": change.diff}


if __name__ == "__main__":
    serve({"step": {"type": "str", "required": True}, "request": {"type": "str", "required": True}}, take_step)
