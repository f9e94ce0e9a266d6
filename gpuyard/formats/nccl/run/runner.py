"""Run a collective test, or a search for a bad node, and judge it. The command and the playbook both call this."""

import time
from collections.abc import Sequence
from dataclasses import replace

from ansible_collections.gpuyard.cluster.plugins.module_utils.common.errors import GpuyardError
from ansible_collections.gpuyard.cluster.plugins.module_utils.slurm.hostlist import compress

from gpuyard.core.records import Record
from gpuyard.core.status import State, TaskStatus
from gpuyard.formats.nccl.log.reader import parse_log
from gpuyard.formats.nccl.report.search import SearchReport, describe_trial
from gpuyard.formats.nccl.request import Request
from gpuyard.formats.nccl.run import nodes
from gpuyard.formats.nccl.run.build import assumed_build, find_build
from gpuyard.formats.nccl.run.runs import Plan, collective_run, pairs_run
from gpuyard.formats.nccl.run.search import ALONE, Finding, Group, Result, Search, Trial, finding_alone
from gpuyard.formats.nccl.run.shape import floor_of, shaped
from gpuyard.formats.nccl.run.waiting import REREAD_PAUSES_S, Cluster, Tail, ending
from gpuyard.formats.nccl.verdict import Expectation, Verdict, judge
from gpuyard.log import logger

PEER_TOLERANCE = 20.0
SEARCH_QUEUE_TIME_S = 30 * 60
# What a dry run takes for granted.
ASSUMED_GPUS = 8
ASSUMED_NODES = ("node1", "node2", "node3", "node4")

_LOG_ENDS = "The log ends: "


def describe_test(cluster: Cluster, request: Request, expectation: Expectation | None = None) -> str:
    """The dry run, which asks the cluster nothing."""
    request.validate()
    expectation = expectation or Expectation()
    given, request = request, shaped(request, expectation)
    assumed = []
    if request.gpus_per_node is None:
        assumed.append(f"each node has {ASSUMED_GPUS} GPUs")
    build = None
    if request.program == "nccl-tests" and not request.binary:
        build = assumed_build(cluster, request.image)
        assumed.append(f"nccl-tests has been built in {build}")
    elif _may_use_build(request):
        assumed.append("nccl-tests has not been built for this image, so gpuyard's own test runs")
    named = request.placement.nodes
    gpus = ASSUMED_GPUS if request.gpus_per_node is None else request.gpus_per_node
    if request.find_bad_node:
        names = [name for name in named or ASSUMED_NODES if name not in request.placement.exclude]
        if len(names) < 2:
            raise GpuyardError(f"A pair takes two nodes. Name more with {request.spell('nodelist')}.")
        assumed.append(f"the nodes are {compress(names)}; this is the first round, which decides the others")
        runs = [
            pairs_run(plan, 1, Search(names, None).next_pairs())
            if plan.nodes == 2
            else pairs_run(plan, ALONE, [(name,) for name in names])
            for plan in _search_plans(given, expectation, gpus, build)
            if plan
        ]
    else:
        count = request.nodes or len(named) or (2 if cluster.capabilities.is_batch else 1)
        runs = [collective_run(_plan(cluster, request, count, gpus, build))]
    scripts = "\n".join(cluster.client.dry_run(run, cluster.target) for run in runs)
    return "".join(f"# Assumed: {text}.\n" for text in assumed) + scripts


def run_test(cluster: Cluster, request: Request, expectation: Expectation) -> Verdict:
    request.validate()
    request = shaped(request, expectation)
    count, gpus = nodes.shape(request, nodes.candidates(request, cluster.nodes()))
    plan = _plan(cluster, request, count, gpus, _build_to_use(cluster, request))
    record, status = cluster.complete(collective_run(plan), request.queue_time_s)
    verdict = _judge_job(cluster, plan, expectation, record, status.tasks[0])
    verdict.notes.append(f"The log is kept in {cluster.place(record.work)}. To read it: gpuyard logs {record.id}")
    return verdict


def find_bad_node(cluster: Cluster, request: Request, expectation: Expectation) -> SearchReport:
    request.validate()
    asked = shaped(request, expectation)
    wanted = nodes.candidates(asked, cluster.nodes())
    peers = nodes.peers(asked, wanted)
    names = [node.name for node in peers]
    gpus = peers[0].gpus if asked.gpus_per_node is None else asked.gpus_per_node
    for_floor, ring = _search_plans(request, expectation, gpus, _build_to_use(cluster, request))
    if not for_floor:
        report = _search_pairs(cluster, ring, expectation, names)
    elif for_floor.nodes == 1:
        report = _search_alone_then_in_pairs(cluster, for_floor, ring, expectation, names)
    else:
        report = _search_pairs(cluster, for_floor, expectation, names)
        # Fewer nodes cannot be judged against each other.
        if report.passed and len(names) >= 4:
            met = f"Every pair met the floor of {expectation.platform}. To read one: {report.finding.trials[0].log}"
            logger.info("Every pair met the floor. Testing them again with NCCL_ALGO=Ring, which loads the network.")
            report = replace(_search_pairs(cluster, ring, Expectation(), names), notes=[met])
    doubts, notes = list(report.finding.doubts), list(report.notes)
    for node in (node for node in wanted if not node.available):
        # A node that was asked for by name and not tested keeps the search from passing.
        (doubts if node.name in request.placement.nodes else notes).append(f"{node.name} was left out: {node.state}.")
    return replace(report, finding=replace(report.finding, doubts=doubts), notes=notes)


def _plan(cluster: Cluster, request: Request, count: int, gpus: int, build: str | None) -> Plan:
    """Fill in the defaults that depend on the backend."""
    if request.exclusive is None:
        request = replace(request, exclusive=cluster.capabilities.has("resources.exclusive"))
    # Without a scheduler nothing starts MPI's tasks, and nccl-tests can drive all GPUs from one.
    if (request.binary or build) and not cluster.capabilities.is_batch:
        request = replace(request, gpus_per_task=request.gpus_per_task or gpus)
    return Plan(request, count, gpus, build)


def _search_plans(request: Request, expectation: Expectation, gpus: int, build: str | None) -> tuple[Plan | None, Plan]:
    """The test for the platform's floor, if that applies, and the one for the network."""
    asked, floor = shaped(request, expectation), floor_of(request, expectation)
    ring = Plan(replace(request, env=asked.env) if floor else asked, 2, gpus, build, ring=True)
    return Plan(asked, floor.nodes, gpus, build) if floor else None, ring


def _search_alone_then_in_pairs(
    cluster: Cluster, alone: Plan, ring: Plan, expectation: Expectation, names: Sequence[str]
) -> SearchReport:
    results: list[tuple[Trial, Verdict | None]] = []
    unproven = list(names)
    for _ in range(2):
        tried = _round(cluster, alone, Expectation(platform=expectation.platform), ALONE, [(n,) for n in unproven])
        for trial, _verdict in tried:
            logger.info(describe_trial(trial))
        results += tried
        unproven = [trial.nodes[0] for trial, _verdict in tried if trial.result != Result.PASSED]
        if not unproven:
            break
    first, verdicts = finding_alone([trial for trial, _ in results]), [verdict for _, verdict in results]
    sound = [name for name in names if name not in unproven]
    if len(sound) < 2:
        return SearchReport(names, first, verdicts, ["No pair was tested, since too few nodes passed by themselves."])
    pairs = _search_pairs(cluster, ring, replace(expectation, platform=None), sound)
    then = pairs.finding
    both = Finding([*first.trials, *then.trials], first.bad | then.bad, first.doubts + then.doubts)
    return SearchReport(names, both, [*verdicts, *pairs.verdicts], pairs.notes)


def _search_pairs(cluster: Cluster, plan: Plan, expectation: Expectation, names: Sequence[str]) -> SearchReport:
    has_floor = expectation.min_busbw or expectation.platform or expectation.baseline
    tolerance = plan.request.tolerance or (None if has_floor else PEER_TOLERANCE)
    search = Search(names, tolerance and tolerance / 100)
    verdicts: list[Verdict | None] = []
    doubts: list[str] = []
    while pairs := search.next_pairs():
        number = search.rounds + 1
        try:
            results = _round(cluster, plan, expectation, number, pairs)
        except GpuyardError as error:
            if number == 1:
                raise
            doubts.append(f"Round {number} could not be run: {error}")
            break
        for trial, verdict in results:
            logger.info(describe_trial(trial))
            verdicts.append(verdict)
        search = search.after(trial for trial, _ in results)
    note = "The pairs were judged against each other only, which cannot show a fault that all of them share."
    finding = search.finding()
    return SearchReport(
        names, replace(finding, doubts=[*finding.doubts, *doubts]), verdicts, [] if has_floor else [note]
    )


def _round(
    cluster: Cluster, plan: Plan, expectation: Expectation, number: int, pairs: Sequence[Group]
) -> list[tuple[Trial, Verdict | None]]:
    # A fault may have taken its node out of service by now, and a job for it would only wait.
    out = {node.name: node.state for node in cluster.nodes() if not node.available}
    results: list[tuple[Trial, Verdict | None]] = []
    if possible := [pair for pair in pairs if out.keys().isdisjoint(pair)]:
        run = pairs_run(plan, number, possible)
        record, status = cluster.complete(run, plan.request.queue_time_s or SEARCH_QUEUE_TIME_S)
        for pair, task in zip(possible, status.tasks, strict=True):
            results.append(_try(cluster, plan, expectation, record, task, number, pair))
    for pair in pairs:
        if why := "; ".join(f"{node} is {out[node]}" for node in pair if node in out):
            results.append((Trial(number, pair, Result.NO_EVIDENCE, why=why), None))
    return results


def _may_use_build(request: Request) -> bool:
    return request.program != "torch" and not request.binary and request.gpus_per_node != 0


def _build_to_use(cluster: Cluster, request: Request) -> str | None:
    if not _may_use_build(request):
        return None
    build = find_build(cluster, request.image)
    where = f"for {request.image}" if request.image else "without an image"
    if not build and request.program == "nccl-tests":
        raise GpuyardError(f"nccl-tests has not been built {where}. Build it first, or give {request.spell('binary')}.")
    logger.info(f"Using nccl-tests in {build}" if build else f"nccl-tests has no build {where}: using gpuyard's test")
    return build


def _judge_job(cluster: Cluster, plan: Plan, expectation: Expectation, record: Record, task: TaskStatus) -> Verdict:
    succeeded = task.state == State.SUCCEEDED
    for pause in (*REREAD_PAUSES_S, None):
        tail = Tail()
        runs = parse_log(tail.of(cluster.client.log(record, task.job)), f"{record.id}/{task.job}")
        if not succeeded or runs[-1].completed or runs[-1].printed_usage or pause is None:
            break
        time.sleep(pause)
    problems = [] if succeeded else [f"The job did not succeed: {ending(task)}."]
    # A job that never started has no log to find fault with.
    started = succeeded or task.nodes or runs[0].line
    expectation = replace(expectation, ranks=plan.ranks, hosts=plan.nodes, fabric=plan.request.fabric)
    verdict = judge(runs if started else [], expectation, problems=problems)
    if not any(run.row_count or run.printed_usage for run in runs):
        verdict.notes += [_LOG_ENDS + line for line in tail.lines(3)]
    return verdict


def _try(
    cluster: Cluster, plan: Plan, expectation: Expectation, record: Record, task: TaskStatus, number: int, pair: Group
) -> tuple[Trial, Verdict | None]:
    trial = Trial(number, pair, Result.NO_EVIDENCE, log=f"gpuyard logs {record.id} --job {task.job}")
    failed = task.state in (State.FAILED, State.TIMED_OUT, State.OUT_OF_MEMORY) and task.nodes
    if not failed and task.state != State.SUCCEEDED:
        return replace(trial, why=ending(task)), None
    try:
        verdict = _judge_job(cluster, plan, expectation, record, task)
    except GpuyardError as error:
        return replace(trial, why=str(error)), None
    runs = [run.measurement for run in verdict.runs]
    if not failed and not any(run.completed for run in runs):
        return replace(trial, why=f"the job succeeded, but its log is not whole. {verdict.all_problems[0]}"), None
    figures = (run.large_busbw for run in verdict.runs if run.measurement.completed)
    busbw = min((figure for figure in figures if figure is not None), default=None)
    why = ending(task) if failed else next(iter(verdict.all_problems), "")
    if failed and not any(run.row_count for run in runs):
        why = ". ".join([why, *[note for note in verdict.notes if note.startswith(_LOG_ENDS)][-1:]])
    result = Result.PASSED if verdict.passed else Result.FAILED
    return replace(trial, result=result, busbw=busbw, why=why), verdict
