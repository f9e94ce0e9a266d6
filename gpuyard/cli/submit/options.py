"""The options of `gpuyard submit` that describe its job. Each has the name that the Python API gives it."""

import functools
from collections.abc import Callable
from typing import Any

import click

from gpuyard.cli.common.options import Command, image_options, parse_variable, placement_options, read_with
from gpuyard.core.launchers import LAUNCHERS
from gpuyard.core.run import Checkpoint, Placement
from gpuyard.formats.command.options import (
    parse_array,
    parse_claim,
    parse_disk_size,
    parse_gpus,
    parse_label,
    parse_memory,
    parse_mount,
    parse_notice,
    parse_secret,
    parse_signal,
    parse_time_limit,
    parse_toleration,
)


def _count(*names: str, help: str) -> Callable[[Command], Command]:
    return click.option(*names, type=click.IntRange(1, 100_000), metavar="N", help=help)


def _checked(parse: Callable[[str], Any], *names: str, **more: Any) -> Callable[[Command], Command]:
    """The text is handed on as it is, but a mistake in it is wrong usage."""

    def check(text: str) -> str:
        parse(text)
        return text

    return click.option(*names, callback=read_with(check), **more)


_OPTIONS = (
    click.option("--name", help="For `gpuyard list`.  [default: the program's]"),
    _count("--nodes", "-N", help="[default: 1, or those of --nodelist]"),
    _count("--tasks-per-node", help="Copies of the command on each node."),
    _checked(parse_gpus, "--gpus", metavar="[TYPE:]N", help="On each node."),
    _count("--cpus", help="For each task."),
    _checked(parse_memory, "--memory", metavar="SIZE", help="On each node, such as 16G."),
    _checked(parse_time_limit, "--time", "-t", metavar="TIME", help="Such as 1h30m or 1:30:00."),
    click.option("--exclusive", is_flag=True, help="Share no node with other jobs."),
    _checked(parse_array, "--array", metavar="N[%CAP]", help="N copies, or those of a list such as 1,3,5-9."),
    placement_options,
    image_options,
    _checked(parse_mount, "--mount", "mounts", metavar="SOURCE[:TARGET][:ro]", multiple=True),
    click.option("--workdir", metavar="DIR", help="[default: this folder, which a container gets as a mount]"),
    click.option("--snapshot", is_flag=True, help="Run in a copy of this folder, which later edits do not reach."),
    click.option("--venv", metavar="DIR", help="Run in this virtual environment."),
    click.option("--conda", metavar="NAME|DIR", help="Run in this conda environment."),
    click.option("--module", "modules", metavar="NAME", multiple=True, help="Load this environment module first."),
    click.option("--env", "-e", metavar="NAME[=VALUE]", multiple=True, callback=read_with(parse_variable)),
    _checked(
        parse_secret,
        "--secret",
        "secrets",
        metavar="NAME",
        multiple=True,
        help="Pass on a variable of this shell without recording it.",
    ),
    click.option(
        "--checkpoint", is_flag=True, help="Signal the job before its time limit or on preemption, and queue it again."
    ),
    _checked(parse_signal, "--checkpoint-signal", metavar="NAME", help=f"[default: {Checkpoint.signal}]"),
    _checked(parse_notice, "--checkpoint-before", metavar="TIME", help=f"[default: {Checkpoint.before_s}s]"),
    click.option(
        "--requeues", type=click.IntRange(0), metavar="N", help=f"After a checkpoint.  [default: {Checkpoint.requeues}]"
    ),
    click.option("--launcher", type=click.Choice(list(LAUNCHERS), case_sensitive=False), help="[default: direct]"),
    _count("--processes", help="That the launcher starts on each node.  [default: one for each GPU]"),
    _count("--tensor-parallel", help="A size for the launcher."),
    _count("--pipeline-parallel", help="A size for the launcher."),
    _count("--context-parallel", help="A size for the launcher."),
    click.option(
        "--port", type=click.IntRange(1, 65535), metavar="N", help="Where a server listens, or else the ranks meet."
    ),
    click.option("--sbatch", metavar="OPTION", multiple=True, help="One more for sbatch: --sbatch=--reservation=x."),
    click.option("--srun", metavar="OPTION", multiple=True, help="One more for srun."),
    click.option("--qsub", metavar="OPTION", multiple=True, help="One more for qsub: --qsub='-l scratch=10G'."),
    click.option("--docker", metavar="OPTION", multiple=True, help="One more for docker run, with --backend docker."),
    click.option(
        "--selector",
        metavar="KEY=VALUE",
        multiple=True,
        callback=read_with(parse_label),
        help="A label that the nodes need.",
    ),
    _checked(
        parse_toleration,
        "--toleration",
        "tolerations",
        metavar="KEY[=VALUE][:EFFECT]",
        multiple=True,
        help="A taint that the nodes may have. This and those below are for Kubernetes.",
    ),
    click.option("--gpu-resource", metavar="NAME", help="Such as amd.com/gpu.  [default: what the nodes offer]"),
    click.option("--service-account", metavar="NAME"),
    click.option(
        "--pull-secret", "pull_secrets", metavar="NAME", multiple=True, help="A Secret with a registry's login."
    ),
    _checked(parse_claim, "--claim", "claims", metavar="NAME:PATH[:ro]", multiple=True, help="Mount this claim."),
    click.option("--output-claim", metavar="NAME", help="Keep the output on this claim."),
    click.option("--output-storage-class", metavar="NAME", help="Keep the output on a new claim of this class."),
    _checked(parse_disk_size, "--output-size", metavar="SIZE", help="Of a new claim.  [default: 100G]"),
    click.option(
        "--output-in-log", is_flag=True, help="Make no claim, and send up to 6 MiB of output through the log."
    ),
    click.option("--pod-patch", metavar="FILE", help="Lay this YAML over each pod, as `kubectl patch` would."),
    click.option("--retries", type=click.IntRange(0, 1000), metavar="N", help="After a lost pod.  [default: 0]"),
    _checked(parse_notice, "--gather", metavar="TIME", help="How long pods wait for the others.  [default: 10m]"),
    click.option("--spot", is_flag=True, help="Use spot VMs. This and those below are for Compute Engine."),
    click.option("--tpu", metavar="TYPE", help="Such as v6e-4."),
    click.option("--machine-type", metavar="NAME", help="[default: the smallest that fits]"),
    _count("--disk-gb", help="Of the boot disk.  [default: 128]"),
    click.option("--image-family", metavar="PROJECT/FAMILY", help="Of the boot disk.  [default: a Deep Learning VM]"),
    click.option("--vm-install", metavar="SCRIPT", help="A script in the snapshot, for each new VM to run first."),
    click.option("--vm-service-account", metavar="EMAIL", help="[default: the project's for Compute Engine]"),
    click.option("--subnet", metavar="NAME", help="[default: that of the network default]"),
    click.option("--private-address", is_flag=True, help="Give the VMs no public address."),
    click.option("--disk-type", metavar="NAME", help="Of the boot disk, such as pd-ssd."),
)


def job_options(command: Command) -> Command:
    """Gives the command the keys of `Options`, less those of the target."""

    @functools.wraps(command)
    def with_options(*args: Any, placement: Placement, env: tuple[tuple[str, str], ...], **rest: Any) -> Any:
        selector = dict(rest.pop("selector"))
        return command(
            *args,
            env=dict(env),
            selector=selector,
            partition=placement.partition,
            account=placement.account,
            qos=placement.qos,
            constraints=placement.features,
            nodelist=placement.nodes,
            exclude=placement.exclude,
            **rest,
        )

    decorated: Command = with_options
    for option in reversed(_OPTIONS):
        decorated = option(decorated)
    return decorated
