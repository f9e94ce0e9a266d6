"""The controller's record, made anew from Slurm's files and the nodes' own records after it was lost. Pure."""

from dataclasses import replace

from ...module_utils.cluster.control.store import Stored
from ...module_utils.cluster.host.files import MARK
from ...module_utils.slurm.config import TOPOLOGY_FILE, TOPOLOGY_YAML, load
from .describe import Node
from .needs import Files
from .situation import Situation
from .takeover.keep import found_in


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
    good = _files(situation) if has_files else None
    stored = Stored(nodes, good, key=view.survey.key if has_files else None)
    return replace(situation, view=replace(view, stored=stored), rebuilt=True)


def _files(situation: Situation) -> dict[str, str]:
    """Return those on the controller that gpuyard has written, or that it is about to keep."""
    view = situation.view
    # slurm.conf includes only such files, but Slurm reads a topology whoever put it there.
    read = [name for name in view.on_disk if "/" not in name and name not in (TOPOLOGY_FILE, TOPOLOGY_YAML)]
    kept = found_in(Files(view.on_disk, load(view.on_disk)), situation).files
    texts = view.beside | view.on_disk
    return {name: texts[name] for name in (*read, *kept, *situation.settings.extra_files) if name in texts}
