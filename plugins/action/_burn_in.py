"""Private action: the work of the role burn_in, on a host that can submit jobs."""

from collections.abc import Mapping
from typing import Any

from ..module_utils.errors import GpuyardError
from ..plugin_utils.backends.transports.connection import Connection
from ..plugin_utils.burn_in import running
from ..plugin_utils.burn_in.report import as_json, as_table, files, words
from ..plugin_utils.burn_in.variables import OF_A_NODE, PREFIX, read_request
from ..plugin_utils.cluster.playbook.base import Action, TaskVars
from ..plugin_utils.cluster.playbook.variables import misspelt, specification, validated
from ..plugin_utils.jobs.client import Client
from ..plugin_utils.jobs.model import Target
from ..plugin_utils.nccl.variables import check_yaml
from ..plugin_utils.nccl.waiting import Cluster

_ROLE = "burn_in"


class ActionModule(Action):
    def perform(self, arguments: Mapping[str, Any], task_vars: TaskVars) -> dict[str, Any]:
        named = {name: self._templar.template(task_vars[name]) for name in specification(_ROLE) if name in task_vars}
        check_yaml(named, PREFIX)
        given = validated(named, _ROLE)
        request = read_request(given, _of_nodes(task_vars, named))
        reports = list(map(files.writable, given[f"{PREFIX}report"] or ()))
        # A slip in the duration or in gpuyard_expect would pass nodes on an easier test than was meant.
        if slips := list(misspelt({name: None for name in task_vars if name.startswith((PREFIX, "gpuyard_expe"))})):
            raise GpuyardError("\n".join(slips))
        user, folder, clusters = (given[PREFIX + name] for name in ("user", "folder", "clusters"))
        target = Target(host=self.destination(user), folder=folder, cluster=clusters)
        cluster = Cluster(Client(transport=Connection(self), say=self.say), target, self.say, cancels=False)
        if self._task.check_mode:
            self.say(running.describe(cluster, request))
            return {}
        host = task_vars["inventory_hostname"]
        if not target.folder and cluster.shell("id -u", f"reach {host}") == "0":
            raise GpuyardError(
                f"The jobs would be root's, whose home on {host} the nodes do not see. Name an ordinary user in "
                f"{PREFIX}user, or a folder that root can write to on every node in {PREFIX}folder."
            )
        result = running.burn_in(cluster, request)
        self.say(as_table(result))
        files.save(result, reports)
        grave = (text for heading, text in words.remarks(result) if heading != "Note")
        return {"report": as_json(result), "summary": "\n".join([words.headline(result), *grave])}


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
