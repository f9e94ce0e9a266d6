"""Put the registered results of the controller and of every host together, in one pass."""

import json
from collections.abc import Mapping
from typing import Any

from ....module_utils.control.view import view_from_json
from ....module_utils.errors import GpuyardError
from ....module_utils.host.survey import Survey
from ..settings import cluster_settings, host_settings_from_dict
from ..situation import Host, Situation
from . import variables
from .base import TaskVars


def situation_of(task_vars: TaskVars, template: variables.Template) -> Situation:
    looked = task_vars["_gpuyard_control"]
    if "view" not in looked:
        controller = task_vars["groups"]["slurm_controller"][0]
        raise GpuyardError(
            f"The controller {controller} is out of reach, so nothing can be planned: {looked.get('msg')}"
        )
    inventory = variables.inventory_of(task_vars, looked["inventory"])
    given = variables.of_cluster(task_vars, template, inventory.controller)
    reports = results_of(task_vars, "_gpuyard_host")
    return Situation(
        inventory=inventory,
        settings=cluster_settings(given),
        view=view_from_json(looked["view"]),
        hosts={host: host_from_json(each["report"]) for host, each in reports.items() if "report" in each},
        controller_ahead=tuple(looked["ahead"]),
        shared=variables.digests(given),
    )


def host_from_json(text: str) -> Host:
    data = json.loads(text)
    return Host(
        Survey(**data["survey"]), host_settings_from_dict(data["settings"]), tuple(data["ahead"]), data["shared"]
    )


def results_of(task_vars: TaskVars, variable: str) -> dict[str, Mapping[str, Any]]:
    """Return what each host that is still in the play has registered under a name."""
    hostvars = task_vars["hostvars"]
    return {str(host): hostvars[host].get(variable) or {} for host in task_vars["ansible_play_hosts"]}
