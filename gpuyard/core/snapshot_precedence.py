"""Has a job's snapshot win over an editable install of the same code. Pure."""

from dataclasses import replace
from pathlib import Path

from gpuyard.core.run import Run


def with_hook(run: Run) -> Run:
    """Add the hook's files to each job that has code. It is for rendering only, and no part of the record."""
    if not any(job.code for job in run.jobs):
        return run
    hook = {"sitecustomize.py": Path(__file__).with_name("snapshot_hook.py").read_text(encoding="utf-8")}
    return replace(run, jobs=tuple(replace(job, files={**job.files, **hook}) if job.code else job for job in run.jobs))


def lines(copy: str) -> list[str]:
    """Return the lines that turn the hook on, after the job's variables. `copy` is shell text for the snapshot."""
    return [f'export GPUYARD_SNAPSHOT={copy} PYTHONPATH="$GPUYARD_FILES${{PYTHONPATH:+:$PYTHONPATH}}"']
