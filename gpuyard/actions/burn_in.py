"""Private action: the work of the role burn_in, on a host that can submit jobs."""

from collections.abc import Mapping
from typing import Any

from ansible_collections.gpuyard.cluster.plugins.module_utils.common.errors import GpuyardError
from ansible_collections.gpuyard.cluster.plugins.plugin_utils.cluster.playbook.base import TaskVars
from ansible_collections.gpuyard.cluster.plugins.plugin_utils.cluster.playbook.variables import validated

from gpuyard.actions.base import LoggingAction, misspellings
from gpuyard.burn_in import runner
from gpuyard.burn_in.report import as_json, as_table, messages, save, writable
from gpuyard.burn_in.request import NodeOptions, Request
from gpuyard.client.client import Client
from gpuyard.core.run import Target
from gpuyard.formats.nccl.run.waiting import Cluster
from gpuyard.formats.nccl.variables import check_yaml, filled
from gpuyard.target.transports.connection import Connection

_ROLE = "burn_in"
PREFIX = "gpuyard_burn_in_"
# They describe a node, and site.yml reads them too.
OF_A_NODE = ("gpuyard_expect", "gpuyard_load_test_image")


class ActionModule(LoggingAction):
    def perform(self, arguments: Mapping[str, Any], task_vars: TaskVars) -> dict[str, Any]:
        named = self.templated(_ROLE, task_vars)
        check_yaml(named, PREFIX)
        given = validated(named, _ROLE)
        request = read_request(given, _of_nodes(task_vars, named))
        reports = list(map(writable, given[f"{PREFIX}report"] or ()))
        # A slip in the duration or in gpuyard_expect would pass nodes on an easier test than was meant.
        if slips := misspellings(task_vars, PREFIX, "gpuyard_expe"):
            raise GpuyardError("\n".join(slips))
        user, folder, clusters = (given[PREFIX + name] for name in ("user", "folder", "clusters"))
        target = Target(host=self.destination(user), folder=folder, cluster=clusters)
        cluster = Cluster(Client(transport=Connection(self)), target, cancels=False)
        if self._task.check_mode:
            self.show(runner.describe(cluster, request))
            return {}
        host = task_vars["inventory_hostname"]
        if not target.folder and cluster.shell("id -u", f"reach {host}") == "0":
            raise GpuyardError(
                f"The jobs would be root's, whose home on {host} the nodes do not see. Name an ordinary user in "
                f"{PREFIX}user, or a folder that root can write to on every node in {PREFIX}folder."
            )
        result = runner.burn_in(cluster, request)
        self.show(as_table(result))
        save(result, reports)
        grave = (text for heading, text in messages.remarks(result) if heading != "Note")
        return {"report": as_json(result), "summary": "\n".join([messages.headline(result), *grave])}


def _of_nodes(task_vars: TaskVars, named: Mapping[str, Any]) -> dict[str, dict[str, Any]]:
    """Return the variables OF_A_NODE of each compute node in the inventory, by its name in Slurm."""
    here = task_vars["hostvars"][task_vars["inventory_hostname"]]
    # `hostvars` lacks a play's own variables, which count for every node.
    of_play = {name: named[name] for name in OF_A_NODE if name in named and named[name] != here.get(name)}
    found = {}
    for host in task_vars["groups"].get("slurm_compute", ()):
        own = task_vars["hostvars"][host]
        try:
            values = validated({**{name: own.get(name) for name in OF_A_NODE}, **of_play}, _ROLE)
        except GpuyardError as error:
            raise GpuyardError(f"{host}: {error}") from None
        found[str(own.get("slurm_compute_node_name") or host)] = values
    return found


def read_request(variables: Mapping[str, Any], of_nodes: Mapping[str, Mapping[str, Any]]) -> Request:
    """Read the role's variables. `of_nodes` has OF_A_NODE for each node that the inventory knows."""
    return filled(
        Request,
        {name: value for name, value in variables.items() if name.startswith(PREFIX)},
        PREFIX,
        options=_node_options(variables),
        node_options={node: _node_options(own) for node, own in of_nodes.items()},
    )


def _node_options(variables: Mapping[str, Any]) -> NodeOptions:
    expect = variables.get("gpuyard_expect") or {}
    for key, count in expect.items():
        if count is not None and count < 0:
            raise GpuyardError(f"gpuyard_expect.{key}: found {count}, but it must be at least 0.")
    return NodeOptions(expect, variables.get("gpuyard_load_test_image"))
