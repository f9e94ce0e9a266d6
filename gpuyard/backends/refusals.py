"""Every refusal and warning that follows from a backend's declaration. Pure.

An option that changes what a job gets is honoured or refused. Only one that cannot change it passes with a warning.
A backend's own `faults` judges the values of the options that it honours.
"""

from collections.abc import Iterable, Iterator
from dataclasses import fields

from ansible_collections.gpuyard.cluster.plugins.module_utils.common.errors import raise_if_any

from gpuyard.backends.registry import BACKENDS, backends_taking, capabilities
from gpuyard.core.capabilities import OPTIONS, Capabilities, Images, asked_for, describe
from gpuyard.core.image_names import is_image_name
from gpuyard.core.run import Job, Run, Target
from gpuyard.core.validate import job_prefix
from gpuyard.target.runtimes import is_image_file


def review(run: Run, backend: str) -> tuple[list[str], list[tuple[str, str, str]]]:
    """Return why the backend refuses the run, and the warnings in the form of Request.warnings."""
    declared = capabilities(backend)
    refused = [("", name) for name in _traits(run) if not declared.has(name)]
    warnings, unhonoured = [], [name for name in OPTIONS if name not in declared.honours]
    for job in run.jobs:
        for name in asked_for(job, unhonoured):
            if reason := declared.ignores.get(name):
                warnings.append((job.name, name, f"{declared.title} ignores {describe(name)}: {reason}."))
            elif name in run.hints:
                warning = f"{declared.title} cannot honour {describe(name)}, and runs the job without."
                warnings.append((job.name, name, warning))
            else:
                refused.append((job_prefix(run, job), name))
    others = _or_use(name for name, each in BACKENDS.items() if _takes(each, run)) if refused else ""
    faults = [f"{prefix}{_refusal(declared, name)}{others}." for prefix, name in refused]
    faults += [job_prefix(run, job) + fault for job in run.jobs for fault in _image_faults(job, declared)]
    return faults, warnings


def _refusal(declared: Capabilities, name: str) -> str:
    """Name the option or trait, and say what to do instead. It has no full stop, so that more advice may follow."""
    return f"{declared.title} cannot honour {describe(name)}. {declared.advice.get(name, 'Leave that out')}"


def check_target(target: Target) -> None:
    declared, faults = capabilities(target.backend), []
    for name in (each.name for each in fields(Target) if each.name not in ("backend", "folder")):
        if getattr(target, name) and name not in declared.target_fields:
            flag = "--clusters" if name == "cluster" else f"--{name.replace('_', '-')}"
            advice = "Leave that out and unset GPUYARD_HOST" if name == "host" else "Leave that out"
            faults.append(f"{declared.title} takes no {flag}. {advice}{_or_use(backends_taking(name))}.")
    raise_if_any(faults)


def _traits(run: Run) -> list[str]:
    used = {
        "interactive": run.is_interactive,
        "containers": any(job.image for job in run.jobs),
        "continues": run.continues,
    }
    return [name for name, is_used in used.items() if is_used]


def _takes(declared: Capabilities, run: Run) -> bool:
    """Whether to suggest a backend: one that would refuse something else of the run is no help."""
    refused = [name for name in OPTIONS if declared.refuses(name) and name not in run.hints]
    return all(map(declared.has, (*_traits(run), *run.needs))) and not any(
        asked_for(job, refused) or any(_image_faults(job, declared)) for job in run.jobs
    )


def _or_use(backends: Iterable[str]) -> str:
    names = " or ".join(backends)
    return names and f", or use the backend {names.replace(' or ', ', ', names.count(' or ') - 1)}"


def _image_faults(job: Job, declared: Capabilities) -> Iterator[str]:
    if not job.image:
        if declared.needs_image:
            yield f"{declared.title} runs every job in a container. Give an image (--image)."
    elif declared.images in (Images.ENGINE, Images.REGISTRY):
        if is_image_file(job.image):
            yield f"{declared.title} cannot run the file {job.image}. Give an image's name in {declared.images.value}."
        elif not is_image_name(job.image):
            yield f"{job.image!r} is not the name of an image. Write it as [REGISTRY/]NAME[:TAG]."
