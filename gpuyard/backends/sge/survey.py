"""Grid Engine's hosts and everyone's jobs. Its queues stand where Slurm has partitions."""

from ansible_collections.gpuyard.cluster.plugins.module_utils.slurm.gres_text import Gpus

from gpuyard.backends.sge import site
from gpuyard.core.cluster_state import Cluster, Node, QueuedJob
from gpuyard.target.transports import Transport


def read(transport: Transport) -> Cluster:
    survey = site.survey(transport)
    return Cluster(list(map(_node, survey.hosts)), list(map(_job, survey.jobs)))


def _node(host: site.Host) -> Node:
    gpus = [Gpus(host.gpu_type, host.gpus, min(host.gpus_used, host.gpus))] if host.gpus else []
    state = ("in use" if host.slots_used else "idle") if host.available else "closed"
    # A host's state has "QUEUE is ..." for each queue that takes no jobs.
    closed = [words.partition(" is ")[0] for words in host.state.split("; ") if words]
    full = 0 < host.slots <= host.slots_used
    return Node(host.name, state, host.available, gpus, host.queues, host.state, full, closed)


def _job(job: site.Entry) -> QueuedJob:
    waiting = job.waiting
    tasks = "" if not job.tasks else f".{job.tasks[0]}" + (f"-{job.tasks[-1]}" if len(job.tasks) > 1 else "")
    return QueuedJob(
        job.id + tasks,
        job.name,
        job.user,
        job.queue,
        "error" if job.broken else "pending" if waiting else "suspended" if set("sST") & set(job.state) else "running",
        waiting,
        job.gpus,
        tasks=len(job.tasks) or 1,
        nodes=job.host,
        reason=f"{_why(job)} ({job.state})" if waiting else "",
    )


def _why(job: site.Entry) -> str:
    """More would take a call for each job."""
    if job.broken:
        return f"it could not start, and `qstat -j {job.id}` says why"
    return "it is held, or waits for another job" if "h" in job.state else "it waits for its turn, or for resources"
