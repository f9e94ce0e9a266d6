"""What only Kubernetes can honour, as warnings for Request. Pure."""

from collections.abc import Iterator
from dataclasses import fields

from gpuyard.core.run import Job, Pod, Run

# By the start of Kubernetes's name for a GPU.
GPU_VENDORS = {"nvidia.com": "nvidia", "amd.com": "amd"}


def gpu_vendor(job: Job) -> str | None:
    return GPU_VENDORS.get((job.resources.gpu_resource or "").partition("/")[0])


def gpu_faults(job: Job) -> Iterator[str]:
    if job.resources.gpus_per_node and job.resources.gpu_resource and not gpu_vendor(job):
        yield f"Only Kubernetes can hand out {job.resources.gpu_resource}. Ask for nvidia.com/gpu or amd.com/gpu."


def graph_faults(run: Run, backend: str) -> Iterator[str]:
    """For a backend whose jobs have no folder in common."""
    given = {
        "a job that waits for any end of another (after_any)": any(job.after_any for job in run.jobs),
        "jobs that share their code and output (shares)": any(job.shares for job in run.jobs),
        "a run that continues an earlier one (continues)": run.continues,
    }
    if named := [what for what, value in given.items() if value]:
        yield f"{backend} cannot run {', or '.join(named)}. Use the backend local, docker, slurm or sge."


def warnings(job: Job, backend: str) -> Iterator[tuple[str, str, str]]:
    if job.placement.tolerations:
        yield job.name, "placement.tolerations", f"{backend} has no taints, so tolerations are ignored."
    for name, others in (("requests", job.resources.other_requests), ("limits", job.resources.other_limits)):
        if others:
            yield (
                job.name,
                f"resources.other_{name}",
                f"{backend} does not know {', '.join(others)}, so that is ignored.",
            )
    for field in fields(Pod):
        if getattr(job.pod, field.name) != getattr(Pod(), field.name):
            yield job.name, f"pod.{field.name}", f"{backend} has no pods, so {field.name} is ignored."
