"""The checks in Slurm's prolog and epilog, of pyxis and of the cards that the job was given."""

from __future__ import annotations

import contextlib
import os
import re

from ...common.errors import GpuyardError
from ...hardware.model import Gpu
from ..health.check import fatal_findings
from ..health.pyxis import judge_pyxis
from .config import NodeConfig
from .log import log

# The one exit status for which the prolog's script stops a job. Python ends with 1 on an error, and timeout with 124.
STOP_THE_JOB = 79
_TOOL_TIMEOUT = 5


def prolog(config: NodeConfig) -> int:
    cards = {gpu.pci_address for gpu in _own(config)}
    findings = judge_pyxis(config.root) or fatal_findings(config.root, config.hardware, cards, _TOOL_TIMEOUT)
    if not findings:
        return 0
    # Only now, since every job's start waits for these imports.
    from .controller import Controller
    from .health import CONTROLLER_TIMEOUT, act, why_drain

    job, controller = os.environ.get("SLURM_JOB_ID", ""), Controller(config, CONTROLLER_TIMEOUT)
    message = f"gpuyard did not start this job on {config.name}: {why_drain(findings).partition(': ')[2]}"
    log(f"job {job}: {message}")
    # Before the prolog fails, or the node would only be drained as "Prolog error".
    with contextlib.suppress(GpuyardError):
        act(config, controller, findings)
    # It has not run, so even --no-requeue may start again. Slurm 22.05 has no ForceRequeueOnFail to say so.
    for setting in (f"AdminComment={message}", "Requeue=1"):
        with contextlib.suppress(GpuyardError):
            controller.scontrol("update", f"JobId={job}", setting)
    with contextlib.suppress(GpuyardError):
        controller.scontrol("notify", job, message)
    return STOP_THE_JOB


def epilog(config: NodeConfig) -> int:
    from .strays import stray_processes

    for finding in stray_processes(_own(config), ended=os.environ.get("SLURM_JOB_ID", "")):
        log(finding.message)
    return 0


def _own(config: NodeConfig) -> list[Gpu]:
    indices = {int(index) for index in re.findall(r"[0-9]+", os.environ.get("SLURM_JOB_GPUS", ""))}
    own = {gpu for index, gpu in enumerate(config.indices) if index in indices}
    return [gpu for gpu in config.hardware.gpus if gpu.id in own]
