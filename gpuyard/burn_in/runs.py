"""A request as a Run with one job for each node, and the programs that those jobs start."""

import hashlib
import sys
from collections.abc import Mapping
from dataclasses import dataclass, replace

from gpuyard.burn_in.plan import KIND, Plan
from gpuyard.burn_in.request import NEEDS, Request
from gpuyard.client.backends import Node, capabilities
from gpuyard.core.run import Job, Resources, Run, Target
from gpuyard.core.validate import job_name
from gpuyard.target.program import packed

# For starting, for the copies, and for reading the cards before and after.
_MARGIN_S = 30 * 60


@dataclass(frozen=True)
class Programs:
    """The zipapps, in a folder that is named after their content, so that no upgrade changes a waiting job's."""

    folder: str
    archives: Mapping[str, bytes]

    @classmethod
    def below(cls, shared_folder: str) -> "Programs":
        archives = {
            "burn-in.pyz": packed("programs.burn_in.main"),
            "load.pyz": packed("cluster.load_test.main"),
        }
        digest = hashlib.sha256(b"".join(archives.values())).hexdigest()[:16]
        return cls(f"{shared_folder}/burn-in/{digest}", archives)


def load_run(request: Request, target: Target, plan: Plan, programs: Programs) -> Run:
    """Return the run that loads the nodes. Its jobs are in the order of `plan.with_jobs`."""
    jobs = (_job(request, target, node, programs) for node in plan.with_jobs)
    return Run("burn-in", tuple(jobs), kind=KIND, labels=plan.as_labels(), needs=NEEDS.names)


def _job(request: Request, target: Target, node: Node, programs: Programs) -> Job:
    on_slurm = capabilities(target.backend).is_batch
    # This machine's python3 may be older than the one that runs us.
    python = "python3" if on_slurm or target.host else sys.executable
    command = [python, "-I", f"{programs.folder}/burn-in.pyz", "--load", f"{programs.folder}/load.pyz"]
    command += [f"--node={node.name}", f"--seconds={request.duration_s}"]
    if image := request.options_of(node.name).load_test_image:
        command.append(f"--image={image}")
    name, resources = job_name(node.name), Resources(time_limit_s=request.duration_s + _MARGIN_S)
    if not on_slurm:
        # The backend hands out no GPU that has a problem, and a burn-in has to report on those too.
        return Job(name, (*command, "--lock"), resources=resources)
    return Job(
        name,
        tuple(command),
        resources=replace(resources, gpus_per_node=node.gpus, exclusive=True),
        placement=replace(request.placement, nodes=(node.name,), exclude=()),
        # A node that crashes under load must not get a second try, which it might pass.
        options={"sbatch": (*request.sbatch_options, "--no-requeue")},
    )
