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
from ..plugin_utils.cluster.settings import HostSettings, host_settings
from ..plugin_utils.cluster.situation import GROUPS

# Ansible imports an action once, and then forks for each host. What is loaded here, no fork has to load again.
registry.modules()
variables.known_names()


class ActionModule(Action):
    def perform(self, arguments: Mapping[str, Any], task_vars: TaskVars) -> dict[str, Any]:
        given, faults = self._variables(task_vars)
        shared = variables.digests({name: value for name, value in given.items() if name in task_vars})
        hints = json.loads(task_vars.get("_gpuyard_control", {}).get("hints", "{}"))
        if kept := hints.get("kept_settings"):
            given["slurm_conf_extra"] = kept | (given["slurm_conf_extra"] or {})
        groups = [group for group in GROUPS if f"slurm_{group}" in task_vars["group_names"]]
        names = json.loads(task_vars.get("_gpuyard_control", {}).get("inventory", "{}"))
        played = groups or given["gpuyard_image_parts"]
        place = Place(task_vars["inventory_hostname"], played, task_vars["groups"], given["packer_build"], **names)
        settings = _settings_of(given, place, task_vars.get("inventory_dir") or ".")
        request = {
            "resolve": _names_to_resolve(task_vars, groups),
            "scripts": hints.get("scripts", []),
            "own_record": not hints.get("has_record", True),
            **_software_request(settings, place),
            **(_hardware_request(settings) if "compute" in groups and not place.baking else {}),
        }
        before = time.time()
        result = self.call("_inspect", request, task_vars)
        if "survey" not in result:
            return result
        survey = Survey(**json.loads(result["survey"])).plus(faults=faults)
        if place.baking and survey.driver_note:
            self.warn(f"gpuyard_driver: {survey.driver_note}")
        report = {
            "survey": survey,
            "settings": settings,
            "ahead": (survey.clock - time.time(), survey.clock - before),
            "shared": shared,
            "runtimes_had": result.get("had_runtimes", []),
            "features_had": result.get("had_features", []),
        }
        return {"report": json.dumps(report, default=vars), **_for_roles(place, settings, survey, result)}

    def _variables(self, task_vars: TaskVars) -> tuple[dict[str, Any], list[str]]:
        """Return the host's variables, and their faults for the preflight, which stops the other hosts too."""
        faults = []
        try:
            for warning in variables.misspelt(task_vars):
                self.warn(warning)
        except GpuyardError as error:
            faults = str(error).splitlines()
        given = variables.of_host(task_vars, self._templar.template)
        if given["packer_build"] and "_gpuyard_control" in task_vars:
            faults.append("packer_build is set in the inventory. Pass -e packer_build=true, or run the playbook image.")
        elif given["packer_build"] and faults:
            raise GpuyardError("\n".join(faults))
        return given, faults


def _settings_of(given: Mapping[str, Any], place: Place, inventory_dir: str) -> HostSettings:
    settings = host_settings(given)
    containers = desired_of(given, place.host_groups, bool(place.groups.get("slurm_login")), inventory_dir)
    tcpx = tcpx_images(given) if given["gpuyard_tcpx"] and "compute" in place.host_groups else None
    features = registry.for_host(given, place)
    return replace(settings, containers=vars(containers) if containers else None, tcpx=tcpx, features=features)


def _software_request(settings: HostSettings, place: Place) -> dict[str, Any]:
    request: dict[str, Any] = {"packages": packages.request(place.host_groups, settings.packages, settings.features)}
    if "users" in settings.features:
        request["users"] = json.dumps(settings.features["users"]["desired"])
    if settings.containers and not place.baking:
        request["containers"] = json.dumps(settings.containers)
    if "gpu_driver" in settings.features:
        request["driver"] = settings.features["gpu_driver"]
    return request


def _hardware_request(settings: HostSettings) -> dict[str, Any]:
    return {
        "tcpx": bool(settings.tcpx),
        "hardware_root": settings.hardware_root,
        "ports": "fabric" in settings.features,
        "devices": [path for path, _ in settings.gres.devices],
        "autodetect": settings.gres.enabled and settings.gres.autodetect,
        "scratch": settings.features.get("job_hooks", {}).get("scratch"),
    }


def _for_roles(place: Place, settings: HostSettings, survey: Survey, result: Mapping[str, Any]) -> dict[str, Any]:
    """Return the fields of `_gpuyard_host` that the roles read."""
    features, had = settings.features, result.get("had_features", [])
    return {
        "baking": place.baking,
        "groups": place.host_groups,
        "family": survey.family,
        "hostname": name_after_roles(features, survey),
        "packages": settings.packages,
        "install": survey.install,
        "buffer_mib": settings.buffer_mib or max(128, min(4096, survey.memory_mib // 8)),
        "has_slurm_user": survey.slurm_ids is not None,
        "has_proof_user": survey.proof_ids is not None,
        "in_service": survey.cluster_name is not None or any("active" in each for each in survey.units.values()),
        "vendors": vendors_of(survey),
        "plugins": [plugin for plugin, found in survey.autodetect.items() if "package" in found],
        "containers": settings.containers is not None or result.get("had_containers", False),
        "runtimes": settings.containers["runtimes"] if settings.containers else [],
        "tcpx": record_text(**settings.tcpx) if settings.tcpx else "",
        "features": features,
        "driver_pending": survey.driver_pending,
        "features_had": had,
        "features_to_undo": registry.to_undo(had, features),
        "features_watched": [path for data in features.values() for path in data.get("watched", ())],
    }


def _names_to_resolve(task_vars: TaskVars, groups: list[str]) -> list[str]:
    looked = task_vars.get("_gpuyard_control", {})
    # srun talks to the nodes itself, so a login host needs all their names. The controller has looked them up.
    return list(looked.get("all_names" if "login" in groups and "controller" not in groups else "server_names", []))
