"""`gpuyard model run` and `gpuyard model results`."""

import functools
import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import click
from ansible_collections.gpuyard.cluster.plugins.module_utils.common.errors import GpuyardError

from gpuyard.cli.common.commands import Function, command, errors_as, flag
from gpuyard.cli.common.flags import format_option, run_argument
from gpuyard.cli.common.options import purpose_option
from gpuyard.cli.common.output import as_json, back_up, copy_out, echo_json, new_client, print_dry_run
from gpuyard.cli.model.compare import direction_options
from gpuyard.cli.model.options import (
    BUILD_FAILED,
    FAILED,
    FILE,
    RUN_FAILED,
    BadArguments,
    Shared,
    echo_explanation,
    model_target_options,
    shared_options,
    target_for,
)
from gpuyard.client.backends import capabilities
from gpuyard.client.client import Client
from gpuyard.core.records import Record
from gpuyard.core.run import Target
from gpuyard.formats.models.build import manifest as manifests
from gpuyard.formats.models.discovery import discover
from gpuyard.formats.models.results import compare
from gpuyard.formats.models.run import collect
from gpuyard.formats.models.run.collect import Outcome
from gpuyard.formats.models.run.options import RunOptions
from gpuyard.formats.models.run.runner import Starter
from gpuyard.formats.models.run.script import PROJECT
from gpuyard.log import logger
from gpuyard.target import work_folder


@dataclass(frozen=True)
class _Baseline:
    rows: Sequence[compare.Row]
    tolerance: float
    directions: compare.Directions


def _baseline_options(command: Function) -> Function:
    """Gives the command `baseline`, read before this run adds to what may be the same file."""

    @flag(
        "--baseline",
        type=FILE,
        help="Compare with this earlier perf.csv, and exit with 1 on a regression.",
        heading="Comparison",
    )
    @flag(
        "--tolerance",
        type=click.FloatRange(0, 1e6),
        default=compare.TOLERANCE,
        metavar="PERCENT",
        show_default=True,
        help="How much worse than the baseline a result may be.",
        heading="Comparison",
    )
    @direction_options
    @functools.wraps(command)
    def with_baseline(*args: Any, baseline: Path | None, tolerance: float, **rest: Any) -> Any:
        directions = compare.Directions(
            lower_is_better=rest.pop("lower_is_better"), higher_is_better=rest.pop("higher_is_better")
        )
        if not baseline and any(directions.values()):
            raise BadArguments("--lower-is-better and --higher-is-better have no effect without --baseline.")
        with errors_as(BadArguments):
            read = _Baseline(compare.read_rows(baseline), tolerance, directions) if baseline else None
        return command(*args, baseline=read, **rest)

    return with_baseline


@command(example="gpuyard model run --tags my-model --live-output")
@shared_options()
@click.option("--manifest-file", "-m", type=FILE, help="Run the images of this manifest, and build nothing.")
@click.option("--timeout", type=click.IntRange(-1), default=-1, metavar="SECONDS", help="-1: the model's. 0: none.")
@click.option("--output", "-o", type=FILE, default="perf.csv", show_default=True, help="Gets a row for each result.")
@click.option("--data-config", type=FILE, help="[default: data.json]")
@click.option("--tools-config", type=FILE, help="Definitions of tools.")
@click.option("--force-mirror-local", metavar="DIR", help="Keep copies of the data there.")
@click.option("--keep-model-dir", is_flag=True, help="Keep the run directory of a model that succeeded.")
@click.option("--keep-alive", is_flag=True, help="The same, and say how to open a shell in it.")
@click.option("--skip-model-run", is_flag=True, help="Do all but the model's own script.")
@click.option("--disable-skip-gpu-arch", is_flag=True, help="Run a model even on GPUs that it lists in skip_gpu_arch.")
@click.option("--ignore-deprecated", is_flag=True, help="Run deprecated models too.")
@click.option("--sys-env-details/--no-sys-env-details", default=None, help="Write MODEL_env.txt.  [default: yes]")
@click.option("--cleanup-perf", is_flag=True, hidden=True)
@click.option("--wait/--detach", default=True, help="--detach prints the run's id, for `gpuyard model results`.")
@click.option("--dry-run", is_flag=True, help="Print what would be built and submitted.")
@_baseline_options
@format_option()
@model_target_options
@purpose_option
def run(
    shared: Shared,
    target: Target,
    baseline: _Baseline | None,
    manifest_file: Path | None,
    timeout: int,
    output: Path,
    data_config: Path | None,
    tools_config: Path | None,
    force_mirror_local: str | None,
    keep_model_dir: bool,
    keep_alive: bool,
    skip_model_run: bool,
    disable_skip_gpu_arch: bool,
    ignore_deprecated: bool,
    sys_env_details: bool | None,
    cleanup_perf: bool,
    wait: bool,
    dry_run: bool,
    style: str,
) -> None:
    """Build and run models, and add their results to perf.csv.

    They run on Slurm or Kubernetes if the context has a "slurm" or "k8s" block, and else on Docker. Ctrl-C leaves
    them running.
    """
    if not shared.tags and not manifest_file:
        raise BadArguments("Choose the models with --tags, or name a build's manifest with --manifest-file.")
    if baseline and not wait:
        raise BadArguments("--baseline needs the results. Give it to `gpuyard model results`, or leave --detach out.")
    if manifest_file and (shared.registry or shared.clean_docker_cache or shared.platform):
        logger.warning("--registry, --clean-docker-cache and --platform have no effect with a manifest's images.")
    if cleanup_perf:
        logger.warning("--cleanup-perf has nothing to do, since no intermediate result files are written.")
    options = RunOptions(
        discover.project_root(),
        tags=shared.tags,
        manifest_file=manifest_file,
        manifest_output=shared.manifest_output,
        build=shared.build_options(),
        output=output,
        timeout_s=None if timeout == -1 else timeout,
        data_config=data_config,
        tools_config=tools_config,
        keep_model_dir=keep_model_dir or keep_alive,
        skip_model_run=skip_model_run,
        skip_gpu_arch=not disable_skip_gpu_arch,
        run_deprecated=ignore_deprecated,
        own_files=tuple(filter(None, [shared.summary_output])),
    )
    client = new_client()
    with errors_as(BadArguments):
        manifest = manifests.read(manifest_file) if manifest_file else None
        flags = {"mirrorlocal": force_mirror_local, "gen_sys_env_details": sys_env_details}
        context = shared.context(manifest.context if manifest else None).with_flags(flags)
        if context.target == "k8s":
            context = context.with_flags({"k8s": {"namespace": target.namespace, "kubeconfig": target.kubeconfig}})
        starter = Starter(options, context, manifest, client, target_for(context, target), dry_run)
        if shared.explain:
            echo_explanation(context, starter.models, starter.machine, style)
            return
        starter.check()
    if dry_run:
        text, ledger = starter.describe()
        print_dry_run(text, style)
        raise SystemExit(BUILD_FAILED if ledger.build_failed else 0)
    try:
        started = starter.start()
    except GpuyardError as error:
        logger.error(error)
        raise SystemExit(RUN_FAILED) from None
    record = started.record
    if record and keep_alive and capabilities(record.target.backend).interactive:
        _offer_shells(record)
    if record and wait:
        logger.info(
            f"Started run {record.id}. After Ctrl-C or a logout, attach again with: gpuyard model results {record.id}"
        )
        back_up(client, record)
        outcome = _follow(client, record, True, shared.live_output, None, style)
    else:
        outcome = collect.without_jobs(started.ledger, record)
    if record and not wait:
        echo_json(as_json(record, None)) if style == "json" else click.echo(record.id)
        back_up(client, record)
        _exit(outcome)
    else:
        _report(outcome, baseline, shared.summary_output, style)


@command(example="gpuyard model results --baseline old.csv")
@run_argument("model")
@click.option("--wait/--no-wait", default=True, help="--no-wait collects only the models that have ended.")
@click.option("--live-output", "-l", is_flag=True, help="Show the output, from its start.")
@click.option("--output", "-o", type=FILE, help="[default: the perf.csv that the run was started with]")
@click.option("--summary-output", "-s", type=FILE, help="Write a summary as JSON.")
@_baseline_options
@format_option()
def results(
    run_id: str | None,
    wait: bool,
    live_output: bool,
    output: Path | None,
    summary_output: Path | None,
    baseline: _Baseline | None,
    style: str,
) -> None:
    """Attach to a run of models, and add to perf.csv the results that it lacks.

    RUN is an id, or its start or end; the default is the newest run.
    """
    client = new_client()
    outcome = _follow(client, client.records.find(run_id), wait, live_output, output, style)
    _report(outcome, baseline, summary_output, style)


def _follow(client: Client, record: Record, wait: bool, live: bool, output: Path | None, style: str) -> Outcome:
    last = [record.run.jobs[0].name if len(record.run.jobs) == 1 else ""]

    def show(job: str, chunk: bytes) -> None:
        if job != last[0]:
            logger.info(f"==> {job} <==")
            last[0] = job
        copy_out([chunk], err=style == "json")

    try:
        outcome = collect.collect(client, record, wait, show if live else None, output)
    except KeyboardInterrupt:
        logger.info(
            f"\nThe run goes on. See: gpuyard model results {record.id}\nTo stop it: gpuyard cancel {record.id}"
        )
        raise SystemExit(FAILED) from None
    back_up(client, record)
    return outcome


def _report(outcome: Outcome, baseline: _Baseline | None, summary_file: Path | None, style: str) -> None:
    if baseline:
        outcome = outcome.compared(baseline.rows, baseline.tolerance, baseline.directions)
    echo_json(outcome.as_json()) if style == "json" else click.echo(outcome.table())
    if summary_file:
        manifests.write_json(outcome.as_json(), summary_file)
    _exit(outcome)


def _exit(outcome: Outcome) -> None:
    if not outcome.passed:
        raise SystemExit(BUILD_FAILED if outcome.build_failed else FAILED if outcome.ran_well else RUN_FAILED)


def _offer_shells(record: Record) -> None:
    """A container that stayed would hold its GPUs, so the user gets a new one on the same files."""
    target = record.target
    for job in record.run.jobs:
        words = ["gpuyard", "submit", "--interactive", "--backend", target.backend, "--image", job.image or ""]
        words += ["--host", target.host] if target.host else []
        words += ["--gpus", str(job.resources.gpus_per_node), "--workdir", PROJECT]
        words += ["--mount", f"{work_folder.code_folder(record, job.name)}:{PROJECT}"]
        for mount in job.mounts:
            words += ["--mount", f"{mount.source}:{mount.target}{':ro' if mount.read_only else ''}"]
        logger.info(f"For a shell in the files of {job.name}: {shlex.join(words)}")
