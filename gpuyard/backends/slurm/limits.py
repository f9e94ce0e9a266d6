"""How many jobs and nodes a cluster takes."""

import re
from collections.abc import Mapping

from ansible_collections.gpuyard.cluster.plugins.module_utils.common.errors import GpuyardError

from gpuyard.backends.slurm import squeue
from gpuyard.backends.slurm.commands import Commands
from gpuyard.core.run import Job, Run
from gpuyard.frozen import frozen

# A federation puts its cluster's number above these bits of a job's id.
_FEDERATED = 1 << 26
_FEWER = "Submit fewer at a time, or ask your admin to raise the limit."


@frozen
class Limits:
    """The defaults are Slurm's."""

    job_count: int = 10000
    # One more than the highest index.
    array_size: int = 1001
    array_tasks: int | None = None

    @classmethod
    def read(cls, commands: Commands) -> "Limits":
        config = commands.run("scontrol show config", "read Slurm's configuration")
        patterns = {
            "job_count": r"MaxJobCount\s*= *",
            "array_size": r"MaxArraySize\s*= *",
            "array_tasks": r"SchedulerParameters\b.*\bmax_array_tasks=",
        }
        found = {name: re.search(rf"^{pattern}(\d+)", config, re.M | re.I) for name, pattern in patterns.items()}
        return cls(**{name: int(match[1]) for name, match in found.items() if match})

    @property
    def tasks_per_array(self) -> int:
        """The most tasks that an array may have if its indices count from 0."""
        return self.array_size if self.array_tasks is None else min(self.array_size, self.array_tasks)

    def array_fault(self, job: Job) -> str:
        if not job.array:
            return ""
        if job.array.size > self.tasks_per_array:
            setting = "MaxArraySize" if self.tasks_per_array == self.array_size else "max_array_tasks"
            return (
                f"Its array has {job.array.size:,} tasks, and this cluster takes {self.tasks_per_array:,} in one "
                f"({setting}={self.tasks_per_array}). Submit it in parts, or as an experiment, which is split for you."
            )
        if (highest := max(job.array.numbers, default=0)) >= self.array_size:
            return f"Its array has the index {highest}, and MaxArraySize={self.array_size} allows only lower ones."
        return ""

    def full_queue(self, run: Run) -> str:
        return (
            f"The run has {_counted(run)}. The cluster has to stay below MaxJobCount={self.job_count}, which counts "
            f"every user's jobs, each task of an array, and those that ended in the last minutes. {_FEWER}"
        )


def _tasks(run: Run) -> int:
    return sum(job.array.size if job.array else 1 for job in run.jobs)


def _counted(run: Run) -> str:
    return f"{_tasks(run):,} tasks" if _tasks(run) > 1 else "one task"


def check_size(commands: Commands, run: Run) -> None:
    """Slurm judges one job at a time, so the first jobs of too large a run would start before the last is refused."""
    if len(run.jobs) == 1:
        return
    try:
        limits = Limits.read(commands)
    except GpuyardError:
        # sbatch has the last word, and knows how to tell an outage from a refusal.
        return
    # Most releases refuse the job that would reach the limit.
    if _tasks(run) >= limits.job_count:
        raise GpuyardError(f"Nothing was queued. {limits.full_queue(run)}")
    for job in run.jobs:
        if fault := limits.array_fault(job):
            raise GpuyardError(f'Nothing was queued, because Slurm would refuse the job "{job.name}". {fault}')


def submit_limits(commands: Commands, run: Run) -> str:
    """Name the limits on queued jobs that the user's associations and the QOS have."""
    script = """
        sacctmgr --noheader --parsable2 show assoc user="$(id -un)" ${_cluster:+"cluster=$_cluster"} \\
            format=Account,MaxSubmitJobs,GrpSubmitJobs | sed 's/^/account /'
        sacctmgr --noheader --parsable2 show qos \\
            format=Name,MaxSubmitJobsPerUser,GrpSubmitJobs,MaxSubmitJobsPerAccount | sed 's/^/QOS /'"""
    settings = {
        "account": ("MaxSubmitJobs", "GrpSubmitJobs"),
        "QOS": ("MaxSubmitJobsPerUser", "GrpSubmitJobs", "MaxSubmitJobsPerAccount"),
    }
    found = [
        f"{setting}={value} for the {kind} {name}"
        for kind, name, values in re.findall(r"^(account|QOS) ([^|]+)\|(.*)", commands.run(script, "list limits"), re.M)
        for setting, value in zip(settings[kind], values.split("|"), strict=False)
        if value
    ]
    listed = f" The limits are: {', '.join(dict.fromkeys(found))}." if found else ""
    return f"The run has {_counted(run)}, and each counts as a job, beside those that are queued.{listed} {_FEWER}"


def too_many_nodes(commands: Commands, run: Run, ids: Mapping[str, str]) -> str:
    """Slurm may queue a job that is larger than its partition. Only then is it known where a submit filter put it."""
    names = {ids[job.name]: job.name for job in run.jobs if job.resources.nodes > 1 and ids.get(job.name)}
    if not names or int(min(names)) >= _FEDERATED:
        return ""
    fields = ("ArrayJobID", "NumNodes", "Partition")
    script = f"""
        squeue --all --states=PENDING --jobs={",".join(names)} {squeue.format_option(fields)} && echo @ &&
            scontrol --all --oneliner show partition"""
    try:
        queue, _, text = commands.run(script, "count the partitions' nodes").partition("@\n")
        pending = list(squeue.rows(queue, fields))
    except GpuyardError:
        # The job is queued, and its status says why it waits.
        return ""
    sizes = {name: int(size) for name, size in re.findall(r"^PartitionName=(\S+) .* TotalNodes=(\d+)", text, re.M)}
    for job_id, count, partitions in (row.values() for row in pending):
        if not (wanted := count.partition("-")[0]).isdecimal():
            continue
        largest = max(partitions.split(","), key=lambda name: sizes.get(name, int(wanted)))
        # A partition without nodes gets them on demand.
        if job_id in names and 0 < sizes.get(largest, 0) < int(wanted):
            return (
                f'The job "{names[job_id]}" could never start, so the run was withdrawn. It asks for {wanted} nodes, '
                f'but partition "{largest}" has {sizes[largest]}. Ask for fewer, or for another partition.'
            )
    return ""
