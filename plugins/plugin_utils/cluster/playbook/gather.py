"""Put the registered results of the controller and of every host together, in one pass."""

import gc
import json
from collections.abc import Mapping
from typing import Any

from ....module_utils.cluster.control.view import view_from_json
from ....module_utils.cluster.host.survey import Survey
from ....module_utils.common.errors import GpuyardError
from ..settings import cluster_settings, host_settings_from_dict
from ..situation import Host, Situation
from . import variables
from .base import TaskVars


def situation_of(task_vars: TaskVars, template: variables.Template) -> Situation:
    # A worker is short-lived, and the collector would walk thousands of nodes again and again.
    gc.disable()
    looked = task_vars["_gpuyard_control"]
    if "view" not in looked:
        controller = task_vars["groups"]["slurm_controller"][0]
        raise GpuyardError(
            f"The controller {controller} is out of reach, so nothing can be planned: {looked.get('msg')}"
        )
    inventory = variables.inventory_of(task_vars, looked["inventory"])
    given = variables.of_cluster(task_vars, template, inventory.controller)
    reports = results_of(task_vars, "_gpuyard_host")
    view = view_from_json(looked["view"])
    recorded = {node["host"]: node["hardware"] for node in view.stored.nodes.values()}
    return Situation(
        inventory=inventory,
        settings=cluster_settings(given, inventory.groups),
        view=view,
        hosts={host: _host(each["report"], recorded.get(host)) for host, each in reports.items() if "report" in each},
        controller_ahead=tuple(looked["ahead"]),
        shared=variables.digests(given),
        variables=given,
    )


def _host(report: str, recorded: dict[str, Any] | None) -> Host:
    data = json.loads(report)
    found = data["survey"]["hardware"]
    if found and recorded and found["gpus"] == recorded["gpus"]:
        # One copy instead of two, which counts at thousands of nodes.
        found["gpus"] = recorded["gpus"]
    survey, settings = Survey(**data["survey"]), host_settings_from_dict(data["settings"])
    return Host(survey, settings, tuple(data["ahead"]), data["shared"], data["features_had"], data["runtimes_had"])


def results_of(task_vars: TaskVars, variable: str) -> dict[str, Mapping[str, Any]]:
    """Return what each host that is still in the play has registered under a name."""
    hostvars = task_vars["hostvars"]
    return {str(host): hostvars[host].get(variable) or {} for host in task_vars["ansible_play_hosts"]}
