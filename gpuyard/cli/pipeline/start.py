"""`gpuyard pipeline start`."""

import os
from functools import partial
from pathlib import Path
from typing import Any

import click

from gpuyard.cli.common.commands import command, errors_as, flag
from gpuyard.cli.common.flags import complete_runs, dry_run_option, format_option, read_with
from gpuyard.cli.common.options import backend_option, option, options_for, purpose_option
from gpuyard.cli.common.output import as_json, back_up, copy_out, echo_json, echo_status, new_client, print_dry_run
from gpuyard.client.client import Client
from gpuyard.core import units
from gpuyard.core.records import Record
from gpuyard.formats.pipelines.read import report
from gpuyard.formats.pipelines.run import runner
from gpuyard.formats.pipelines.run.options import MODELHUB, NEEDS, Options, backends, taking
from gpuyard.formats.pipelines.run.report import follow, passed
from gpuyard.log import logger

_FILE = click.Path(path_type=Path, readable=False)
_FLAGS = {"cluster": "--clusters", "secrets": "--secret", "pull_secrets": "--pull-secret"}
_modelhub_flag = partial(flag, heading="ModelHub", takes=lambda backend: backend == MODELHUB)


@command(example="gpuyard pipeline start -f pipeline.yaml --resume")
@click.option("-f", "--file", type=_FILE, default="pipeline.yaml", show_default=True, help="The pipeline.")
@click.option("--image", metavar="NAME", help="In place of the file's image.")
@click.option(
    "--resume",
    metavar="[RUN]",
    is_flag=False,
    flag_value="",
    shell_complete=complete_runs("pipeline"),
    help="Run only what failed or changed since RUN.  [default: the pipeline's newest run on this target]",
)
@click.option("--wait/--detach", default=None, help="Exit with 1 unless every stage succeeds.  [default: wait]")
@click.option("--quiet", "-q", is_flag=True, help="While waiting, leave out the stages' output.")
@dry_run_option
@format_option()
@purpose_option
@backend_option(NEEDS, backends(), backends()[0])
@option("host", envvar=None, help="Go there over SSH.  [env: GPUYARD_HOST]")
@option("folder", envvar=None, help="For logs, images and artifacts.  [env: GPUYARD_FOLDER]")
@options_for(backends(), "jump_host", "ssh_port", "ssh_key", "kubeconfig", "kube_context", "namespace")
@option("clusters", "cluster")
@options_for(backends(), "partition", "account", "qos", "service_account", "pull_secrets")
@option("pod_patch", type=_FILE)
@option("secrets", help="A variable of this shell, for every stage.", heading="Options")
@option("time", "time", callback=read_with(units.seconds), help="For each stage, such as 1h30m.", heading="Options")
@_modelhub_flag("--pyproject", type=_FILE, help="Send this pyproject.toml along.")
@_modelhub_flag("--ca-file", type=_FILE, help="Trust these certificates.")
@_modelhub_flag("--insecure", is_flag=True, help="Do not check its certificate.")
@_modelhub_flag("--request-timeout", type=click.FloatRange(0.001, 86400), metavar="SECONDS", help="[default: 30]")
@click.option("--validate", is_flag=True, expose_value=False, help="Accepted. The file is always validated first.")
@click.option("--mode", type=click.Choice(["local", "cicd"], case_sensitive=False), help="Accepted. See --backend.")
def start(
    file: Path, backend: str, image: str | None, quiet: bool, dry_run: bool, style: str, mode: str | None, **given: Any
) -> None:
    """Validate a pipeline, and run it. Ctrl-C leaves it running."""
    options = _options(backend, given)
    if mode:
        logger.warning(
            f"--mode {mode} has no effect, since --backend chooses where the stages run, "
            f"and is {options.target.backend}."
        )
    try:
        pipeline = runner.validated(file, image)
    except runner.Invalid as invalid:
        click.echo(report.as_json(invalid.checked)) if style == "json" else logger.info(str(invalid))
        raise SystemExit(1) from None
    if options.target.backend == MODELHUB:
        echo_json(runner.on_modelhub(pipeline, options, dry_run))
        return
    client = new_client()
    client.labels["config"] = str(file)
    starter = runner.Starter(pipeline, options, client)
    if dry_run:
        print_dry_run(starter.describe(), style)
        return
    record = starter.start()
    if isinstance(record, runner.UpToDate):
        echo_json(record.as_json()) if style == "json" else click.echo(record.id)
    elif options.wait is False:
        echo_json(as_json(record, None)) if style == "json" else click.echo(record.id)
        back_up(client, record)
    else:
        _wait(client, record, quiet, style)


def _options(backend: str, given: dict[str, Any]) -> Options:
    # These variables are set for every command, so they are no error where they do not apply.
    for name in ("host", "folder"):
        if backend in taking("host") and given[name] is None:
            given[name] = os.environ.get(f"GPUYARD_{name.upper()}")
    with errors_as(click.UsageError):
        return Options.read(lambda name: _FLAGS.get(name, f"--{name.replace('_', '-')}"), backend=backend, **given)


def _wait(client: Client, record: Record, quiet: bool, style: str) -> None:
    where = " at ".join(filter(None, [record.target.backend, record.target.host]))
    logger.info(f"Started run {record.id} on {where}. Ctrl-C leaves it running.")
    back_up(client, record)

    def show(lines: bytes) -> None:
        copy_out([lines], err=style == "json")

    try:
        status = follow(client, record, None if quiet else show)
    except KeyboardInterrupt:
        logger.info(f"\nThe run goes on. See: gpuyard status {record.id}\nTo stop it: gpuyard cancel {record.id}")
        raise SystemExit(1) from None
    echo_json(as_json(record, status)) if style == "json" else echo_status(record, status)
    back_up(client, record)
    if not passed(status):
        logger.info(f"To run only what is left, give the same command with: --resume {record.id}")
        raise SystemExit(1)
