"""Which GPUs a model would get, for a context that does not say."""

import contextlib
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from ansible_collections.gpuyard.cluster.plugins.module_utils.common.errors import GpuyardError
from ansible_collections.gpuyard.cluster.plugins.module_utils.hardware.detect import detect
from ansible_collections.gpuyard.cluster.plugins.module_utils.hardware.snapshot import take_snapshot

from gpuyard.client.backends import Node
from gpuyard.client.client import Client
from gpuyard.core.run import Target
from gpuyard.formats.models.context.k8s import vendor_of
from gpuyard.formats.models.context.merge import Context
from gpuyard.formats.models.context.settings import K8sSettings
from gpuyard.formats.models.model import Machine
from gpuyard.formats.models.run.k8s import target_for
from gpuyard.log import logger

_ARCHITECTURES = {
    "gfx906": ("mi50", "mi60"),
    "gfx908": ("mi100",),
    "gfx90a": ("mi210", "mi250", "mi250x"),
    "gfx942": ("mi300a", "mi300x", "mi308x", "mi325x"),
    "gfx950": ("mi350x", "mi355x"),
}
_CPU_LABEL = "kubernetes.io/arch="
_VENDORS = {"AMD": r"amd|mi\d|gfx|rx\d|prow\d|w\d{4}", "NVIDIA": r"nvidia|tesla|[rg]tx|g?[abhklptv]\d"}


def machine_for(context: Context, client: Client, target: Target, dry_run: bool) -> Machine:
    """The machine that the context's models run on. A dry run asks no other machine."""
    machine = _gpus_for(context, client, target, dry_run)
    if dry_run or not target.host or context.target == "k8s":
        return machine
    # A build needs no cluster, and a run stops at a host that is away.
    with contextlib.suppress(GpuyardError):
        reply = client.transport(target).execute("uname -m")
        machine = replace(machine, cpu=reply.output.decode(errors="replace").strip())
    return machine


def _gpus_for(context: Context, client: Client, target: Target, dry_run: bool) -> Machine:
    elsewhere = context.target != "docker" or bool(target.host)
    if not elsewhere:
        return _unless_of_another_vendor(this_machine(), context)
    if context.target == "k8s":
        return _of_cluster(context, client, target, dry_run)
    if not dry_run:
        slurm = context.settings(None, Machine()).slurm
        try:
            return _unless_of_another_vendor(of_target(client, target, slurm.partition, slurm.gpu_type), context)
        except GpuyardError as error:
            if not context.vendor:
                logger.warning(
                    f"the target did not say which GPUs it has, so this machine's vendor is assumed: {error}"
                )
    elif not context.vendor:
        logger.warning('the target was not asked which GPUs it has. Without "gpu_vendor", this machine\'s is assumed.')
    # How many GPUs this machine has, and of which model, says nothing about the target.
    return Machine(context.vendor or this_machine().vendor)


def _of_cluster(context: Context, client: Client, target: Target, dry_run: bool) -> Machine:
    """Describe Kubernetes's GPUs as far as known. Users may not list nodes, or none may have GPUs yet."""
    settings = context.settings(None, Machine())
    k8s, found, reason = settings.k8s, Machine(context.vendor), "a dry run does not ask the nodes"
    if not dry_run:
        try:
            found = _of_nodes(client.nodes(target_for(k8s, target)), k8s, context.vendor)
            reason = "the nodes show no GPUs"
        except GpuyardError as error:
            reason = f"the nodes could not be listed ({' '.join(str(error).split())})"
    if not (found.vendor or found.mixed) and settings.gpus_per_node:
        logger.warning(f'the GPUs\' vendor is unknown, since {reason}. Give "gpu_vendor", if a model needs GPUs.')
    return found


def _of_nodes(nodes: Sequence[Node], k8s: K8sSettings, vendor: str) -> Machine:
    """Return what holds for every node with GPUs that the pods could get."""
    labels = {f"{key}={value}" for key, value in k8s.placement.selector.items()}
    allowed = [node for node in nodes if labels <= set(node.features)]
    nodes = [node for node in allowed if node.gpus]
    if k8s.gpu_resource:
        nodes = [node for node in nodes if k8s.gpu_resource in node.partitions]
    vendors = {vendor} if vendor else {vendor_of(resource) for node in nodes for resource in node.partitions}
    architectures = {_of_type(kind.replace("-", "_")).architecture for n in nodes for kind in n.gpu_types or [""]}
    cpus = {
        each.partition("=")[2] for node in nodes or allowed for each in node.features if each.startswith(_CPU_LABEL)
    }
    return Machine(
        min(vendors) if len(vendors) == 1 else "",
        min((node.gpus for node in nodes), default=None),
        architectures.pop() if len(architectures) == 1 else "",
        mixed=len(vendors) > 1,
        cpu=cpus.pop() if len(cpus) == 1 else "",
    )


def _unless_of_another_vendor(machine: Machine, context: Context) -> Machine:
    return machine if not context.vendor or machine.vendor in ("", context.vendor) else Machine(context.vendor)


def this_machine() -> Machine:
    hardware = detect(take_snapshot(Path("/")))
    for problem in hardware.problems:
        logger.warning(f"{problem.message}")
    if not hardware.gpus:
        return Machine(gpus=0)
    first = hardware.gpus[0]
    return Machine(first.vendor.upper(), len(hardware.gpus), _of_type(first.type).architecture, first.model or "")


def of_target(client: Client, target: Target, partition: str | None, gpu_type: str | None = None) -> Machine:
    """Return what holds for every node with GPUs that the job could get."""
    named = set((partition or "").split(","))
    nodes = [
        node
        for node in client.nodes(target)
        if (named.intersection(node.partitions) if partition else node.in_default_partition or not node.partitions)
        and node.gpus
        and gpu_type in (None, *node.gpu_types)
    ]
    kinds = [_of_type(kind) for node in nodes for kind in ([gpu_type] if gpu_type else node.gpu_types or [""])]
    vendors, architectures = {kind.vendor for kind in kinds}, {kind.architecture for kind in kinds}
    return Machine(
        vendors.pop() if len(vendors) == 1 else "",
        min((node.gpus for node in nodes), default=0),
        architectures.pop() if len(architectures) == 1 else "",
    )


def _of_type(gpu_type: str) -> Machine:
    name = gpu_type.lower()
    vendor = next((vendor for vendor, pattern in _VENDORS.items() if re.match(pattern, name)), "")
    # A slice's type ends with its profile, and a site's own type may start with the vendor.
    card = re.sub(r"^(nvidia|tesla|amd)[_-](instinct[_-])?", "", name).partition("_")[0]
    if vendor != "AMD":
        return Machine(vendor, architecture=card.upper() if vendor else "")
    known = next((architecture for architecture, cards in _ARCHITECTURES.items() if card in cards), "")
    return Machine(vendor, architecture=card if card.startswith("gfx") else known)
