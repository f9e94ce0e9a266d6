"""Action of the module slurm_config: render and check, on the Ansible machine."""

import json
from collections.abc import Mapping
from typing import Any

from ..module_utils.common.errors import GpuyardError
from ..module_utils.hardware.model import hardware_from_dict
from ..module_utils.slurm.release import NEWEST, OLDEST, parse_release
from ..plugin_utils.cluster.check import check
from ..plugin_utils.cluster.describe import Node
from ..plugin_utils.cluster.playbook.base import Action, TaskVars
from ..plugin_utils.cluster.playbook.variables import specification, validated
from ..plugin_utils.cluster.render import DEFAULT_CLUSTER_NAME, Cluster, render
from ..plugin_utils.cluster.settings import cluster_settings, host_settings
from ..plugin_utils.cluster.values import check_name

_OPTIONS = {
    "slurm_version": {"type": "str", "required": True},
    "controller": {"type": "str", "required": True},
    "nodes": {"type": "dict", "required": True},
    "variables": {"type": "dict", "default": {}},
}


class ActionModule(Action):
    _requires_connection = False

    def perform(self, arguments: Mapping[str, Any], task_vars: TaskVars) -> dict[str, Any]:
        _, typed = self.validate_argument_spec(_OPTIONS)  # type: ignore[no-untyped-call]
        given = json.loads(json.dumps(typed, default=str))
        release = parse_release(given["slurm_version"])
        if release < OLDEST:
            raise GpuyardError(f"slurm_version: Slurm {release} is too old. Give {OLDEST} to {NEWEST}.")
        unknown = given["variables"].keys() - specification().keys()
        errors = [f"variables: gpuyard does not know {name}." for name in sorted(unknown)]
        controller = check_name("controller", given["controller"], errors)
        for name, hardware in given["nodes"].items():
            check_name("nodes", name, errors)
            if not _is_detected(hardware):
                errors.append(f"nodes.{name}: give the fact gpuyard_hardware, as the module gpu_facts sets it.")
        if errors:
            raise GpuyardError("\n".join(errors))
        variables = validated(given["variables"])
        settings, own = cluster_settings(variables), host_settings(variables)
        nodes = {
            name: Node(name, name, name, each, vars(own.gres), own.node_options)
            for name, each in given["nodes"].items()
        }
        files = render(Cluster(settings.name or DEFAULT_CLUSTER_NAME, release, controller, controller, settings), nodes)
        findings = check(files, release)
        if any(finding.severity == "error" for finding in findings):
            raise GpuyardError("\n".join(map(str, findings)))
        for finding in findings:
            self.warn(str(finding))
        return {"files": files}


def _is_detected(given: Any) -> bool:
    try:
        hardware = hardware_from_dict(given)
    except (TypeError, AttributeError):
        return False
    return hardware.cpus is not None and isinstance(hardware.memory_mib, int)
