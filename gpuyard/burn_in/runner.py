"""Run a burn-in and judge it. The command and the playbook both call this."""

import time
from dataclasses import replace

from ansible_collections.gpuyard.cluster.plugins.module_utils.common.errors import GpuyardError
from ansible_collections.gpuyard.cluster.plugins.module_utils.slurm.hostlist import compress

from gpuyard.burn_in import fabric, verdict
from gpuyard.burn_in.log import NodeLog, parse_log
from gpuyard.burn_in.plan import Plan, choose, reserved_nodes
from gpuyard.burn_in.progress import Watcher
from gpuyard.burn_in.request import NEEDS, Request
from gpuyard.burn_in.results import BurnIn
from gpuyard.burn_in.runs import Programs, load_run
from gpuyard.client.backends import Node, require
from gpuyard.core.records import Record
from gpuyard.core.status import RunStatus, State, TaskStatus
from gpuyard.formats.nccl.run import runner
from gpuyard.formats.nccl.run.waiting import REREAD_PAUSES_S, Cluster
from gpuyard.log import logger
from gpuyard.target import work_folder


def describe(cluster: Cluster, request: Request) -> str:
    """The dry run, which asks the cluster nothing."""
    _validate(cluster, request)
    place, target = request.placement, cluster.target
    every = place.nodes or (runner.ASSUMED_NODES if cluster.capabilities.is_batch else ("localhost",))
    names = tuple(name for name in every if name not in place.exclude)
    if not names:
        raise GpuyardError(f"{request.spell('exclude')} leaves no node to test.")
    nodes = [
        Node(name, True, "idle", request.options_of(name).expect.get("gpus") or runner.ASSUMED_GPUS, ())
        for name in names
    ]
    programs = Programs.below(cluster.client.folder(target, ask=False))
    lines = [
        f"# Assumed: the nodes are {compress(names)}, with {nodes[0].gpus} GPUs on {names[0]}.",
        f"# First, {' and '.join(programs.archives)}, which are not shown, are copied to {programs.folder}.",
        cluster.client.dry_run(load_run(request, target, _plan(cluster, request, nodes, []), programs), target),
    ]
    if not request.image:
        return "\n".join([*lines, f"# Without {request.spell('image')}, the NCCL pair search is not run.\n"])
    search = runner.describe_test(cluster, request.search_among(names))
    return "\n".join([*lines, "# Then the NCCL pair search, among the nodes that have passed.", search])


def burn_in(cluster: Cluster, request: Request) -> BurnIn:
    cluster = _begin(cluster, request)
    plan = _plan(cluster, request, *choose(cluster, request))
    able = {node.name for node in plan.with_jobs}
    unable = [f"{node.name}: {verdict.why_no_job(node, request.spell)}" for node in plan.nodes if node.name not in able]
    if not able:
        raise GpuyardError("\n".join(["No node can be tested.", *unable]))
    for text in unable:
        logger.warning(f"this burn-in cannot pass. {text}")
    fabric.prepare(cluster, request, plan.nodes)
    programs = Programs.below(cluster.client.folder(cluster.target))
    for name, archive in programs.archives.items():
        work_folder.send(cluster.client.transport(cluster.target), [archive], f"{programs.folder}/{name}")
    run = load_run(request, cluster.target, plan, programs)
    record, status = cluster.complete(run, _queue_time_s(request), Watcher(cluster, plan.duration_s))
    return _conclude(cluster, request, plan, record, status)


def resume(cluster: Cluster, request: Request, record: Record) -> BurnIn:
    """Wait for the load that an earlier command submitted, and go on from there. The request is for the search."""
    cluster, plan = _begin(cluster, request), Plan.of(record)
    fabric.prepare(cluster, request, plan.nodes)
    status = cluster.follow(record, _queue_time_s(request), Watcher(cluster, plan.duration_s))
    return _conclude(cluster, request, plan, record, status)


def _begin(cluster: Cluster, request: Request) -> Cluster:
    _validate(cluster, request)
    return replace(cluster, reserved=reserved_nodes(cluster, request))


def _plan(cluster: Cluster, request: Request, nodes: list[Node], notes: list[str]) -> Plan:
    expect = {node.name: request.options_of(node.name).expect for node in nodes}
    return Plan(request.duration_s, nodes, expect, notes, cluster.capabilities.is_batch)


def _queue_time_s(request: Request) -> int:
    return request.queue_time_s or runner.SEARCH_QUEUE_TIME_S


def _conclude(cluster: Cluster, request: Request, plan: Plan, record: Record, status: RunStatus) -> BurnIn:
    jobs = {
        node.name: verdict.NodeJob(task, _log(cluster, record, task), f"gpuyard logs {record.id} --job {task.job}")
        for node, task in zip(plan.with_jobs, status.tasks, strict=True)
    }
    nodes = verdict.judge(plan, jobs, request.spell)
    result = BurnIn(record.id, record.created, plan.duration_s, nodes, notes=list(plan.notes))
    fabric.search(cluster, request, plan.nodes, result)
    return result


def _validate(cluster: Cluster, request: Request) -> None:
    require(NEEDS, cluster.target.backend)
    request.validate()
    if misfits := request.misfits(cluster.target):
        raise GpuyardError("\n".join(misfits))


def _log(cluster: Cluster, record: Record, task: TaskStatus) -> NodeLog:
    for pause in (*REREAD_PAUSES_S, None):
        try:
            log = parse_log(cluster.client.log(record, task.job))
        except GpuyardError as error:
            # One log that cannot be read must not cost the report on the others.
            log = NodeLog(last_words=str(error))
        if log.whole or task.state != State.SUCCEEDED or pause is None:
            break
        time.sleep(pause)
    return log
