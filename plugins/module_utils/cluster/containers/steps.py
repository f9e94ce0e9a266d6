"""What the inspection of a host and the role `containers` ask of it."""

from __future__ import annotations

import shutil
from collections.abc import Sequence
from typing import Any

from ...common.errors import GpuyardError
from ..host.survey import Survey
from . import configuration, fitness, packages
from .layout import Desired
from .sources import Source, extras_of, sources_of


def with_containers(survey: Survey, desired: Desired, had_runtimes: Sequence[str]) -> Survey:
    """Add what keeps containers from running on this host, or else the packages that the role would install."""
    survey = survey.plus(faults=fitness.faults(desired))
    try:
        sources = _sources(desired)
    except GpuyardError as error:
        return survey.plus(faults=str(error).splitlines())
    # A valid applied state says that the role has worked with this very software.
    if not sources or (survey.applied and desired.runtimes == had_runtimes and not desired.packages):
        return survey
    missing = packages.missing(sources, survey.family)
    # A file on the Ansible machine has no sum yet, since only the role reads it.
    unsure = [each.file_name for each in missing if each.kind == "file" and not each.sha256]
    sure = [each.file_name for each in missing if each.file_name not in unsure]
    steps = [f"install {', '.join(sure)}"] if sure else []
    steps += [f"install those of {', '.join(unsure)} that are not installed yet"] if unsure else []
    return survey.plus(steps=steps)


def find(desired: Desired) -> dict[str, Any]:
    missing = [
        {**vars(each), "kind": each.kind, "name": each.file_name, "dest": packages.staged_path(each)}
        for each in _missing(desired)
    ]
    return {"missing": missing, "staging": packages.STAGING}


def install(desired: Desired, has_nvidia: bool) -> dict[str, Any]:
    system, absent = packages.this_system(), _missing(desired)
    if absent:
        packages.install(absent, extras_of(desired, system, has_nvidia), system.family)
    return {"changed": bool(absent)}


def configure(desired: Desired, has_nvidia: bool, baking: bool, check_mode: bool) -> dict[str, Any]:
    if check_mode and _missing(desired):
        return {"changed": True}
    lacking = sorted(set(desired.runtimes) - set(packages.present_runtimes()))
    if lacking:
        raise GpuyardError(
            f"{lacking[0]} is not on this host, although its packages are installed. Correct them in "
            "gpuyard_container_packages, or remove a damaged one and run again."
        )
    changed = configuration.configure(desired, baking, check_mode)
    if not baking and not check_mode:
        configuration.try_as_user(desired)
    notes = []
    if has_nvidia and "enroot" in desired.runtimes and not shutil.which("nvidia-container-cli"):
        notes.append(
            "enroot cannot start CUDA images without nvidia-container-cli. Add NVIDIA's container repository, and "
            "libnvidia-container-tools to enroot's packages in gpuyard_container_packages."
        )
    return {"changed": changed, "notes": notes, "watched": configuration.watched(desired)}


def _sources(desired: Desired) -> list[Source]:
    return sources_of(desired, packages.this_system(), packages.present_runtimes())


def _missing(desired: Desired) -> list[Source]:
    return packages.missing(_sources(desired), packages.this_system().family)
