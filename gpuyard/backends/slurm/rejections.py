"""Why Slurm refused a job, and what to ask for instead."""

import re
from collections.abc import Callable, Sequence

from ansible_collections.gpuyard.cluster.plugins.module_utils.common.errors import GpuyardError

from gpuyard.backends.base import Node
from gpuyard.backends.slurm import limits, render
from gpuyard.backends.slurm.commands import Commands
from gpuyard.backends.slurm.limits import Limits
from gpuyard.core.run import Job, Run
from gpuyard.target.transports import CommandResult


def explain(commands: Commands, nodes: Callable[[], Sequence[Node]], run: Run, job: Job, result: CommandResult) -> str:
    message = re.sub(r"sbatch: error: (Batch job submission failed: )?|, sleeping and retrying", "", result.complaint)
    message = message.replace("\n", "; ")
    if "sbatch" not in result.errors:
        return message
    try:
        advice = _advice(commands, nodes, run, job, message)
    except GpuyardError:
        # Slurm's own message must not be lost to a failure in explaining it.
        advice = ""
    return f'Slurm refused the job "{job.name}": {message.rstrip(".")}. {advice}'.rstrip()


def _advice(commands: Commands, nodes: Callable[[], Sequence[Node]], run: Run, job: Job, message: str) -> str:
    if "job array" in message:
        return Limits.read(commands).array_fault(job)
    if re.search("temporarily unable to accept job|job queue full", message):
        return Limits.read(commands).full_queue(run)
    if re.search("(Max|Grp)SubmitJob", message):
        return limits.submit_limits(commands, run)
    if re.search("(QOS|Assoc)(Max|Grp)GRES", message):
        return (
            "It asks for more GPUs than your cap, which `sacctmgr show qos` lists. "
            "Ask for fewer, or for a QOS without that cap, such as --qos preemptible where the site has it."
        )
    if re.search("node configuration|generic resource|Node count|More processors", message):
        known = nodes()
        return ("node configuration" in message and _lacking_features(job, known)) or _lacking_hardware(job, known)
    return _lacking_features(job, nodes()) if "feature" in message else ""


def _lacking_hardware(job: Job, known: Sequence[Node]) -> str:
    wanted, partition = job.resources, job.placement.partition
    nodes = [node for node in known if not partition or set(partition.split(",")) & set(node.partitions)]
    where = f'partition "{partition}"' if partition else "the cluster"
    types = sorted({kind for node in nodes for kind in node.gpu_types})
    if wanted.gpu_type and wanted.gpu_type not in types:
        choice = f"Choose from: {', '.join(types)}." if types else "Leave the type out, since no GPU there has one."
        return f'There is no GPU of the type "{wanted.gpu_type}" in {where}. {choice}'
    fitting = sum(node.gpus >= wanted.gpus_per_node for node in nodes)
    if nodes and not fitting:
        return (
            f"It asks for {wanted.gpus_per_node} GPUs on one node, but the largest node in {where} has "
            f"{max(node.gpus for node in nodes)}. Spread it over more nodes, or ask for fewer GPUs."
        )
    if fitting < wanted.nodes:
        return f"It asks for {wanted.nodes} nodes, but {where} has {fitting} that would do."
    return "`sinfo -o '%P %N %G %c %m %f'` shows what the nodes have."


def _lacking_features(job: Job, nodes: Sequence[Node]) -> str:
    wanted, vendor = render.node_features(job), job.resources.gpus_per_node and job.resources.gpu_vendor
    if not wanted and not vendor:
        return ""
    offered = [set(node.features) for node in nodes]
    known = sorted(set().union(*offered))
    if vendor and any(re.fullmatch(render.VRAM_FEATURE, name) for name in known):
        wanted.append(vendor)
    # A feature may be an expression, which only Slurm can judge.
    plain = {name for name in wanted if re.fullmatch(r"[\w.=+-]+", name)}
    if any(plain <= each for each in offered):
        return ""
    return (
        f"It needs a node with the features {', '.join(wanted)}, and the nodes have: {', '.join(known) or 'none'}. "
        "Ask for others, or have your admin add them to the nodes."
    )
