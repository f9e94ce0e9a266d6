"""`gpuyard pipeline start`."""

import os
from pathlib import Path
from typing import Any

import click
from ansible_collections.gpuyard.cluster.plugins.module_utils.common.errors import GpuyardError

from gpuyard.cli.common.backup import back_up
from gpuyard.cli.common.options import purpose_option, read_with, ssh_options
from gpuyard.cli.common.output import as_json, copy_out, echo_json, echo_status, new_client
from gpuyard.client.client import Client
from gpuyard.core import shell, units
from gpuyard.core.records import Record
from gpuyard.formats.pipelines.read import report
from gpuyard.formats.pipelines.run import report as starting_report
from gpuyard.formats.pipelines.run import runner
from gpuyard.formats.pipelines.run.options import MODELHUB, Options, backends, taking
from gpuyard.log import logger

_FILE = click.Path(path_type=Path, readable=False)
_FLAGS = {"cluster": "--clusters", "secrets": "--secret", "pull_secrets": "--pull-secret"}


@click.command()
@click.option("-f", "--file", type=_FILE, default="pipeline.yaml", show_default=True, help="The pipeline.")
@click.option("--backend", metavar=f"[{'|'.join(backends())}]", default=backends()[0], show_default=True)
@click.option("--image", metavar="NAME", help="In place of the file's image.")
@click.option(
    "--resume",
    metavar="[RUN]",
    is_flag=False,
    flag_value="",
    help="Run only what failed or changed since RUN.  [default: the pipeline's newest run on this target]",
)
@click.option("--wait/--detach", default=None, help="Exit with 1 unless every stage succeeds.  [default: wait]")
@click.option("--quiet", "-q", is_flag=True, help="While waiting, leave out the stages' output.")
@click.option("--dry-run", is_flag=True, help="Print what would be submitted.")
@click.option("--format", "style", type=click.Choice(["text", "table", "json"], case_sensitive=False), default="text")
@click.option("--secret", "secrets", metavar="NAME", multiple=True, help="A variable of this shell, for every stage.")
@click.option("--time", metavar="T", callback=read_with(units.seconds), help="For each stage: 90 (minutes), 1h30m.")
@click.option("--host", help="Go there over SSH.  [env: GPUYARD_HOST]")
@ssh_options
@purpose_option
@click.option("--folder", metavar="DIR", help="For logs, images and artifacts.  [env: GPUYARD_FOLDER]")
@click.option("--partition", "-p", metavar="NAME", help="Slurm.")
@click.option("--account", metavar="NAME", help="Slurm.")
@click.option("--qos", metavar="NAME", help="Slurm.")
@click.option("--clusters", "cluster", metavar="NAME", help="Slurm: one of several clusters behind the login node.")
@click.option("--namespace", "-n", metavar="NAME", help="Argo.  [default: the context's]")
@click.option("--kubeconfig", metavar="FILE", help="Argo.  [default: kubectl's]")
@click.option("--kube-context", metavar="NAME", help="Argo.  [default: the current one]")
@click.option("--service-account", metavar="NAME", help="Argo: the stages run as this.")
@click.option(
    "--pull-secret", "pull_secrets", metavar="NAME", multiple=True, help="Argo: a Secret that pulls the image."
)
@click.option("--pod-patch", type=_FILE, help="Argo: lay this YAML over each pod, as `kubectl patch` would.")
@click.option("--pyproject", type=_FILE, help="ModelHub: send this pyproject.toml along.")
@click.option("--ca-file", type=_FILE, help="ModelHub: trust these certificates.")
@click.option("--insecure", is_flag=True, help="ModelHub: do not check its certificate.")
@click.option(
    "--request-timeout", type=click.FloatRange(0.001, 86400), metavar="SECONDS", help="ModelHub.  [default: 30]"
)
@click.option("--validate", is_flag=True, expose_value=False, help="Accepted. The file is always validated first.")
@click.option("--mode", type=click.Choice(["local", "cicd"], case_sensitive=False), help="Accepted. See --backend.")
def start(
    file: Path, backend: str, image: str | None, quiet: bool, dry_run: bool, style: str, mode: str | None, **given: Any
) -> None:
    """Validate a pipeline, and run it. Ctrl-C leaves it running."""
    options = _options(backend.lower(), given)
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
        text = starter.describe()
        echo_json({"dry_run": text}) if style == "json" else copy_out([shell.encoded(text)])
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
    try:
        return Options.read(lambda name: _FLAGS.get(name, f"--{name.replace('_', '-')}"), backend=backend, **given)
    except GpuyardError as error:
        raise click.UsageError(str(error)) from None


def _wait(client: Client, record: Record, quiet: bool, style: str) -> None:
    where = " at ".join(filter(None, [record.target.backend, record.target.host]))
    logger.info(f"Started run {record.id} on {where}. Ctrl-C leaves it running.")
    back_up(client, record)

    def show(lines: bytes) -> None:
        copy_out([lines], err=style == "json")

    try:
        status = starting_report.follow(client, record, None if quiet else show)
    except KeyboardInterrupt:
        logger.info(f"\nThe run goes on. See: gpuyard status {record.id}\nTo stop it: gpuyard cancel {record.id}")
        raise SystemExit(1) from None
    echo_json(as_json(record, status)) if style == "json" else echo_status(record, status)
    back_up(client, record)
    if not starting_report.passed(status):
        logger.info(f"To run only what is left, give the same command with: --resume {record.id}")
        raise SystemExit(1)
