"""Where a run came from: what every record says of it, and whether this machine can ask after it."""

import os
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path, PurePosixPath

from gpuyard.backends.registry import BACKENDS
from gpuyard.core.records import Record
from gpuyard.core.run import Job, Run

# The backend of a run that another tool made.
IMPORTED = "imported"


def labelled(run: Run, labels: Mapping[str, str]) -> Run:
    """Add the machine, the commit of the run's snapshot, and `labels`."""
    found = {"machine": os.uname().nodename}
    # Other files may change before the job reads them, or be another machine's.
    sources = {job.code.source for job in run.jobs if job.code and _starts_in_snapshot(job)}
    if "git_commit" not in run.labels and len(sources) == 1 and _is_in_git(source := sources.pop()):
        # Imported here, so that a submission from elsewhere does not wait for it to load.
        from gpuyard.client.snapshots.selection import git_labels

        found |= git_labels(source)
    return replace(run, labels={**found, **labels, **run.labels})


def out_of_reach(record: Record) -> str | None:
    """Say why this machine cannot ask after a run. Its own scheduler would call the run lost, or know another."""
    if record.target.backend == IMPORTED:
        return "it was imported from mle-toolbox's protocol"
    machine = record.run.labels.get("machine", here := os.uname().nodename)
    # The work folder tells another login node of the same cluster, and a laptop that has changed its name.
    if machine == here or record.target.host or os.path.isdir(record.work):
        return None
    if record.target.backend in BACKENDS and BACKENDS[record.target.backend].reached_from_anywhere:
        return None
    return f"it was submitted on {machine}, and only that machine can ask after it"


def _starts_in_snapshot(job: Job) -> bool:
    if not job.code or not (job.workdir or "").startswith(("/", "~")):
        return bool(job.code)
    return bool(job.image) and PurePosixPath(job.workdir or "").is_relative_to(job.code.path)


def _is_in_git(folder: str) -> bool:
    try:
        path = Path(folder).expanduser().resolve()
    except OSError:
        return False
    return any(os.path.exists(each / ".git") for each in (path, *path.parents))
