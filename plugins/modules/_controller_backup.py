"""Private module: one step of a controller's backup or restore."""

from __future__ import annotations

DOCUMENTATION = r"""
module: _controller_backup
short_description: Do one step of a controller's backup or restore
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
  ansible.builtin.import_playbook: gpuyard.cluster.backup
"""

import json
import os
import shutil
import tempfile
from pathlib import Path
from typing import Any

from ..module_utils.cluster.controller_backup import census, database, restoring, saving
from ..module_utils.cluster.host import files, software
from ..module_utils.common.ansible_module import serve
from ..module_utils.common.errors import GpuyardError


def pack(part: str, reader: int) -> dict[str, Any]:
    """Only `reader`, the user that Ansible logs in as, can fetch the file."""
    folder = Path(tempfile.mkdtemp(prefix="gpuyard-backup-", dir="/var/tmp"))
    try:
        path, facts = folder / part, {"slurm": software.installed_slurm()}
        if part == "controller":
            facts |= saving.save(path)
        else:
            database.save(path)
        facts["sha256"] = files.sha256_of(path)
        for each in (path, folder):
            os.chown(each, reader, -1)
    except BaseException:
        shutil.rmtree(folder)
        raise
    return {"path": str(path), "facts": json.dumps(facts)}


def work(arguments: dict[str, Any], check_mode: bool) -> dict[str, Any]:
    step, request = arguments["step"], json.loads(arguments["request"])
    if step == "look":
        return {"census": json.dumps(census.look(**request))}
    if step == "pack":
        return pack(**request)
    if step == "stop":
        restoring.stop(**request)
        return {"changed": True}
    file, kept = Path(request.pop("file")), Path(request.pop("kept"))
    if files.sha256_of(file) != request.pop("sha256"):
        raise GpuyardError("A part of the backup was damaged on its way to this host. Is its disk full? Run again.")
    if step == "key":
        restoring.install_key(file, kept)
    elif step == "database":
        database.restore(file, kept)
    else:
        restoring.restore(file, kept, **request)
    return {"changed": True}


if __name__ == "__main__":
    serve({"step": {"type": "str", "required": True}, "request": {"type": "str", "required": True}}, work)
