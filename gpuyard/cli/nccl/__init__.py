"""`gpuyard nccl`: build and run collective tests, and judge them."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import click
from ansible_collections.gpuyard.cluster.plugins.module_utils.common.errors import GpuyardError

from gpuyard.cli.common.backup import back_up
from gpuyard.cli.common.cluster_tests import absolute, begin, print_dry_run, resolved
from gpuyard.cli.common.options import (
    Command,
    format_option,
    image_options,
    parse_variable,
    placement_options,
    purpose_option,
    read_with,
    target_options,
)
from gpuyard.cli.common.output import echo_json
from gpuyard.cli.nccl.report import expectation_from, print_verdict, report, verdict_options
from gpuyard.client.backends import backends_for
from gpuyard.core import units
from gpuyard.core.run import Target
from gpuyard.formats.command.options import parse_mount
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


def _options(*options: Callable[[Command], Command]) -> Callable[[Command], Command]:
    def decorate(command: Command) -> Command:
        for option in reversed(options):
            command = option(command)
        return command

    return decorate


def _number(*names: str, help: str, default: int | None = None) -> Callable[[Command], Command]:
    return click.option(*names, type=int, metavar="N", default=default, show_default=True, help=help)


_setting_options = _options(
    image_options,
    click.option("--mount", metavar="SOURCE[:TARGET][:ro]", multiple=True, callback=read_with(parse_mount)),
    click.option("--env", metavar="NAME[=VALUE]", multiple=True, callback=read_with(parse_variable)),
    _number("--cpus", help="For each task.  [default: the whole node]"),
    click.option("--memory", "memory_mib", metavar="SIZE", callback=read_with(units.mebibytes), help="On each node."),
    click.option(
        "--time",
        "time_limit_s",
        metavar="TIME",
        callback=read_with(units.seconds),
        help="Each job's limit.  [default: 15m for a test, 30m for a build]",
    ),
    click.option(
        "--queue-time",
        "queue_time_s",
        metavar="TIME",
        callback=read_with(units.seconds),
        help="Give up on jobs that wait this long.  [default: 30m in a search, else never]",
    ),
    click.option("--sbatch", metavar="OPTION", multiple=True, help="One more for sbatch."),
    placement_options,
    purpose_option,
    lambda command: target_options(command, backends_for(requests.NEEDS)),
    click.option("--dry-run", is_flag=True, help="Print what would be submitted."),
)

_benchmark_options = _options(
    click.option("--min-bytes", "-b", metavar="SIZE", help="The first size.  [default: 1M; on CPUs 1K]"),
    click.option("--max-bytes", "-e", metavar="SIZE", help="The last size.  [default: 8G; on CPUs 16M]"),
    _number("--factor", "-f", default=Request.factor, help="From one size to the next."),
    _number("--gpus-per-task", "-g", help="For nccl-tests.  [default: 1; without a scheduler, all]"),
    _number("--warmup-iters", "-w", default=Request.warmup_iters, help="Untimed calls for each size."),
    _number("--iters", "-n", default=Request.iters, help="Timed calls for each size."),
    _number("--check", "-c", default=Request.check, help="Checked calls for each size; 0 checks nothing."),
    click.option("--op", "-o", type=_choice(requests.OPS)),
    click.option("--datatype", "-d", type=_choice(requests.DATATYPES), metavar="TYPE", help="Such as float or half."),
    _number("--root", "-r", help="For broadcast, reduce, gather and scatter."),
    click.option("--test-option", metavar="WORDS", multiple=True, help='More for the program, such as "-T 60".'),
)


@click.group(commands=[report])
def nccl() -> None:
    """Test the fabric with collectives, and find a bad node."""


@nccl.command()
@click.argument("source", metavar="URL|FOLDER")
@click.option("--tag", metavar="NAME", help="The git tag, branch or full commit id. A URL needs one.")
@click.option("--make-option", metavar="WORD", multiple=True, help="One more for make, such as MPI_HOME=/opt/mpi.")
@_number("--gpus-per-node", help="For a partition that takes no job without GPUs.")
@_setting_options
@format_option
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


@nccl.command()
@click.argument("collective", metavar="[COLLECTIVE]", type=_choice(requests.COLLECTIVES), required=False)
@_number("--nodes", "-N", help="[default: 2, or those of --nodelist or --platform]")
@_number("--gpus-per-node", help="0 tests the CPUs, with gloo.  [default: all]")
@_number("--tasks-per-node", help="On CPUs.  [default: 1]")
@click.option("--fabric", type=_choice(FABRICS), default="auto", show_default=True)
@click.option(
    "--program",
    type=_choice(requests.PROGRAMS),
    default="auto",
    help="auto is nccl-tests if it has been built for the image, else gpuyard's own test on torch.",
)
@click.option("--binary", metavar="FILE", help="A ready program of nccl-tests, by its path in the job.")
@click.option("--python", metavar="FILE", default=Request.python, show_default=True, help="The one that has torch.")
@_benchmark_options
@click.option("--find-bad-node", is_flag=True, help="Test pairs of nodes, and name the one at fault.")
@click.option("--drain", is_flag=True, help="Drain the node that is named. Needs a Slurm admin.")
@verdict_options
@click.option("--mpi", metavar="TYPE", help="For srun.  [default: as for the launcher mpi]")
@click.option("--cpu-bind", metavar="TYPE", help="For srun.")
@click.option("--export", metavar="ALL[,...]", help="For srun. ALL lets this shell's variables into the container.")
@click.option("--srun", metavar="OPTION", multiple=True, help="One more for srun, as in --srun=--label.")
@click.option(
    "--exclusive/--no-exclusive", default=None, help="Share no node with other jobs.  [default: on a cluster]"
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
    The exit status is 1 unless the verdict is good. Ctrl-C cancels the job. Several nodes need Slurm: the backends sge
    (with --nodes 1), docker and local test one.
    """
    try:
        options["test_option"] = requests.words(options["test_option"], "--test-option")
    except GpuyardError as error:
        raise click.UsageError(str(error)) from None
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
