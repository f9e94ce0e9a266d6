"""Private action: the steps of a controller's backup."""

import json
import os
import shlex
import shutil
import tempfile
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ..module_utils.common.errors import GpuyardError
from ..plugin_utils.cluster.controller_backup import archive
from ..plugin_utils.cluster.playbook import variables
from ..plugin_utils.cluster.playbook.base import Action, TaskVars


class ActionModule(Action):
    def perform(self, arguments: Mapping[str, Any], task_vars: TaskVars) -> dict[str, Any]:
        begun, step = task_vars.get("_gpuyard_backup", {}), arguments["step"]
        try:
            if step == "begin":
                return self._begin(task_vars)
            draft, file = Path(begun["draft"]), Path(begun["file"])
            return self._finish(draft, file, task_vars) if step == "finish" else self._fetch(step, draft, task_vars)
        except BaseException as error:
            # It holds the munge key.
            if step != "begin":
                shutil.rmtree(begun["draft"], ignore_errors=True)
            if isinstance(error, OSError):
                raise GpuyardError(f"No backup was made: {error}. Check gpuyard_backup_file.") from None
            raise

    def _begin(self, task_vars: TaskVars) -> dict[str, Any]:
        given = variables.of_host(task_vars, self._templar.template)["gpuyard_backup_file"]
        name = time.strftime("controller-%Y%m%d-%H%M%S.tar", time.gmtime())
        file = Path(os.path.abspath(os.path.expanduser(given or "~/gpuyard-backups")))
        if not given or given.endswith("/") or file.is_dir():
            file /= name
        if os.path.lexists(file):
            raise GpuyardError(f"{file} exists, and a backup replaces nothing. Give another name, or a folder.")
        if self._task.check_mode:
            self.show(f"The backup would go to {file}.")
            return {}
        file.parent.mkdir(0o700, parents=True, exist_ok=True)
        return {"file": str(file), "draft": tempfile.mkdtemp(prefix=".gpuyard-backup-", dir=file.parent)}

    def _fetch(self, part: str, draft: Path, task_vars: TaskVars) -> dict[str, Any]:
        # Ansible's own fetch reads a file of root's into memory, so the file is handed to the user who logs in.
        said = self._as_login("id -u").split()
        request = json.dumps({"part": part, "reader": int(said[-1])})
        packed = self.call("_controller_backup", {"step": "pack", "request": request}, task_vars)
        if "path" not in packed:
            raise GpuyardError(f"No backup was made. {packed.get('msg')}")
        try:
            self._connection.fetch_file(packed["path"], str(draft / archive.MEMBERS[part]))
        finally:
            self._as_login(f"rm -rf {shlex.quote(os.path.dirname(packed['path']))}")
        (draft / f"{part}.json").write_text(packed["facts"])
        return {}

    def _as_login(self, command: str) -> str:
        return str(self._low_level_execute_command(command, sudoable=False)["stdout"])  # type: ignore[no-untyped-call]

    def _finish(self, draft: Path, file: Path, task_vars: TaskVars) -> dict[str, Any]:
        parts = {}
        for part in (part for part in archive.MEMBERS if task_vars["groups"].get(f"slurm_{part}")):
            if not (draft / f"{part}.json").exists():
                raise GpuyardError(f"No backup was made, since the host of slurm_{part} was not part of the run.")
            parts[part] = json.loads((draft / f"{part}.json").read_text())
        archive.write(draft, parts, file)
        shutil.rmtree(draft)
        history = "the accounting database" if "database" in parts else "no accounting database"
        self.show(f"Saved and verified {file}: {len(parts['controller']['jobs'])} jobs in the queue, and {history}.")
        return {"changed": True}
