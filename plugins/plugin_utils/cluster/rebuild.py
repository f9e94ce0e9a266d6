"""The controller's record, made anew from Slurm's files and the nodes' own records after it was lost. Pure."""

from dataclasses import replace

from ...module_utils.control.store import Stored
from ...module_utils.host.files import MARK
from ...module_utils.slurm.config import TOPOLOGY_FILE, TOPOLOGY_YAML
from .describe import Node
from .situation import Situation


def with_record(situation: Situation) -> Situation:
    """Each node answers for the hardware that it has on record, as if nothing had been lost."""
    view = situation.view
    if view.stored.good or view.stored.pending or situation.original:
        return situation
    has_files = MARK in view.on_disk.get("slurm.conf", "")
    nodes = {}
    for name in situation.inventory.members["compute"] & situation.hosts.keys():
        host = situation.hosts[name]
        if record := host.survey.own_record:
            address, settings = situation.inventory.address_of(name), host.settings
            node = Node(
                name, host.survey.hostname, address, record["hardware"], vars(settings.gres), settings.node_options
            )
            nodes[record["name"]] = vars(node)
    if not (has_files or nodes):
        return situation
    extra = {name: text for name, text in view.beside.items() if name in situation.settings.extra_files}
    good = {name: text for name, text in view.on_disk.items() if _is_ours(name)} | extra if has_files else None
    stored = Stored(nodes, good, key=view.survey.key if has_files else None)
    return replace(situation, view=replace(view, stored=stored), rebuilt=True)


def _is_ours(name: str) -> bool:
    """slurm.conf includes only files that gpuyard has written, but Slurm reads a topology whoever put it there."""
    return "/" not in name and name not in (TOPOLOGY_FILE, TOPOLOGY_YAML)
