"""Private action: the steps of a controller's restore."""

import json
import os
import tempfile
import time
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

from ..module_utils.cluster.host.survey import Survey
from ..module_utils.common.errors import GpuyardError
from ..plugin_utils.cluster.controller_backup import archive
from ..plugin_utils.cluster.controller_backup.decide import Seen, decide, release_of
from ..plugin_utils.cluster.playbook import variables
from ..plugin_utils.cluster.playbook.base import Action, TaskVars
from ..plugin_utils.cluster.playbook.gather import results_of


class ActionModule(Action):
    def perform(self, arguments: Mapping[str, Any], task_vars: TaskVars) -> dict[str, Any]:
        step = arguments["step"]
        if step == "check":
            return self._check(task_vars)
        checked = task_vars["_gpuyard_archive"]
        saved = json.loads(checked["parts"])
        if step == "look":
            parts = [part for part in (*archive.MEMBERS, "compute") if f"slurm_{part}" in task_vars["group_names"]]
            return self._ask(step, {"parts": parts, "since": saved["controller"]["time"]}, task_vars)
        if step == "decide":
            return self._decide(saved, task_vars)
        decision = task_vars["_gpuyard_restore"]
        if step == "stop":
            return self._ask(step, {"running": decision["running"]}, task_vars)
        part = "database" if step == "database" else "controller"
        request = {"kept": decision["kept"], "sha256": saved[part]["sha256"]}
        if step == "controller":
            request |= {name: decision[name] for name in ("first_id", "hold", "ended")}
            request["release"] = release_of(saved[part]["slurm"])
        with tempfile.NamedTemporaryFile(dir="/var/tmp") as copy:
            archive.extract(Path(checked["file"]), part, copy)
            request["file"] = self.send(copy.name)
        return self._ask(step, request, task_vars)

    def _ask(self, step: str, request: Mapping[str, Any], task_vars: TaskVars) -> dict[str, Any]:
        return self.call("_controller_backup", {"step": step, "request": json.dumps(request)}, task_vars)

    def _check(self, task_vars: TaskVars) -> dict[str, Any]:
        if not (given := variables.of_host(task_vars, self._templar.template)["gpuyard_backup_file"]):
            raise GpuyardError("Name the file that backup.yml made: -e gpuyard_backup_file=FILE")
        file = os.path.abspath(os.path.expanduser(given))
        return {"file": file, "parts": json.dumps(archive.verified(Path(file)))}

    def _decide(self, saved: archive.Parts, task_vars: TaskVars) -> dict[str, Any]:
        given = variables.of_host(task_vars, self._templar.template)
        inspected, counted = results_of(task_vars, "_gpuyard_host"), results_of(task_vars, "_gpuyard_census")
        seen = {
            host: Seen(Survey(**json.loads(inspected[host]["report"])["survey"]), json.loads(result["census"]))
            for host, result in counted.items()
            if "census" in result and "report" in inspected.get(host, {})
        }
        replace, lose_jobs = given["gpuyard_restore_replace"], given["gpuyard_restore_lose_jobs"]
        decision = asdict(decide(saved, task_vars["groups"], seen, replace, lose_jobs))
        for warning in decision.pop("warnings"):
            self.warn(warning)
        kept = time.strftime("/var/lib/gpuyard-before-restore-%Y%m%d-%H%M%S", time.gmtime())
        made = time.strftime("%Y-%m-%d %H:%M UTC", time.gmtime(saved["controller"]["time"]))
        what = " and ".join(f"the {part} on {host}" for part, host in decision["parts"].items())
        self.show(f"To be restored as of {made}: {what}. What that replaces is kept there, in {kept}.")
        return {**decision, "kept": kept}
