"""What a copy of a run's results lacks."""

from dataclasses import dataclass, field

from gpuyard.backends.base import UploadsOutput
from gpuyard.backends.registry import BACKENDS, has, load
from gpuyard.client import artifacts
from gpuyard.core.history import History
from gpuyard.core.records import Record
from gpuyard.target.transports import Local


@dataclass
class Gaps:
    """What a copy of a run's results lacks, each as a sentence."""

    # Another copy, or a later try, may have these.
    lost: list[str] = field(default_factory=list)
    # No copy can have these.
    omitted: list[str] = field(default_factory=list)

    @property
    def all(self) -> list[str]:
        return [*self.lost, *self.omitted]

    def left_out(self, warning: str) -> None:
        """Take the warning about a file that was not fetched. A pipe or a device holds no result."""
        if not warning.endswith("it is a device or a pipe."):
            self.omitted.append(warning)


def on_record(record: Record) -> list[str]:
    """Return the omissions that the record alone shows."""
    backend, omitted = record.target.backend, []
    own = {each.name for job in record.run.jobs for each in job.outputs}
    names = sorted(own.union(*artifacts.earlier(record).values()))
    if names and not has(backend, "work_folder"):
        omitted.append(f"The artifacts are only in the cluster's artifact repository: {', '.join(names)}.")
    incidental = {job.name for job in record.run.jobs if job.incidental}
    if backend in BACKENDS and isinstance(loaded := load(Local(), record.target), UploadsOutput):
        for task in History.of(record).ended.values():
            if task.job not in incidental and loaded.lacks_output(task):
                omitted.append(f"The output of {task.label} may lack files: {task.reason.rstrip('.')}.")
    return omitted
