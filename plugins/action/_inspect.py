"""Private action: read one host's variables and state. Roles use the plain fields; the planner uses `report`."""

import json
import time
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from ..module_utils.cluster.containers.layout import record_text
from ..module_utils.cluster.host import packages
from ..module_utils.cluster.host.survey import Survey
from ..module_utils.common.errors import GpuyardError
from ..plugin_utils.cluster.containers import desired_of, tcpx_images
from ..plugin_utils.cluster.features import registry
from ..plugin_utils.cluster.features.feature import Place
from ..plugin_utils.cluster.features.host_names import name_after_roles
from ..plugin_utils.cluster.playbook import variables
from ..plugin_utils.cluster.playbook.base import Action, TaskVars
from ..plugin_utils.cluster.preparation import vendors_of
from ..plugin_utils.cluster.settings import host_settings
from ..plugin_utils.cluster.situation import GROUPS

# Ansible imports an action once, and then forks for each host. What is loaded here, no fork has to load again.
registry.modules()
variables.known_names()


class ActionModule(Action):
    def perform(self, arguments: Mapping[str, Any], task_vars: TaskVars) -> dict[str, Any]:
        slips = []
        try:
            for warning in variables.misspelt(task_vars):
                self.warn(warning)
        except GpuyardError as error:
            # For the preflight, which stops the other hosts too.
            slips = str(error).splitlines()
        given = variables.of_host(task_vars, self._templar.template)
        if slips and given["packer_build"]:
            raise GpuyardError("\n".join(slips))
        shared = variables.digests({name: value for name, value in given.items() if name in task_vars})
        hints = json.loads(task_vars.get("_gpuyard_control", {}).get("hints", "{}"))
        if kept := hints.get("kept_settings"):
            given["slurm_conf_extra"] = kept | (given["slurm_conf_extra"] or {})
        settings, baking = host_settings(given), given["packer_build"]
        groups = [group for group in GROUPS if f"slurm_{group}" in task_vars["group_names"]]
        request: dict[str, Any] = {"resolve": _names_to_resolve(task_vars, groups)}
        request |= {"scripts": hints.get("scripts", []), "own_record": not hints.get("has_record", True)}
        played = groups or given["gpuyard_image_parts"]
        has_login = bool(task_vars["groups"].get("slurm_login"))
        desired = desired_of(given, played, has_login, task_vars.get("inventory_dir") or ".")
        images = tcpx_images(given) if given["gpuyard_tcpx"] and "compute" in played else None
        names = json.loads(task_vars.get("_gpuyard_control", {}).get("inventory", "{}"))
        on = registry.for_host(
            given, Place(task_vars["inventory_hostname"], played, task_vars["groups"], baking, **names)
        )
        settings = replace(settings, containers=vars(desired) if desired else None, tcpx=images, features=on)
        request["packages"] = packages.request(played, settings.packages, on)
        if "users" in on:
            request["users"] = json.dumps(on["users"]["desired"])
        if desired and not baking:
            request["containers"] = json.dumps(vars(desired))
        if "compute" in groups and not baking:
            request["tcpx"] = bool(images)
            request["hardware_root"] = settings.hardware_root
            request["ports"] = "fabric" in on
            request["devices"] = [path for path, _ in settings.gres.devices]
            request["autodetect"] = settings.gres.enabled and settings.gres.autodetect
            request["scratch"] = on.get("job_hooks", {}).get("scratch")
        if "gpu_driver" in on:
            request["driver"] = on["gpu_driver"]
        before = time.time()
        result = self.call("_inspect", request, task_vars)
        if "survey" not in result:
            return result
        survey = Survey(**json.loads(result["survey"])).plus(faults=slips)
        if baking and survey.driver_note:
            self.warn(f"gpuyard_driver: {survey.driver_note}")
        report = {
            "survey": survey,
            "settings": settings,
            "ahead": (survey.clock - time.time(), survey.clock - before),
            "shared": shared,
            "runtimes_had": result.get("had_runtimes", []),
            "features_had": result.get("had_features", []),
        }
        return {
            "report": json.dumps(report, default=vars),
            "baking": baking,
            "groups": played,
            "family": survey.family,
            "hostname": name_after_roles(on, survey),
            "packages": settings.packages,
            "install": survey.install,
            "buffer_mib": settings.buffer_mib or max(128, min(4096, survey.memory_mib // 8)),
            "has_slurm_user": survey.slurm_ids is not None,
            "has_proof_user": survey.proof_ids is not None,
            "in_service": survey.cluster_name is not None or any("active" in each for each in survey.units.values()),
            "vendors": vendors_of(survey),
            "plugins": [plugin for plugin, found in survey.autodetect.items() if "package" in found],
            "containers": desired is not None or result.get("had_containers", False),
            "runtimes": desired.runtimes if desired else [],
            "tcpx": record_text(**images) if images else "",
            "features": on,
            "driver_pending": survey.driver_pending,
            "features_had": result.get("had_features", []),
            "features_to_undo": registry.to_undo(result.get("had_features", []), on),
            "features_watched": [path for data in on.values() for path in data.get("watched", ())],
        }


def _names_to_resolve(task_vars: TaskVars, groups: list[str]) -> list[str]:
    looked = task_vars.get("_gpuyard_control", {})
    # srun talks to the nodes itself, so a login host needs all their names. The controller has looked them up.
    return list(looked.get("all_names" if "login" in groups and "controller" not in groups else "server_names", []))
