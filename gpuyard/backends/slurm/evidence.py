"""A task's state from what Slurm and the work folder say of it. With no evidence it is unknown. Pure."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from gpuyard.backends import outcome
from gpuyard.core.status import State, TaskKey, TaskStatus

NEVER_SATISFIED = "DependencyNeverSatisfied"
# For grep -E: the lines of a log that tell why a job ended.
LOG_PATTERN = (
    r"\*\*\* (JOB|STEP) [0-9]+.* CANCELLED AT|oom.kill event|srun: error: .*: tasks? [0-9]"
    r"|^(\[node [0-9]+\] )?gpuyard: |pyxis: failed to create container filesystem"
)

_FIRST_FAILURE = re.compile(
    r"srun: error: (?P<node>\S+): (?P<tasks>tasks? [0-9,-]+): (?:Exited with exit code (?P<code>[1-9]\d*)|(?P<how>.*))"
)
_NOT_UNPACKED = re.compile(r"cannot unpack|pyxis: failed to create container filesystem")
_KILLED_FOR_MEMORY = re.compile(r"srun: error: (\S+): tasks? [0-9,-]+: Out Of Memory")
# memory.sh writes it.
_MEMORY = re.compile(r"^gpuyard: memory on (\S+): limit (\d+) MiB(?:, peak (\d+) MiB)?$", re.MULTILINE)
_STATE_FILE = re.compile(
    r"started (?P<id>\d+) (?P<nodes>\S+)(?:\nattempt (?P<attempt>\d+))?"
    r"(?:\ninterrupted (?P<cause>time|preemption|signal) (?P<times>\d+) (?P<next>again|last))*"
    r"(?:\n(?P<ending>exited|stopped) (?P<code>\d+))?"
)
# By the causes that checkpoint.sh writes.
_INTERRUPTIONS = {
    "time": (State.TIMED_OUT, outcome.TIME_LIMIT),
    "preemption": (State.CANCELLED, "it was preempted"),
    "signal": (State.CANCELLED, "it was sent its checkpoint signal"),
}
_STATES = {
    **dict.fromkeys(["PENDING", "REQUEUED", "REQUEUE_HOLD", "REQUEUE_FED", "RESV_DEL_HOLD"], State.PENDING),
    **dict.fromkeys(["SPECIAL_EXIT", "EXPEDITING", "REVOKED"], State.PENDING),
    **dict.fromkeys(["RUNNING", "CONFIGURING", "COMPLETING", "SUSPENDED", "STOPPED"], State.RUNNING),
    **dict.fromkeys(["RESIZING", "SIGNALING", "STAGE_OUT", "POWER_UP_NODE"], State.RUNNING),
    **dict.fromkeys(["FAILED", "NODE_FAIL", "BOOT_FAIL", "LAUNCH_FAILED"], State.FAILED),
    **dict.fromkeys(["CANCELLED", "PREEMPTED"], State.CANCELLED),
    **dict.fromkeys(["TIMEOUT", "DEADLINE"], State.TIMED_OUT),
    "COMPLETED": State.SUCCEEDED,
    "OUT_OF_MEMORY": State.OUT_OF_MEMORY,
}
_ENDINGS = {
    "BOOT_FAIL": "a node did not boot",
    "DEADLINE": "it could not end by its deadline",
    "NODE_FAIL": "one of its nodes failed",
    "PREEMPTED": "it was preempted",
    "TIMEOUT": outcome.TIME_LIMIT,
}
_NOT_STARTED = ("FAILED", "LAUNCH_FAILED")
_ENDINGS_IN_LOG = {"TIME LIMIT": "TIMEOUT", "PREEMPTION": "PREEMPTED", "NODE FAILURE": "NODE_FAIL", "": "CANCELLED"}
_NEVER = ", so it will not start unless that changes"
_WAITING_FOR = {
    "None": "the scheduler has not looked at it yet",
    "Resources": "it is next in line, and waits for nodes, GPUs, CPUs or memory to come free",
    "Priority": "jobs with a higher priority are ahead of it",
    "Dependency$": "it waits for another job",
    NEVER_SATISFIED: f"a job that it waits for did not succeed{_NEVER}",
    "BeginTime": "its start time has not come",
    "JobHeld|.*requeued held": f"it is held{_NEVER}",
    "JobArrayTaskLimit": "as many of its array's tasks are running as may",
    "ReqNodeNotAvail|Nodes required|NodeDown": "nodes that it needs are down, drained or reserved",
    "PartitionTimeLimit": f"its time limit is above the partition's{_NEVER}",
    "PartitionNodeLimit|PartitionConfig|BadConstraints": f"the partition cannot give what it asks for{_NEVER}",
    "PartitionDown|PartitionInactive": "the partition is closed",
    "Reservation": "its reservation has not begun",
    "(QOS|Assoc).*Per(Job|Node)": f"it asks for more than one job may have{_NEVER}",
    "QOSMaxGRESPerUser": "it would take you over your cap on GPUs, so it waits for your other jobs to end",
    "AssocGrpGRES$": "it would take your account over its cap on GPUs, so it waits for the account's other jobs to end",
    "InvalidAccount|InvalidQOS": f"you may not use its account or its QOS{_NEVER}",
    "(QOS|Assoc|Max).*": "you or your account have reached a limit",
}


@dataclass(frozen=True)
class Entry:
    """A task as squeue or sacct lists it."""

    id: str
    state: str
    exit_code: int | None = None
    nodes: str = ""
    reason: str = ""
    start: str = ""
    folder: str = ""

    @property
    def ended(self) -> bool:
        return _STATES.get(self.state, State.UNKNOWN).ended


@dataclass(frozen=True)
class StateFile:
    """What batch.sh wrote."""

    job_id: str
    nodes: str
    exit_code: int | None = None
    stopped: bool = False
    attempt: int = 1
    # Of a job with a checkpoint: a key of _INTERRUPTIONS, how many attempts it has ended, and whether another follows.
    cause: str = ""
    times: int = 0
    requeued: bool = False

    @property
    def clean(self) -> bool:
        return self.exit_code == 0 and not self.stopped

    @classmethod
    def parse(cls, lines: Sequence[str]) -> "StateFile | None":
        match = _STATE_FILE.fullmatch("\n".join(lines))
        return match and cls(
            match["id"],
            match["nodes"],
            int(match["code"]) if match["code"] else None,
            match["ending"] == "stopped" or bool(match["cause"]),
            int(match["attempt"] or 1),
            match["cause"] or "",
            int(match["times"] or 0),
            match["next"] == "again",
        )


def judge(
    task: TaskKey,
    entry: Entry | None,
    file: StateFile | None,
    log: Sequence[str] = (),
    cancelled: bool = False,
    error: str = "",
    memory_mib: int | None = None,
) -> TaskStatus:
    """`entry` is None for a job that Slurm no longer knows. `log` has the lines that match LOG_PATTERN.

    `cancelled` says that its folder has the mark of a cancel. `error` is the line in which the program said what went
    wrong, and `memory_mib` is what the job asked for.
    """
    job_id = entry.id if entry else file.job_id if file else ""
    nodes = (entry and entry.nodes) or (file.nodes if file else "")
    if entry and not entry.ended:
        state = _STATES.get(entry.state, State.UNKNOWN)
        attempt = "" if entry.state == "REVOKED" else _which_attempt(state, file)
        reason = "; ".join(filter(None, [attempt, _why_waiting(entry, state)]))
        return TaskStatus(*task, state, None, reason, entry.nodes, job_id)
    if not file and cancelled and not entry:
        return TaskStatus(*task, State.CANCELLED)
    if not file and not cancelled and entry and (entry.state, entry.reason) == ("CANCELLED", NEVER_SATISFIED):
        return TaskStatus(*task, State.SKIPPED, None, outcome.skipped().reason, "", job_id)
    if file and file.cause and not file.requeued and not (entry and entry.state in ("CANCELLED", "OUT_OF_MEMORY")):
        state, reason = _INTERRUPTIONS[file.cause]
        reason += f" {file.times} times" if file.times > 1 else ""
        reason += f", in {file.attempt} attempts" if file.attempt > file.times else ""
        return TaskStatus(*task, state, file.exit_code or None, reason, nodes, job_id)
    if file and file.requeued and not entry:
        reason = f"{_INTERRUPTIONS[file.cause][1]}, and it left the queue before attempt {file.attempt + 1}"
        return TaskStatus(*task, State.CANCELLED if cancelled else State.UNKNOWN, None, reason, nodes, job_id)
    if file and file.requeued and entry and entry.state in _NOT_STARTED and not cancelled:
        # The file and the log are still those of the attempt before.
        reason = f"{_INTERRUPTIONS[file.cause][1]}, and Slurm did not start attempt {file.attempt + 1}"
        reason += "" if entry.reason in ("", "None") else f" ({entry.reason})"
        return TaskStatus(*task, State.FAILED, None, reason, nodes, job_id)
    attempt_log = _this_attempt(log, file.job_id if file else "")
    slurm_state = entry.state if entry else _state_without_slurm(file, attempt_log) or "CANCELLED" * cancelled
    if file and file.stopped and (slurm_state == "COMPLETED" or (slurm_state == "FAILED" and file.exit_code == 0)):
        slurm_state = _state_without_slurm(file, attempt_log) or "CANCELLED"
    if slurm_state == "FAILED" and re.search(r"oom.kill event", attempt_log):
        slurm_state = "OUT_OF_MEMORY"
    state = _STATES.get(slurm_state, State.UNKNOWN)
    code = file.exit_code if file and file.exit_code is not None else entry and entry.exit_code
    if state == State.UNKNOWN:
        return TaskStatus(*task, state, code or None, outcome.vanished("Slurm", bool(file)), nodes, job_id)
    if state == State.SUCCEEDED and file and file.exit_code:
        state = State.FAILED
    first = _FIRST_FAILURE.search(attempt_log)
    if state == State.FAILED and first and first["code"]:
        # srun reports the highest code, which is that of a task that it killed afterwards.
        code = int(first["code"])
    reason = _ENDINGS.get(slurm_state, "")
    if state == State.OUT_OF_MEMORY:
        when = " while unpacking its image" if _NOT_UNPACKED.search(attempt_log) else ""
        reason = outcome.memory_reason(when + _memory_figures(attempt_log, nodes, memory_mib), " with --memory")
    if state == State.FAILED and not reason:
        state, _, reason = outcome.failure(None, attempt_log.split("\n"), _why_failed(file, attempt_log, error))
        if state == State.FAILED and not nodes:
            reason = f"Slurm could not start it ({entry and entry.reason})"
        # In an array, "task 0" would read as an index.
        reason = reason if task[1] is None else re.sub(r"^task(s? [0-9])", r"rank\1", reason)
    return TaskStatus(*task, state, 0 if state == State.SUCCEEDED else code or None, reason, nodes, job_id)


def _this_attempt(log: Sequence[str], job_id: str) -> str:
    """A program may print another job's log, and a requeued job appends to its own."""
    ours = (line for line in log if all(found == job_id for found in re.findall(r"(?:JOB |STEP |StepId=)(\d+)", line)))
    return "\n".join(ours).rpartition("gpuyard: attempt ")[2]


def _state_without_slurm(file: StateFile | None, attempt_log: str) -> str:
    if file is None:
        return ""
    if file.clean:
        return "COMPLETED"
    if file.requeued:
        # What ended its last attempt did not end the job.
        return ""
    # One failed task also has its step cancelled, so of a step only a stated cause counts.
    for kind, cause in re.findall(r"(JOB|STEP) \S+ ON .* CANCELLED AT \S+(?: DUE TO ([A-Z ]*[A-Z]))?", attempt_log):
        if cause in _ENDINGS_IN_LOG and (cause or kind == "JOB"):
            return _ENDINGS_IN_LOG[cause]
    if file.exit_code is None or file.stopped:
        return "OUT_OF_MEMORY" if re.search(r"oom.kill event", attempt_log) else ""
    return "FAILED"


def _why_failed(file: StateFile | None, attempt_log: str, error: str) -> str:
    if file is None:
        return "it left nothing in its work folder. Does every node see that folder? --folder names another"
    first = _FIRST_FAILURE.search(attempt_log)
    if not first:
        return error
    how = "failed" if first["code"] else f"ended ({first['how']})"
    return f"{first['tasks']} on {first['node']} {how}" + (f": {error}" if error else "")


def _memory_figures(attempt_log: str, nodes: str, asked_mib: int | None) -> str:
    measured = {node: (limit, peak) for node, limit, peak in _MEMORY.findall(attempt_log)}
    killed = _KILLED_FOR_MEMORY.search(attempt_log)
    node = killed[1] if killed else max(measured, key=lambda name: int(measured[name][1] or 0), default=nodes)
    limit, peak = measured.get(node, (asked_mib, ""))
    figures = [f"{name} {int(mib):,} MiB" for name, mib in (("limit", limit), ("peak", peak)) if mib]
    return (f" on {node}" if node else "") + (f" ({', '.join(figures)})" if figures else "")


def _which_attempt(state: State, file: StateFile | None) -> str:
    if file and (file.requeued or state == State.PENDING):
        cause = _INTERRUPTIONS[file.cause][1] if file.cause else "Slurm requeued it"
        return f"{cause}, and attempt {file.attempt + 1} follows"
    return f"attempt {file.attempt}" if file and file.attempt > 1 else ""


def _why_waiting(entry: Entry, state: State) -> str:
    if state == State.UNKNOWN:
        return f"Slurm says {entry.state}"
    if entry.state == "REVOKED":
        return "another cluster of the federation has taken it, and that cluster has not answered"
    if state == State.RUNNING:
        return "" if entry.state == "RUNNING" else entry.state.lower()
    meaning = next(
        (text for pattern, text in _WAITING_FOR.items() if re.match(pattern, entry.reason)), "Slurm's reason"
    )
    expected = f"; Slurm expects to start it at {entry.start}" if entry.start[:1].isdigit() else ""
    return meaning + ("" if entry.reason == "None" else f" ({entry.reason})") + expected
