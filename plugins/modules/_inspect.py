"""Private module: read one host."""

from __future__ import annotations

DOCUMENTATION = r"""
module: _inspect
short_description: Read all that planning needs of one host
extends_documentation_fragment: gpuyard.cluster.private
options:
  resolve:
    description: Host names to look up.
    type: list
    elements: str
    default: []
  hardware_root:
    description: The folder that holds C(sys), C(proc) and C(dev). Unset on a host that is no compute node.
    type: path
  ports:
    description: Whether to read the RDMA ports.
    type: bool
    default: false
  devices:
    description: Device files to look for.
    type: list
    elements: str
    default: []
  scripts:
    description: Scripts that slurm.conf names, to see whether they can run.
    type: list
    elements: str
    default: []
  own_record:
    description: Whether to read the node's own record of its hardware.
    type: bool
    default: false
  autodetect:
    description: Whether Slurm's AutoDetect is to be used.
    type: bool
    default: false
  containers:
    description: The container runtimes that the host should have, as JSON.
    type: str
  packages:
    description: What decides the host's packages, as JSON.
    type: str
    required: true
  users:
    description: The users that the host should have, as JSON.
    type: str
  driver:
    description: The GPU driver that the host should have.
    type: dict
  scratch:
    description: The folder for job scratch.
    type: str
  tcpx:
    description: Whether to check what GPUDirect-TCPX needs.
    type: bool
    default: false
"""

EXAMPLES = r"""
- name: Run the playbook that takes this step
  ansible.builtin.import_playbook: gpuyard.cluster.site
"""

import json
import os
from pathlib import Path
from typing import Any

from ..module_utils.cluster.containers.layout import RECORD, Desired, read_record
from ..module_utils.cluster.host import files
from ..module_utils.cluster.host.packages import with_packages
from ..module_utils.cluster.host.survey import take_survey
from ..module_utils.common.ansible_module import serve


def inspect(arguments: dict[str, Any], check_mode: bool) -> dict[str, Any]:
    desired, with_tcpx = arguments.pop("containers"), arguments.pop("tcpx")
    users = arguments.pop("users")
    driver = arguments.pop("driver")
    scratch = arguments.pop("scratch")
    packages = json.loads(arguments.pop("packages"))
    had_runtimes = read_record(Path(RECORD)).get("runtimes", [])
    survey = take_survey(**arguments)
    if desired or with_tcpx:
        # Here, so that a cluster without containers does not compile them in every run.
        from ..module_utils.cluster.containers import steps, tcpx

        survey = steps.with_containers(survey, Desired(**json.loads(desired)), had_runtimes) if desired else survey
        survey = survey.plus(faults=tcpx.faults()) if with_tcpx else survey
    if users:
        from ..module_utils.cluster.users import accounts

        survey = accounts.with_users(survey, json.loads(users))
    if driver:
        from ..module_utils.cluster.gpu_driver.survey import with_driver

        survey = with_driver(survey, driver, arguments["autodetect"])
    if scratch:
        from ..module_utils.cluster.node.scratch import with_scratch

        survey = with_scratch(survey, scratch)
    survey = with_packages(survey, packages)
    had_features = (files.read_text(files.STATE_DIR / "site-parts") or "").split()
    had = {"had_containers": os.path.exists(RECORD), "had_runtimes": had_runtimes}
    return {"survey": json.dumps(vars(survey)), "had_features": had_features, **had}


if __name__ == "__main__":
    serve(
        {
            "resolve": {"type": "list", "elements": "str", "default": []},
            "hardware_root": {"type": "path"},
            "ports": {"type": "bool", "default": False},
            "devices": {"type": "list", "elements": "str", "default": []},
            "scripts": {"type": "list", "elements": "str", "default": []},
            "own_record": {"type": "bool", "default": False},
            "autodetect": {"type": "bool", "default": False},
            "containers": {"type": "str"},
            "packages": {"type": "str", "required": True},
            "users": {"type": "str"},
            "driver": {"type": "dict"},
            "scratch": {"type": "str"},
            "tcpx": {"type": "bool", "default": False},
        },
        inspect,
    )
