"""`gpuyard burn-in`: accept hardware under full load."""

from pathlib import Path
from typing import Any

import click
from click.core import ParameterSource

from gpuyard.burn_in import report, runner
from gpuyard.burn_in.request import NEEDS, NodeOptions, Request
from gpuyard.cli.common.cluster_tests import begin, container_options, resolved
from gpuyard.cli.common.commands import command
from gpuyard.cli.common.flags import complete_runs, dry_run_option, format_option, read_with
from gpuyard.cli.common.options import option, placement_options, purpose_option, target_options
from gpuyard.cli.common.output import copy_out, new_client, print_dry_run
from gpuyard.core import units
from gpuyard.core.options import absolute
from gpuyard.core.records import Record
from gpuyard.core.run import Target
from gpuyard.formats.nccl.run.fabrics import FABRICS
from gpuyard.target.runtimes import is_image_file

# What the run of --resume has settled already.
_SETTLED = (
    *("duration_s", "expect_gpus", "expect_ports", "load_test_image", "nodelist", "exclude"),
    *("backend", "host", "jump_host", "ssh_port", "ssh_key", "folder", "dry_run"),
)


@command("burn-in", example="gpuyard burn-in --nodelist gpu01 --duration 1h")
@click.option(
    "--duration",
    "duration_s",
    metavar="TIME",
    default=f"{Request.duration_s // 60}m",
    show_default=True,
    callback=read_with(units.seconds),
    help="How long the load lasts, such as 90s or 8h.",
)
@click.option("--expect-gpus", type=click.IntRange(0), metavar="N", help="Fail a node with fewer cards.")
@click.option("--expect-ports", type=click.IntRange(0), metavar="N", help="Fail a node with fewer active RDMA ports.")
@click.option("--load-test-image", metavar="FILE", help="For AMD cards: an image with PyTorch, on the nodes.")
@click.option("--reservation", metavar="NAME", help="Run in this Slurm reservation, by default on all of its nodes.")
@placement_options
@option("sbatch")
@click.option(
    "--queue-time",
    "queue_time_s",
    metavar="TIME",
    callback=read_with(units.seconds),
    help="Give up on waiting jobs once none has run for this long.  [default: 30m]",
)
@container_options
@click.option("--fabric", type=click.Choice(list(FABRICS), case_sensitive=False), help="[default: auto]")
@click.option("--min-busbw", type=float, metavar="GB/S", help="Fail a pair of nodes below this bus bandwidth.")
@click.option("--tolerance", type=float, metavar="PERCENT", help="How far a pair may trail the best.  [default: 20]")
@format_option("html")
@click.option(
    "--report",
    "reports",
    metavar="FILE",
    multiple=True,
    callback=read_with(report.writable),
    help="Also write the report to this file: .html, .json, or else text.",
)
@click.option(
    "--resume",
    metavar="RUN",
    shell_complete=complete_runs("burn-in"),
    help="Wait for an earlier burn-in's load, or report on it again.",
)
@purpose_option
@target_options(NEEDS)
@dry_run_option
def burn_in(
    target: Target,
    dry_run: bool,
    resume: str | None,
    style: str,
    reports: tuple[Path, ...],
    expect_gpus: int | None,
    expect_ports: int | None,
    load_test_image: str | None,
    **options: Any,
) -> None:
    """Test nodes with all their GPUs under full load.

    Results are checked throughout, and heat and clocks are recorded. Copies between each node's GPUs follow. With
    --image, which needs PyTorch, the NCCL pair search then tests the fabric between nodes. The exit status is 1 unless
    every node has passed. Ctrl-C cancels the jobs.
    """
    earlier = _earlier_run(resume) if resume is not None else None
    target = earlier.target if earlier else target
    if load_test_image and is_image_file(load_test_image) and not target.host:
        load_test_image = absolute(load_test_image)
    of_nodes = NodeOptions({"gpus": expect_gpus, "ports": expect_ports}, load_test_image)
    request = Request(options=of_nodes, **resolved(options, target))
    if misfits := request.misfits(target):
        raise click.UsageError("\n".join(misfits))
    cluster = begin(request, target)
    if dry_run:
        print_dry_run(runner.describe(cluster, request), style)
        return
    result = runner.resume(cluster, request, earlier) if earlier else runner.burn_in(cluster, request)
    # The page declares UTF-8, whatever the terminal's encoding is.
    copy_out([report.rendered(result, style).encode()])
    report.save(result, reports)
    raise SystemExit(0 if result.passed else 1)


def _earlier_run(run_id: str) -> Record:
    context = click.get_current_context()
    for each in context.command.params:
        if each.name in _SETTLED and context.get_parameter_source(each.name) == ParameterSource.COMMANDLINE:
            raise click.UsageError(f"{each.opts[0]} has no effect with --resume. Leave it out.")
    return new_client().records.find(run_id)
