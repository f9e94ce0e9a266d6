"""Compute Engine, as this machine reaches it: through the user's own gcloud."""

import json
import re
import shlex
import shutil
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from ansible_collections.gpuyard.cluster.plugins.module_utils.common import process
from ansible_collections.gpuyard.cluster.plugins.module_utils.common.errors import GpuyardError, raise_if_any

from gpuyard.backends.gce.checks import target_faults
from gpuyard.backends.gce.layout import LABEL
from gpuyard.core.cluster_state import RentedVm
from gpuyard.core.request import NotAnswered
from gpuyard.core.run import Target
from gpuyard.log import logger

_CHANGE_S = 900
# What gcloud says of a list that lacks a part, although it exits with 0.
_PARTIAL = "did not succeed"
# After these, Google may have done what it was asked.
_UNANSWERED = re.compile(
    r"gcloud crashed|network|connection|timed out|did not complete|internal error|backend error|HTTPError 5\d\d", re.I
)
# Which may well name a network or a connection.
_REFUSED = re.compile(r"quota|resource_pool|enough resources|was not found|invalid value|permission|constraint", re.I)


def pinned(target: Target, needed: Sequence[str] = ("project", "zone", "bucket")) -> Target:
    """Fill in today's project and zone. In another project, a run's VMs would seem to have vanished."""
    raise_if_any(list(target_faults(target)))
    if "bucket" in needed and not target.bucket:
        raise GpuyardError("VMs need a bucket for the code and the results. Give --bucket, or bucket_name under [gcp].")
    if not all(getattr(target, name) for name in needed):
        own = _json(_call(["config", "list", "--format=json"]))
        project, zone = own.get("core", {}).get("project"), own.get("compute", {}).get("zone")
        target = replace(target, project=target.project or project, zone=target.zone or zone)
    for name, key in (("project", "project_name"), ("zone", "zone")):
        if name in needed and not getattr(target, name):
            raise GpuyardError(f"No {name} is chosen for the VMs. Give --{name}, or {key} under [gcp].")
    return target


def listed(project: str | None, zone: str | None = None) -> list[RentedVm]:
    """The VMs that gpuyard has made. Of all zones, gcloud leaves out those that do not answer, and still succeeds."""
    shown = "name,zone,status,labels,machineType,creationTimestamp"
    flags = [f"--project={project}", *([f"--zones={zone}"] if zone else []), f"--filter=labels.{LABEL}:*"]
    outcome = _call(["compute", "instances", "list", *flags, f"--format=json({shown})"])
    if _PARTIAL in outcome.stderr:
        raise NotAnswered(f"gcloud could not list all VMs: {outcome.complaint}")
    return [
        RentedVm(
            each["name"],
            each["zone"].rpartition("/")[2],
            each["status"],
            each["labels"][LABEL],
            each.get("machineType", "").rpartition("/")[2],
            each.get("creationTimestamp", ""),
        )
        for each in _json(outcome)
    ]


def described(project: str | None, *arguments: str) -> Any:
    """Return what a command that only reads prints, or None if it fails: the user need not have the right to look."""
    try:
        outcome = _call([*arguments, f"--project={project}", "--format=json"])
        return None if _PARTIAL in outcome.stderr else _json(outcome)
    except GpuyardError:
        return None


def create(arguments: Sequence[str], folder: str) -> None:
    try:
        _call(["compute", "instances", "create", *arguments, "--format=none"], _CHANGE_S, folder)
    except GpuyardError as error:
        # An earlier try has come through after all. A further one finds out what is still missing.
        if "already exists" in str(error):
            raise NotAnswered(str(error)) from None
        raise


def delete(project: str | None, vms: Sequence[RentedVm]) -> None:
    for zone in sorted({vm.zone for vm in vms}):
        names = [vm.name for vm in vms if vm.zone == zone]
        try:
            _call(["compute", "instances", "delete", *names, f"--project={project}", f"--zone={zone}"], _CHANGE_S)
        except GpuyardError:
            # One may have deleted itself meanwhile.
            if any(vm.name in names and vm.state != "STOPPING" for vm in listed(project, zone)):
                raise


def _call(arguments: Sequence[str], timeout: float = 120, folder: str = ".") -> process.Outcome:
    if not (program := shutil.which("gcloud")):
        raise GpuyardError("Compute Engine needs gcloud, which is not on PATH. Install the Google Cloud CLI.")
    logger.debug(f"Running gcloud {shlex.join(arguments)}")
    outcome = process.run(["sh", "-c", 'cd "$0" && exec "$@"', folder, program, *arguments, "--quiet"], timeout)
    if outcome.ok:
        return outcome
    message = outcome.complaint[max(outcome.complaint.find("ERROR:"), 0) :].removeprefix("ERROR: ")[:2000]
    if outcome.code is None or outcome.code < 0 or (_UNANSWERED.search(message) and not _REFUSED.search(message)):
        raise NotAnswered(message)
    raise GpuyardError(message)


def _json(outcome: process.Outcome) -> Any:
    try:
        return json.loads(outcome.stdout)
    except ValueError:
        raise GpuyardError(f"gcloud printed {outcome.stdout[:200]!r}, which is not JSON.") from None
