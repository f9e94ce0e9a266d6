"""`gpuyard nccl`: build and run collective tests, and judge them."""

from dataclasses import replace
from typing import Any

import click

from gpuyard.cli.common.cluster_tests import begin, container_options, resolved
from gpuyard.cli.common.commands import Decorator, Group, command, errors_as, flag, heading, stacked
from gpuyard.cli.common.flags import dry_run_option, format_option, read_with
from gpuyard.cli.common.options import option, placement_options, purpose_option, target_options
from gpuyard.cli.common.output import back_up, echo_json, print_dry_run
from gpuyard.cli.nccl.report import expectation_from, print_verdict, verdict_options
from gpuyard.core import units
from gpuyard.core.options import absolute
from gpuyard.core.run import Target
from gpuyard.formats.nccl import request as requests
from gpuyard.formats.nccl.report.search import SearchReport
from gpuyard.formats.nccl.request import BuildRequest, Request
from gpuyard.formats.nccl.run import runner
from gpuyard.formats.nccl.run.build import build as build_tests
from gpuyard.formats.nccl.run.build import describe_build
from gpuyard.formats.nccl.run.fabrics import FABRICS
from gpuyard.log import logger


def _choice(names: Any) -> click.Choice:  # type: ignore[type-arg]
    return click.Choice(list(names), case_sensitive=False)


def _number(*names: str, help: str, default: int | None = None) -> Decorator:
    return click.option(*names, type=int, metavar="N", default=default, show_default=True, help=help)


_setting_options = stacked(
    container_options,
    option("cpus", help="For each task.  [default: the whole node]"),
    option("memory", "memory_mib"),
    option(
        "time",
        "time_limit_s",
        callback=read_with(units.seconds),
        help="Each job's limit.  [default: 15m for a test, 30m for a build]",
    ),
    flag(
        "--queue-time",
        "queue_time_s",
        metavar="TIME",
        callback=read_with(units.seconds),
        help="Give up on jobs that wait this long.  [default: 30m in a search, else never]",
        heading="Resources",
    ),
    option("sbatch"),
    placement_options,
    purpose_option,
    target_options(requests.NEEDS),
    dry_run_option,
)

_benchmark_options = stacked(
    heading("As in nccl-tests"),
    click.option("--min-bytes", "-b", metavar="SIZE", help="The first size.  [default: 1M; on CPUs 1K]"),
    click.option("--max-bytes", "-e", metavar="SIZE", help="The last size.  [default: 8G; on CPUs 16M]"),
    _number("--factor", "-f", default=Request.factor, help="From one size to the next."),
    _number("--gpus-per-task", "-g", help="For nccl-tests.  [default: 1; without a scheduler, all]"),
    _number("--warmup-iters", "-w", default=Request.warmup_iters, help="Untimed calls for each size."),
    _number("--iters", "-n", default=Request.iters, help="Timed calls for each size."),
    _number("--check", "-c", default=Request.check, help="Checked calls for each size; 0 checks nothing."),
    click.option("--op", "-o", type=_choice(requests.OPS), help="For reductions.  [default: sum]"),
    click.option("--datatype", "-d", type=_choice(requests.DATATYPES), metavar="TYPE", help="Such as float or half."),
    _number("--root", "-r", help="For broadcast, reduce, gather and scatter."),
    click.option("--test-option", metavar="WORDS", multiple=True, help='More for the program, such as "-T 60".'),
)


_COMMANDS = (
    ("run", "nccl", "Run a collective, and print the verdict."),
    ("build", "nccl", "Build nccl-tests in an image."),
    ("report", "nccl.report", "Judge a log of nccl-tests."),
)


@click.group(
    cls=Group, sections={"Commands": _COMMANDS}, example="gpuyard nccl run all_reduce --nodes 2 --image pytorch.sqsh"
)
def nccl() -> None:
    """Test the fabric with collectives, and find a bad node."""


@command(example="gpuyard nccl build ./nccl-tests --image pytorch.sqsh")
@click.argument("source", metavar="URL|FOLDER")
@click.option("--tag", metavar="NAME", help="The git tag, branch or full commit id. A URL needs one.")
@click.option("--make-option", metavar="WORD", multiple=True, help="One more for make, such as MPI_HOME=/opt/mpi.")
@_number("--gpus-per-node", help="For a partition that takes no job without GPUs.")
@_setting_options
@format_option()
def build(source: str, target: Target, dry_run: bool, style: str, **options: Any) -> None:
    """Build nccl-tests with MPI in the image, as a job, and print the build's folder.

    From then on `gpuyard nccl run` uses it for that image. With --host, a FOLDER is one on that host.
    """
    if not target.host and source and ":" not in source.partition("/")[0]:
        source = absolute(source)
    request = BuildRequest(source=source, **resolved(options, target))
    cluster = begin(request, target)
    if dry_run:
        print_dry_run(describe_build(cluster, request), style)
        return
    result = build_tests(cluster, request)
    if not result.built:
        logger.info("This source has been built for this image already.")
    echo_json(vars(result)) if style == "json" else click.echo(result.folder)


@command(example="gpuyard nccl run all_reduce --nodes 2 --image pytorch.sqsh")
@click.argument("collective", metavar="[COLLECTIVE]", type=_choice(requests.COLLECTIVES), required=False)
@option("nodes", help="[default: 2, or those of --nodelist or --platform]")
@flag(
    "--gpus-per-node", type=int, metavar="N", help="0 tests the CPUs, with gloo.  [default: all]", heading="Resources"
)
@option("tasks_per_node", help="On CPUs.  [default: 1]")
@click.option(
    "--fabric", type=_choice(FABRICS), default="auto", show_default=True, help="The network that NCCL has to use."
)
@click.option(
    "--program",
    type=_choice(requests.PROGRAMS),
    default="auto",
    help="auto is nccl-tests if it has been built for the image, else gpuyard's own test on torch.",
)
@click.option("--binary", metavar="FILE", help="A ready program of nccl-tests, by its path in the job.")
@click.option("--python", metavar="FILE", default=Request.python, show_default=True, help="The one that has torch.")
@_benchmark_options
@heading("Verdict")
@click.option("--find-bad-node", is_flag=True, help="Test pairs of nodes, and name the one at fault.")
@click.option("--drain", is_flag=True, help="Drain the node that is named. Needs a Slurm admin.")
@verdict_options
@flag("--mpi", metavar="TYPE", help="For srun.  [default: as for the launcher mpi]", heading="Passed on")
@flag("--cpu-bind", metavar="TYPE", help="For srun.", heading="Passed on")
@flag(
    "--export",
    metavar="ALL[,...]",
    help="For srun. ALL lets this shell's variables into the container.",
    heading="Passed on",
)
@option("srun")
@flag(
    "--exclusive/--no-exclusive",
    default=None,
    help="Share no node with other jobs.  [default: on a cluster]",
    heading="Resources",
)
@_setting_options
def run(
    target: Target,
    dry_run: bool,
    style: str,
    min_busbw: float | None,
    platform: str | None,
    compare: str | None,
    **options: Any,
) -> None:
    """Run a collective, wait for it, and print the verdict.

    COLLECTIVE is all_reduce (the default), all_gather, reduce_scatter, broadcast, reduce, alltoall, sendrecv, gather,
    scatter or hypercube. With --find-bad-node, --tolerance is how far a pair may fall behind the best (default 20).
    The exit status is 1 unless the verdict is good. Ctrl-C cancels the job. A backend that has
    no jobs of several nodes tests one.
    """
    with errors_as(click.UsageError):
        options["test_option"] = requests.words(options["test_option"], "--test-option")
    request = Request(**resolved(options, target))
    if request.binary and "/" in request.binary and not (target.host or request.image):
        request = replace(request, binary=absolute(request.binary))
    cluster = begin(request, target)
    between_peers = request.find_bad_node and compare is None
    expectation = expectation_from(min_busbw, platform, compare, None if between_peers else request.tolerance)
    if dry_run:
        print_dry_run(runner.describe_test(cluster, request, expectation), style)
        return
    if request.find_bad_node:
        found = runner.find_bad_node(cluster, request, expectation)
        drained, errors = cluster.drain(found.drain_reasons if request.drain else {})
        _print_search(replace(found, drained=drained, drain_errors=errors), style)
        back_up(cluster.client, *cluster.submitted)
        raise SystemExit(0 if found.passed else 1)
    verdict = runner.run_test(cluster, request, expectation)
    print_verdict(verdict, style)
    back_up(cluster.client, *cluster.submitted)
    raise SystemExit(0 if verdict.passed else 1)


def _print_search(found: SearchReport, style: str) -> None:
    if style == "html":
        print_verdict(found.as_verdict(), style)
    else:
        echo_json(found.as_json()) if style == "json" else click.echo(found.as_table())
