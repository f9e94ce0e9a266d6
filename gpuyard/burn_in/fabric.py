"""The last step of a burn-in: the NCCL pair search, among the nodes that have passed so far."""

from collections.abc import Sequence

from ansible_collections.gpuyard.cluster.plugins.module_utils.common.errors import GpuyardError
from ansible_collections.gpuyard.cluster.plugins.module_utils.slurm.hostlist import compress

from gpuyard.burn_in.request import Request
from gpuyard.burn_in.results import FAILED, INCOMPLETE, PASSED, BurnIn, NodeResult
from gpuyard.client import readiness
from gpuyard.client.backends import Node
from gpuyard.client.images import importing
from gpuyard.formats.nccl.report.search import SearchReport
from gpuyard.formats.nccl.run import runner
from gpuyard.formats.nccl.run.nodes import by_kind
from gpuyard.formats.nccl.run.search import Result
from gpuyard.formats.nccl.run.waiting import Cluster
from gpuyard.formats.nccl.verdict import Expectation
from gpuyard.log import logger
from gpuyard.target.runtimes import is_image_file


def prepare(cluster: Cluster, request: Request, nodes: Sequence[Node]) -> None:
    """Find what would spoil the search now, and not after hours of load."""
    if not request.image:
        return
    spell, transport = request.spell, cluster.client.transport(cluster.target)
    kinds = by_kind([node for node in nodes if node.available and node.gpus]).values()
    if all(len(names) < 2 for names in kinds):
        raise GpuyardError(f"The pair search takes two nodes of one kind that are up. Leave out {spell('image')}.")
    for names in kinds:
        if len(names) < (2 if request.min_busbw else 4):
            logger.warning(
                f"{compress(names)} cannot pass the pair search, which takes four nodes of a kind, "
                f"or two and a floor in {spell('min_busbw')}."
            )
    # The dry run makes every check of a submission that needs no cluster.
    runner.describe_test(cluster, request.search_among(max(kinds, key=len)))
    if is_image_file(request.image):
        readiness.check_image_files([request.image], transport)
    else:
        file = importing.image_file(request.image, cluster.client.folder(cluster.target))
        importing.fetch(request.image, file, transport)


def search(cluster: Cluster, request: Request, nodes: Sequence[Node], burn_in: BurnIn) -> None:
    """Add what the search finds to `burn_in`."""
    if not request.image:
        burn_in.notes.append(
            "The NCCL pair search was not run, so nothing is known of the fabric between nodes. "
            f"On Slurm it runs with {request.spell('image')}."
        )
        return
    sound = {node.name: node for node in burn_in.nodes if node.outcome == PASSED}
    for names in by_kind([node for node in nodes if node.name in sound]).values():
        among = [sound[name] for name in names]
        # Simulated cards compute nothing. The report labels such a search as one of CPUs.
        asked = request.search_among(names, on_cpus=all(node.simulated for node in among))
        try:
            found = runner.find_bad_node(cluster, asked, Expectation(request.min_busbw))
        except GpuyardError as error:
            for node in among:
                node.untested.append(f"The NCCL pair search could not run: {error}")
            continue
        burn_in.searches.append(found)
        burn_in.problems += [f"NCCL pair search: {problem}" for problem in found.socket_problems]
        burn_in.untested += [f"NCCL pair search: {doubt}" for doubt in found.finding.doubts]
        burn_in.notes += [f"NCCL pair search: {note}" for note in found.notes]
        for node in among:
            _judge(node, found)
    if left_out := compress(node.name for node in burn_in.nodes if node.name not in sound):
        burn_in.notes.append(f"Left out of the NCCL pair search, for not passing the load: {left_out}.")


def _judge(node: NodeResult, found: SearchReport) -> None:
    if node.name in found.finding.bad:
        node.fabric = FAILED
        node.problems.append(f"{found.drain_reasons[node.name]}. See: {found.finding.bad[node.name][-1].log}")
        return
    own = [trial for trial in found.finding.trials if node.name in trial.nodes]
    if not found.finding.doubts and any(trial.result == Result.PASSED for trial in own):
        node.fabric = PASSED
    else:
        node.fabric = INCOMPLETE
        node.untested.append("The NCCL pair search was inconclusive.")
