"""One description of the cluster's nodes: what was accepted before, brought up to date by what is seen now."""

import pickle
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, field, replace
from typing import Any

from ...module_utils.cluster.health import links
from ...module_utils.cluster.host.files import digest
from ...module_utils.cluster.node.reasons import HARDWARE
from ...module_utils.hardware.compare import losses, moves
from ...module_utils.hardware.model import Gpu, Hardware, hardware_from_dict
from ...module_utils.hardware.text import number
from ...module_utils.slurm.config import gpus_in
from ...module_utils.slurm.gres import GresChoices, relevant_problems, scheduled_gpus
from .needs import layout_of
from .ports import Sighting, port_records
from .situation import Host, Situation
from .values import Values

# A new kernel moves MemTotal a little, which is no reason to touch slurm.conf.
_MEMORY_JITTER = 1.04


@dataclass(frozen=True)
class Node:
    """A node as it is stored on the controller. Its parts stay plain data, which thousands of nodes can afford."""

    host: str
    hostname: str
    address: str
    hardware: dict[str, Any]
    gres: dict[str, Any] = field(default_factory=lambda: asdict(GresChoices()))
    options: Values = field(default_factory=dict)

    def gpus(self) -> list[Gpu]:
        return scheduled_gpus(hardware_from_dict(self.hardware), GresChoices(**self.gres))

    def gpu_kind(self) -> str:
        """Return a key that two nodes share only if their `gpus` are the same but for the UUIDs."""
        gpus = [{**gpu, "uuid": None} for gpu in self.hardware.get("gpus", ())]
        return digest(pickle.dumps([gpus, self.hardware.get("problems"), self.gres]))


@dataclass
class Description:
    nodes: dict[str, Node] = field(default_factory=dict)
    # Nodes that keep their old description and are drained, with what they lost.
    lost: dict[str, list[str]] = field(default_factory=dict)
    # Nodes that are unfit for jobs until their new description is in force.
    moved: dict[str, list[str]] = field(default_factory=dict)
    # Nodes with an RDMA port that the health check will drain them for.
    bad_ports: dict[str, list[str]] = field(default_factory=dict)
    errors: list[str] = field(default_factory=list)


def stored_nodes(situation: Situation) -> dict[str, Node]:
    return {name: Node(**data) for name, data in situation.view.stored.nodes.items()}


def describe(situation: Situation) -> Description:
    inventory, known = situation.inventory, stored_nodes(situation)
    compute = inventory.members["compute"]
    description = Description()
    for name, node in known.items():
        # Only a run that takes in the whole inventory removes a node.
        if node.host not in situation.hosts if node.host in compute else inventory.limited:
            description.nodes[name] = node
    accepted = set(situation.settings.accept_hardware)
    earlier_names = {node.host: name for name, node in known.items()}
    with_fabric = {}
    for host in sorted(compute.intersection(situation.hosts)):
        name = inventory.node_name_of(host)
        # A renamed node still answers for what it had.
        old_name = name if name in known else earlier_names.get(host, name)
        accept = bool({name, old_name, host} & accepted)
        _describe_node(description, situation, host, old_name, known.get(old_name), accept)
        seen, old = situation.hosts[host], known.get(old_name)
        if "fabric" in seen.settings.features and name in description.nodes and old_name not in description.lost:
            found, ignore = hardware_from_dict(seen.survey.hardware or {}), seen.settings.features["fabric"]["ignore"]
            with_fabric[name] = Sighting(found, ignore, old.hardware if old else {}, accept)
    _describe_ports(description, situation, with_fabric)
    strangers = accepted - compute - description.nodes.keys()
    if strangers:
        description.errors.append(f"gpuyard_accept_hardware: {', '.join(sorted(strangers))} is no compute node.")
    return description


def _describe_node(
    description: Description, situation: Situation, host: str, old_name: str, old: Node | None, accept: bool
) -> None:
    name, seen = situation.inventory.node_name_of(host), situation.hosts[host]
    choices, address = seen.settings.gres, situation.inventory.address_of(host)
    if old and not accept and _is_as_recorded(old, seen):
        # Nearly every node of a large cluster is, and the rest would only arrive at its record again.
        description.nodes[name] = _node(host, address, seen, old.hardware, old)
        return
    found = hardware_from_dict(seen.survey.hardware or {})
    if seen.survey.driver_awaited:
        # The roles install it first, and the node is then inspected and described again.
        found = replace(found, problems=[])
    absent = [path for path, _ in choices.devices if choices.enabled and path not in seen.survey.devices]
    in_force = hardware_from_dict(old.hardware) if old else None
    recorded = _scheduled_part(in_force, choices) if in_force else None
    if old and recorded and not accept:
        lost = losses(recorded, found) or _missing_files(old, lambda path: path in absent)
        if lost:
            description.nodes[old_name], description.lost[old_name] = replace(old, host=host), lost
            return
    description.errors += [
        f"{host}: slurm_gres_gpu_devices lists {path}, which does not exist there."
        for path in absent
        if not seen.survey.driver_awaited
    ]
    if not (found.cpus and found.memory_mib):
        description.errors.append(f"{host}: no CPUs or memory found below {seen.settings.hardware_root}.")
        return
    description.errors += _faults_of_new_gpus(situation, host, found, old, accept)
    if old and in_force and (unfit := _unfit_until_applied(old, in_force, found, seen)):
        description.moved[old_name] = unfit
    hardware = _scheduled_part(found, choices)
    if recorded and not accept:
        hardware = _steadied(hardware, recorded, situation.settings.memory_percent)
    elif accept:
        hardware = links.accepted(hardware)
    description.nodes[name] = _node(host, address, seen, _plain(hardware), old)


def _unfit_until_applied(old: Node, in_force: Hardware, found: Hardware, seen: Host) -> list[str]:
    """Return how the node differs from the files in force. Even an accepted loss counts until they are replaced."""
    gone = losses(in_force, found) or _missing_files(old, lambda path: path not in seen.survey.devices)
    return moves(in_force, found) or gone


def _faults_of_new_gpus(situation: Situation, host: str, found: Hardware, old: Node | None, accept: bool) -> list[str]:
    """Return what speaks against a node that is new, or whose GPUs are chosen or accepted anew."""
    name, choices = situation.inventory.node_name_of(host), situation.hosts[host].settings.gres
    faults = []
    if old is None or accept or (old.gres["enabled"], old.gres["devices"]) != (choices.enabled, choices.devices):
        faults += _refusals(host, name, found, choices, accept)
    if old is None and (situation.rebuilt or situation.original) and not accept:
        faults += _shortfalls(host, name, found, choices, situation)
    return faults


def _is_as_recorded(old: Node, seen: Host) -> bool:
    """Return whether Slurm gets all of a sound node's GPUs, and the node has exactly what its record says."""
    found, choices = seen.survey.hardware or {}, seen.settings.gres
    is_plain = choices.enabled and not choices.devices and old.gres == vars(choices)
    is_sound = bool(found.get("cpus") and found.get("memory_mib")) and not found.get("problems")
    return is_plain and is_sound and _without_ports(old.hardware) == _without_ports(found) | {"warnings": []}


def _without_ports(hardware: Mapping[str, Any]) -> dict[str, Any]:
    """Ports are recorded only where the fabric is watched, and by rules of their own."""
    return {key: value for key, value in hardware.items() if key not in ("ports", "port_problems")}


def _describe_ports(description: Description, situation: Situation, seen: Mapping[str, Sighting]) -> None:
    others = [node.hardware for name, node in description.nodes.items() if name not in seen] if seen else []
    for name, record in port_records(seen, others).items():
        node, live = description.nodes[name], situation.view.nodes.get(name)
        description.nodes[name] = replace(node, hardware=node.hardware | record.fields)
        # Draining is left to the health check, whose cap keeps one dead switch from emptying the cluster.
        if record.faults and live and live.reason.startswith(HARDWARE) and name not in description.moved:
            description.lost[name] = record.faults
        elif record.faults:
            description.bad_ports[name] = record.faults


def _missing_files(node: Node, is_missing: Callable[[str], bool]) -> list[str]:
    """Name the missing device files of a manual list, whose entries detection may know nothing of."""
    listed = node.gres["devices"] if node.gres["enabled"] else []
    return [f"{path} is missing" for path, _ in listed if is_missing(path)]


def _plain(hardware: Hardware) -> dict[str, Any]:
    return {
        **vars(hardware),
        "gpus": [dict(vars(gpu)) for gpu in hardware.gpus],
        "problems": [dict(vars(problem)) for problem in hardware.problems],
        "cpus": hardware.cpus and dict(vars(hardware.cpus)),
    }


def _node(host: str, address: str, seen: Host, hardware: Mapping[str, Any], old: Node | None) -> Node:
    plain = _without_ports(hardware)
    node = Node(host, seen.survey.hostname, address, plain, dict(vars(seen.settings.gres)), seen.settings.node_options)
    return old if old is not None and old == node else node


def _refusals(host: str, name: str, found: Hardware, choices: GresChoices, accept: bool) -> list[str]:
    """Return an error for each broken card of a node whose GPUs are about to be scheduled for the first time."""
    if choices.devices:
        way_out = "Mend it, or list only sound GPUs in slurm_gres_gpu_devices."
    elif accept:
        return []
    else:
        way_out = f"Mend it, or go without by passing -e gpuyard_accept_hardware={name}."
    return [f"{host}: {problem.message} {way_out}" for problem in relevant_problems(found, choices)]


def _shortfalls(host: str, name: str, found: Hardware, choices: GresChoices, situation: Situation) -> list[str]:
    """Compare a node that has no record, as in a takeover, with what slurm.conf gives it."""
    keys = situation.nodes_on_disk.get(name, {})
    cpus = found.cpus.sockets * found.cpus.cores_per_socket * found.cpus.threads_per_core if found.cpus else 0
    return [
        f"{host}: it has {now} {what}, and slurm.conf gives it {then}. "
        f"Mend it, or pass -e gpuyard_accept_hardware={name}."
        for what, now, then in (
            ("GPUs", len(scheduled_gpus(found, choices)), gpus_in(keys) if choices.enabled else 0),
            ("CPUs", cpus, layout_of(keys)[-1]),
            ("MiB of memory", found.memory_mib or 0, number(keys.get("realmemory", "")) or 0),
        )
        if now < then
    ]


def _scheduled_part(hardware: Hardware, choices: GresChoices) -> Hardware:
    """Return the hardware without the GPUs that Slurm does not get, which may come and go."""
    wanted = {gpu.id for gpu in scheduled_gpus(hardware, choices)}
    gpus = [gpu for gpu in hardware.gpus if gpu.id in wanted]
    return replace(hardware, gpus=gpus, problems=relevant_problems(hardware, choices), warnings=[])


def _steadied(found: Hardware, recorded: Hardware, memory_percent: int) -> Hardware:
    """Keep what a silent vendor tool, a link that is down or a new kernel would otherwise change."""
    before: Mapping[str, Gpu] = {gpu.id: gpu for gpu in recorded.gpus}
    same_set = list(before) == [gpu.id for gpu in found.gpus]
    gpus = []
    for gpu in found.gpus:
        old = before.get(gpu.id, gpu)
        if old.type == gpu.type and old != gpu:
            fewer_links = same_set and sum(gpu.links or [-2]) < sum(old.links or [-2])
            gpu = replace(
                gpu,
                memory_mib=gpu.memory_mib or old.memory_mib,
                uuid=gpu.uuid or old.uuid,
                placement=gpu.placement or old.placement,
                links=old.links if fewer_links else gpu.links,
                pcie_width=old.pcie_width or gpu.pcie_width,
                pcie_expected_width=old.pcie_expected_width or gpu.pcie_expected_width,
            )
        gpus.append(gpu)
    now, then = found.memory_mib or 0, recorded.memory_mib or 0
    return replace(
        found,
        gpus=gpus,
        uneven_links_accepted=same_set and recorded.uneven_links_accepted,
        memory_mib=then if then * memory_percent // 100 <= now <= then * _MEMORY_JITTER else now,
        # A problem that nobody has accepted stays out of the record, and so fails the proof.
        problems=[problem for problem in found.problems if problem in recorded.problems],
    )
