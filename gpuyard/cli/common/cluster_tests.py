"""What `gpuyard nccl` and `gpuyard burn-in` do alike before they submit."""

import signal
from typing import Any

import click

from gpuyard.cli.common.commands import errors_as, stacked
from gpuyard.cli.common.options import option
from gpuyard.cli.common.output import new_client
from gpuyard.core.options import absolute
from gpuyard.core.run import Target
from gpuyard.formats.command.values import absolute_mount
from gpuyard.formats.nccl.request import Setting
from gpuyard.formats.nccl.run.waiting import Cluster
from gpuyard.target.runtimes import is_image_file

container_options = stacked(
    *map(option, ("image", "runtime", "stage_image")),
    option("mounts", "mount"),
    # -e is nccl-tests' last size.
    option("env", flags="--env"),
)


def resolved(options: dict[str, Any], target: Target) -> dict[str, Any]:
    """On this machine, relative paths start at the current folder."""
    options = {**options, "env": dict(options["env"])}
    if target.host:
        return options
    if options["image"] and is_image_file(options["image"]):
        options["image"] = absolute(options["image"])
    options["mount"] = tuple(map(absolute_mount, options["mount"]))
    return options


def begin(request: Setting, target: Target) -> Cluster:
    with errors_as(click.UsageError):
        request.validate()
    # Like Ctrl-C, these cancel the job. Under nohup, a hang-up stays ignored.
    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) == signal.SIG_DFL:
            signal.signal(number, signal.default_int_handler)
    return Cluster(new_client(), target)
