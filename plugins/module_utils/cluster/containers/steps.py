"""What the inspection of a host and the role `containers` ask of it."""

from __future__ import annotations

import shutil
from collections.abc import Sequence
from typing import Any

from ...common.errors import GpuyardError
from ..host.survey import Survey
from . import configuration, fitness, packages
from .layout import Wish
from .sources import Source, extras_of, sources_of


def with_containers(survey: Survey, wish: Wish, had_runtimes: Sequence[str]) -> Survey:
    """Add what keeps containers from running on this host, or else the packages that the role would install."""
    survey = survey.plus(faults=fitness.faults(wish))
    try:
        sources = _sources(wish)
    except GpuyardError as error:
        return survey.plus(faults=str(error).splitlines())
    # A receipt says that the role has worked with this very software.
    if not sources or (survey.receipt and wish.runtimes == had_runtimes and not wish.packages):
        return survey
    missing = packages.missing(sources, survey.family)
    # A file on the Ansible machine has no sum yet, since only the role reads it.
    unsure = [each.file_name for each in missing if each.kind == "file" and not each.sha256]
    sure = [each.file_name for each in missing if each.file_name not in unsure]
    steps = [f"install {', '.join(sure)}"] if sure else []
    steps += [f"install those of {', '.join(unsure)} that are not installed yet"] if unsure else []
    return survey.plus(steps=steps)


def find(wish: Wish) -> dict[str, Any]:
    missing = [
        {**vars(each), "kind": each.kind, "name": each.file_name, "dest": packages.staged_path(each)}
        for each in _missing(wish)
    ]
    return {"missing": missing, "staging": packages.STAGING}


def install(wish: Wish, has_nvidia: bool) -> dict[str, Any]:
    system, absent = packages.this_system(), _missing(wish)
    if absent:
        packages.install(absent, extras_of(wish, system, has_nvidia), system.family)
    return {"changed": bool(absent)}


def configure(wish: Wish, has_nvidia: bool, baking: bool, check_mode: bool) -> dict[str, Any]:
    if check_mode and _missing(wish):
        return {"changed": True}
    lacking = sorted(set(wish.runtimes) - set(packages.present_runtimes()))
    if lacking:
        raise GpuyardError(
            f"{lacking[0]} is not on this host, although its packages are installed. Correct them in "
            "gpuyard_container_packages, or remove a damaged one and run again."
        )
    changed = configuration.configure(wish, baking, check_mode)
    if not baking and not check_mode:
        configuration.try_as_user(wish)
    notes = []
    if has_nvidia and "enroot" in wish.runtimes and not shutil.which("nvidia-container-cli"):
        notes.append(
            "enroot cannot start CUDA images without nvidia-container-cli. Add NVIDIA's container repository, and "
            "libnvidia-container-tools to enroot's packages in gpuyard_container_packages."
        )
    return {"changed": changed, "notes": notes, "watched": configuration.watched(wish)}


def _sources(wish: Wish) -> list[Source]:
    return sources_of(wish, packages.this_system(), packages.present_runtimes())


def _missing(wish: Wish) -> list[Source]:
    return packages.missing(_sources(wish), packages.this_system().family)
