"""`gpuyard submit`: run a command as a job."""

import os
import sys
from dataclasses import replace
from pathlib import PurePath

import click
from ansible_collections.gpuyard.cluster.plugins.module_utils.errors import GpuyardError
from ansible_collections.gpuyard.cluster.plugins.plugin_utils.backends.runtimes import is_image_file
from ansible_collections.gpuyard.cluster.plugins.plugin_utils.jobs import shell, units
from ansible_collections.gpuyard.cluster.plugins.plugin_utils.jobs.client import Client
from ansible_collections.gpuyard.cluster.plugins.plugin_utils.jobs.launchers import LAUNCHERS
from ansible_collections.gpuyard.cluster.plugins.plugin_utils.jobs.model import (
    Job,
    Mount,
    Placement,
    Resources,
    Run,
    Target,
)
from ansible_collections.gpuyard.cluster.plugins.plugin_utils.jobs.records import Record
from ansible_collections.gpuyard.cluster.plugins.plugin_utils.jobs.validate import job_name

from gpuyard.cli.job_options import (
    format_option,
    image_options,
    parse_mount,
    parse_variable,
    placement_options,
    read_with,
    target_options,
)
from gpuyard.cli.job_output import as_json, copy_out, echo_json, exit_unless_good, new_client, say

_COUNT = click.IntRange(1, 100_000)


def _gpus(text: str) -> tuple[str | None, int]:
    kind, _, count = text.strip().removeprefix("gpu:").rpartition(":")
    if not (count.isascii() and count.isdigit() and len(count) < 7):
        raise GpuyardError(f'"{text}" is not a number of GPUs. Write 2, or with a type a100:2.')
    return kind or None, int(count)


def _secret(text: str) -> str:
    if "=" in text:
        name = text.partition("=")[0]
        raise GpuyardError(f"A command line is public. Export {name} in your shell, and give only its name here.")
    return text


@click.command(context_settings={"allow_interspersed_args": False})
@click.argument("command", metavar="[--] COMMAND...", nargs=-1, required=True)
@click.option("--name", help="For `gpuyard list`.  [default: the program's]")
@click.option("--nodes", "-N", type=_COUNT, metavar="N", help="[default: 1, or those of --nodelist]")
@click.option("--tasks-per-node", type=_COUNT, metavar="N", default=1, help="Copies of the command on each node.")
@click.option("--gpus", metavar="[TYPE:]N", default="0", callback=read_with(_gpus), help="On each node.")
@click.option("--cpus", type=_COUNT, metavar="N", help="For each task.")
@click.option("--memory", metavar="SIZE", callback=read_with(units.mebibytes), help="On each node, such as 16G.")
@click.option("--time", "-t", metavar="TIME", callback=read_with(units.seconds), help="Such as 1h30m or 1:30:00.")
@click.option("--exclusive", is_flag=True, help="Share no node with other jobs.")
@placement_options
@image_options
@click.option("--mount", "mounts", metavar="SOURCE[:TARGET][:ro]", multiple=True, callback=read_with(parse_mount))
@click.option("--workdir", metavar="DIR", help="[default: this folder, which a container gets as a mount]")
@click.option("--env", "-e", "variables", metavar="NAME[=VALUE]", multiple=True, callback=read_with(parse_variable))
@click.option(
    "--secret",
    "secrets",
    metavar="NAME",
    multiple=True,
    callback=read_with(_secret),
    help="Pass on a variable of this shell without recording it.",
)
@click.option("--launcher", type=click.Choice(list(LAUNCHERS), case_sensitive=False), default="direct")
@click.option("--sbatch", metavar="OPTION", multiple=True, help="One more for sbatch, as in --sbatch=--reservation=x.")
@click.option("--srun", metavar="OPTION", multiple=True, help="One more for srun.")
@target_options
@click.option("--wait", is_flag=True, help="Show the output until the job ends, and exit with 1 unless it succeeded.")
@click.option("--dry-run", is_flag=True, help="Print what would be submitted.")
@format_option
def submit(
    command: tuple[str, ...],
    name: str | None,
    nodes: int | None,
    tasks_per_node: int,
    gpus: tuple[str | None, int],
    cpus: int | None,
    memory: int | None,
    time: int | None,
    exclusive: bool,
    placement: Placement,
    image: str | None,
    runtime: str | None,
    stage_image: bool,
    mounts: tuple[Mount, ...],
    workdir: str | None,
    variables: tuple[tuple[str, str], ...],
    secrets: tuple[str, ...],
    launcher: str,
    sbatch: tuple[str, ...],
    srun: tuple[str, ...],
    target: Target,
    wait: bool,
    dry_run: bool,
    style: str,
) -> None:
    """Run COMMAND as a job, and print the run's id.

    The command runs as it is, with no shell: for pipes or variables, use sh -c '...'.
    """
    name = name or PurePath(command[0]).name
    nodes = nodes or len(placement.nodes) or 1
    job = Job(
        job_name(name),
        command,
        image=image,
        runtime=runtime,
        stage_image=stage_image,
        resources=Resources(nodes, tasks_per_node, gpus[1], gpus[0], cpus, memory, time, exclusive),
        placement=placement,
        launcher=launcher,
        environment=dict(variables),
        secrets=secrets,
        mounts=mounts,
        workdir=workdir,
        options={"sbatch": sbatch, "srun": srun},
    )
    run, client = Run(name, (job if target.host else _from_here(job),)), new_client()
    if dry_run:
        text = client.dry_run(run, target)
        echo_json({"dry_run": text}) if style == "json" else copy_out([shell.encoded(text)])
        return
    record = client.submit(run, target)
    if wait:
        _wait(client, record, style)
    elif style == "json":
        echo_json(as_json(record, None))
    else:
        click.echo(record.id)
        if sys.stderr.isatty():
            say(f"Queued. See: gpuyard status {record.id[-5:]}; gpuyard logs -f {record.id[-5:]}")


def _from_here(job: Job) -> Job:
    """On this machine, relative paths start at the current folder, and the job does too."""
    try:
        here = os.getcwd()
    except FileNotFoundError:
        raise GpuyardError("The current folder has been deleted. Change to one that exists.") from None

    def absolute(path: str) -> str:
        return os.path.abspath(os.path.expanduser(path))

    if not job.image:
        return replace(job, workdir=absolute(job.workdir or here))
    mounts = [
        replace(mount, source=absolute(mount.source), target=absolute(mount.target))
        if mount.source == mount.target
        else replace(mount, source=absolute(mount.source))
        for mount in job.mounts
    ]
    workdir = job.workdir
    if not (workdir or "").startswith("/") and here != "/":
        # The user's own mount of this folder, read-only perhaps, is not undone by a second one.
        own = next((mount.target for mount in mounts if here in (mount.source, mount.target)), None)
        mounts += [] if own else [Mount(here, here)]
        workdir = os.path.normpath(os.path.join(own or here, workdir or ""))
    image = absolute(job.image) if is_image_file(job.image) else job.image
    return replace(job, image=image, mounts=tuple(mounts), workdir=workdir)


def _wait(client: Client, record: Record, style: str) -> None:
    try:
        copy_out(client.log(record, record.run.jobs[0].name, follow=True), err=style == "json")
        status = client.wait(record)
    except KeyboardInterrupt:
        say(f"\nThe job goes on. To stop it: gpuyard cancel {record.id}")
        raise SystemExit(1) from None
    echo_json(as_json(record, status)) if style == "json" else say(f"{record.id}: {status}")
    exit_unless_good(status)
