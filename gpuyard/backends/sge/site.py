"""A Grid Engine's queue and hosts, from the XML of qstat and qhost."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from xml.etree import ElementTree

from ansible_collections.gpuyard.cluster.plugins.module_utils.common.errors import GpuyardError
from ansible_collections.gpuyard.cluster.plugins.module_utils.slurm.gres_text import Gpus

from gpuyard.backends.batch import polling
from gpuyard.backends.batch.polling import MARKED
from gpuyard.backends.sge.render import fragment
from gpuyard.core.cluster_state import Cluster, Node, QueuedJob
from gpuyard.core.request import NotAnswered
from gpuyard.target.transports import Transport

# The letters of a queue instance that takes no jobs, now or once its present ones have ended.
_CLOSED = {
    "u": "not responding",
    "E": "in error",
    "d": "disabled",
    "D": "disabled by its calendar",
    "s": "suspended",
    "C": "suspended by its calendar",
    "c": "configured ambiguously",
    "o": "orphaned",
}


@dataclass(frozen=True)
class Entry:
    """A job, or those tasks of an array that are in the same state."""

    id: str
    name: str
    user: str
    # Grid Engine's letters, such as r, hqw or Eqw.
    state: str
    # Counted from 1. Empty for a job that is no array.
    tasks: tuple[int, ...] = ()
    queue: str = ""
    host: str = ""
    slots: int = 1
    # The GPUs of one task.
    gpus: int = 0
    since: str = ""

    @property
    def waiting(self) -> bool:
        return "q" in self.state

    @property
    def broken(self) -> bool:
        return "E" in self.state and self.waiting


@dataclass(frozen=True)
class Host:
    name: str
    available: bool
    # What is wrong with any of its queues, or "".
    state: str
    queues: tuple[str, ...]
    gpus: int
    gpus_used: int
    slots: int
    slots_used: int
    gpu_type: str = ""


@dataclass(frozen=True)
class Survey:
    hosts: Sequence[Host]
    jobs: Sequence[Entry]


def survey(transport: Transport) -> Survey:
    """Every host, and every user's jobs."""
    script = f"""
        _complexes=$(qconf -sc) || exit
        _gpu=$(printf '%s\\n' "$_complexes" | _gpu_complex) _type=$(printf '%s\\n' "$_complexes" | _gpu_type_complex)
        _hosts=$(qhost -xml -q -F "arch${{_gpu:+,$_gpu}}${{_type:+,$_type}}") || exit
        _queue=$(qstat -xml -r -u '*' -s prs) || exit
        echo '@ gpu'; printf '%s\\n' "$_complexes" | awk -v name="$_gpu" '$1 == name {{ print " " $1; print " " $6 }}'
        echo '@ type'; echo " $_type"
        echo '@ hosts'; printf '%s\\n' "$_hosts" | {MARKED}
        echo '@ queue'; printf '%s\\n' "$_queue" | {MARKED}"""
    try:
        sections = polling.ask(transport, fragment("commands.sh") + script)
        gpu, consumed = sections["gpu"] or ("", "")
        jobs = list(parse_queue("\n".join(sections["queue"]), gpu, per_slot=consumed == "YES"))
        return Survey(list(parse_hosts("\n".join(sections["hosts"]), jobs, gpu, "".join(sections["type"]))), jobs)
    except NotAnswered as error:
        raise GpuyardError(f"Grid Engine could not be asked: {error}") from None


def _root(text: str, tag: str) -> ElementTree.Element:
    """Anything else must not pass for an empty queue."""
    try:
        root = ElementTree.fromstring(text)
    except (ElementTree.ParseError, ValueError) as error:
        raise NotAnswered(f"its answer is not XML ({error})") from None
    if root.tag != tag:
        raise NotAnswered(" ".join(" ".join(root.itertext()).split())[:300] or f"its answer has no {tag}")
    return root


def _number(text: str | None) -> float:
    # A resource map has its ids after the number.
    found = re.match(r"[0-9]{1,12}(\.[0-9]+)?", text or "")
    return float(found[0]) if found else 0


def parse_queue(text: str, gpu: str = "", per_slot: bool = False) -> Iterator[Entry]:
    """`gpu` is the complex that counts GPUs."""
    for job in _root(text, "job_info").iter("job_list"):
        queue, _, host = job.findtext("queue_name", "").partition("@")
        slots = int(_number(job.findtext("slots"))) or 1
        asked = sum(_number(each.text) for each in job.iter("hard_request") if each.get("name") == gpu)
        yield Entry(
            str(int(_number(job.findtext("JB_job_number")))),
            job.findtext("JB_name", ""),
            job.findtext("JB_owner", ""),
            job.findtext("state", ""),
            tuple(parse_tasks(job.findtext("tasks", ""))),
            queue or ",".join(each.text or "" for each in job.iter("hard_req_queue")),
            host,
            slots,
            round(asked * slots if per_slot else asked),
            job.findtext("JAT_start_time") or job.findtext("JB_submission_time", ""),
        )


def parse_tasks(text: str) -> Iterator[int]:
    """Read 1,4-10:2."""
    for first, last, step in re.findall(r"([0-9]+)(?:-([0-9]+)(?::([1-9][0-9]*))?)?", text):
        yield from range(int(first), int(last or first) + 1, int(step or 1))


def parse_hosts(text: str, jobs: Sequence[Entry], gpu: str, gpu_type: str) -> Iterator[Host]:
    used: Counter[str] = Counter()
    for job in jobs:
        used[job.host] += job.gpus
    for host in _root(text, "qhost").iter("host"):
        if (name := host.get("name", "")) == "global":
            continue
        resources = {each.get("name"): each.text or "" for each in host.iter("resourcevalue")}
        queues = {
            queue.get("name", ""): {each.get("name"): each.text or "" for each in queue} for queue in host.iter("queue")
        }
        closed = {
            queue: causes
            for queue, values in queues.items()
            if (causes := [_CLOSED[letter] for letter in values.get("state_string", "") if letter in _CLOSED])
        }
        yield Host(
            name,
            available=len(closed) < len(queues),
            state="; ".join(f"{queue} is {' and '.join(causes)}" for queue, causes in closed.items()),
            queues=tuple(queues),
            # qhost shows only what is left.
            gpus=round(_number(resources.get(gpu))) + used[name],
            gpus_used=used[name],
            slots=max((int(_number(values.get("slots"))) for values in queues.values()), default=0),
            slots_used=sum(int(_number(values.get("slots_used"))) for values in queues.values()),
            gpu_type=resources.get(gpu_type, ""),
        )


def cluster(transport: Transport) -> Cluster:
    """The survey, for the monitor. Grid Engine's queues stand where Slurm has partitions."""
    found = survey(transport)
    return Cluster(list(map(_node, found.hosts)), list(map(_job, found.jobs)))


def _node(host: Host) -> Node:
    gpus = [Gpus(host.gpu_type, host.gpus, min(host.gpus_used, host.gpus))] if host.gpus else []
    state = ("in use" if host.slots_used else "idle") if host.available else "closed"
    # A host's state has "QUEUE is ..." for each queue that takes no jobs.
    closed = [phrase.partition(" is ")[0] for phrase in host.state.split("; ") if phrase]
    full = 0 < host.slots <= host.slots_used
    return Node(host.name, state, host.available, gpus, host.queues, host.state, full, closed)


def _job(job: Entry) -> QueuedJob:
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


def _why(job: Entry) -> str:
    """More would take a call for each job."""
    if job.broken:
        return f"it could not start, and `qstat -j {job.id}` says why"
    return "it is held, or waits for another job" if "h" in job.state else "it waits for its turn, or for resources"
