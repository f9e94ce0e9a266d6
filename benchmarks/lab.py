"""The lab that a benchmark runs on."""

import contextlib
import os
from collections.abc import Iterator

from ansible_collections.gpuyard.cluster.plugins.module_utils.common.errors import GpuyardError

from gpuyard.lab.cluster import Lab
from gpuyard.lab.description import Description

from .playbook import run_playbook

NAME = "bench"


@contextlib.contextmanager
def provisioned_lab(description: Description | None = None) -> Iterator[Lab]:
    """Give a new lab and remove it afterwards, unless GPUYARD_BENCH_LAB names one that is provisioned already."""
    if name := os.environ.get("GPUYARD_BENCH_LAB"):
        yield Lab(name)
        return
    lab = Lab(NAME)
    if lab.exists:
        raise GpuyardError(f'A lab called "{NAME}" is up. Remove it with `gpuyard lab down --name {NAME}`.')
    try:
        lab.up(description or Description(name=NAME))
        run_playbook(lab.inventory / "hosts.yml", "site.yml")
        yield lab
    finally:
        lab.down()
