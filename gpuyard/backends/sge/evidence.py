"""A task's state from the queue, its state file and the accounts. Leaving the queue is no success. Pure."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from gpuyard.backends import outcome
from gpuyard.backends.sge.render import NO_FOLDER
from gpuyard.backends.sge.site import Entry
from gpuyard.core.status import State, TaskKey, TaskStatus

_LINE = re.compile(
    r"started (?P<id>\d+) (?P<host>\S+)|(?P<ending>exited|stopped) (?P<code>\d{1,3})|(?P<overdue>overdue)"
    r"|skipped \d+ (?P<skipped>\S+)|error (?P<error>.*)"
)
# qacct's codes of failure.
_OVER_A_LIMIT, _SIGNALLED = 37, 100


@dataclass(frozen=True)
class StateFile:
    """What batch.sh wrote, or the poll that took the task out of Eqw."""

    host: str = ""
    exit_code: int | None = None
    stopped: bool = False
    # Its time limit was about to run out.
    overdue: bool = False
    # The job that did not succeed, or "-" after a cancel.
    skipped: str = ""
    error: str = ""

    @classmethod
    def parse(cls, lines: Sequence[str]) -> "StateFile":
        matches = filter(None, map(_LINE.fullmatch, lines))
        found = {key: value for match in matches for key, value in match.groupdict().items() if value}
        return cls(
            found.get("host", ""),
            int(found["code"]) if "code" in found else None,
            found.get("ending") == "stopped",
            "overdue" in found,
            found.get("skipped", ""),
            found.get("error", ""),
        )

    @property
    def says_how_it_ended(self) -> bool:
        return bool(self.exit_code is not None or self.skipped or self.error)


@dataclass
class Case:
    """What is known of one task."""

    task: TaskKey
    entry: Entry | None
    file: StateFile
    cancelled: bool = False
    # Its record in qacct, by field.
    account: Mapping[str, str] = field(default_factory=dict)
    # It left the queue so lately that the accounts, or its file over NFS, may be yet to come.
    recent: bool = False
    # Our own lines at the end of its log.
    log: Sequence[str] = ()
    # The line in which its program said what went wrong.
    error: str = ""
    # Grid Engine's number for a task of an array.
    number: int | None = None

    @property
    def needs_accounts(self) -> bool:
        return not (self.entry or self.file.says_how_it_ended or self.cancelled or self.file.overdue)

    @property
    def needs_log(self) -> bool:
        return not self.entry and bool(self.file.exit_code)


def parse_accounts(lines: Sequence[str]) -> dict[int | None, dict[str, str]]:
    """Return the last record of each task of one job, by Grid Engine's number."""
    records: list[dict[str, str]] = [{}]
    for line in lines:
        if line.startswith("====="):
            records.append({})
        name, _, value = line.partition(" ")
        records[-1][name] = " ".join(value.split())
    known = (each for each in records if "taskid" in each)
    return {int(each["taskid"]) if each["taskid"].isdecimal() else None: each for each in known}


def judge(case: Case) -> TaskStatus:
    if case.entry:
        state = State.PENDING if case.entry.waiting else State.RUNNING
        return TaskStatus(*case.task, state, None, _in_queue(case.entry), case.entry.host, case.entry.id)
    state, code, reason = _ending(case)
    return TaskStatus(*case.task, state, code, "".join(filter(str.isprintable, reason)), case.file.host)


def _in_queue(entry: Entry) -> str:
    if entry.broken:
        return f"it was in Eqw, and has not been removed; see `qstat -j {entry.id}`"
    if "d" in entry.state:
        return "it is being deleted"
    if not entry.waiting:
        return "suspended" if set("sST") & set(entry.state) else ""
    return "it waits for another job, or is held" if "h" in entry.state else "it waits for its turn"


def _ending(case: Case) -> tuple[State, int | None, str]:
    file, code = case.file, case.file.exit_code
    if file.error:
        return State.FAILED, None, f"Grid Engine could not start it: {file.error}"
    if code == 0 and not file.stopped:
        return State.SUCCEEDED, 0, ""
    # The script may outlive its program by an instant when both are killed.
    interrupted = code is None or file.stopped or code == 137
    if cause := outcome.interruption(
        cancelled=(case.cancelled and interrupted) or file.skipped == "-",
        skipped_for=file.skipped or None,
        timed_out=file.overdue and interrupted,
    ):
        return cause
    if file.stopped:
        return State.CANCELLED, code or None, "it was told to stop"
    return _by_accounts(case) if code is None else outcome.failure(code, case.log, case.error)


def _time_limits(account: Mapping[str, str]) -> Iterator[int]:
    """The job's own and its queue's, in seconds."""
    for text in re.findall(r"\bh_rt=([0-9:]{1,20})", f"{account.get('category')} h_rt={account.get('h_rt')}"):
        yield sum(int(part or 0) * 60**place for place, part in enumerate(reversed(text.split(":"))))


def _by_accounts(case: Case) -> tuple[State, int | None, str]:
    def number(name: str) -> int:
        found = re.match(r"[0-9]{1,12}", case.account.get(name, ""))
        return int(found[0]) if found else 0

    failed, code, started = number("failed"), number("exit_status"), bool(case.file.host)
    if failed == _OVER_A_LIMIT:
        if any(number("ru_wallclock") >= limit for limit in _time_limits(case.account)):
            return State.TIMED_OUT, None, outcome.TIME_LIMIT
        used = f"{number('ru_wallclock')} s and {case.account.get('maxvmem')}"
        return State.FAILED, code or None, f"Grid Engine killed it at h_rt, h_cpu or h_vmem, after {used}"
    if code == NO_FOLDER and not failed and not started:
        where = case.account.get("hostname")
        return State.FAILED, None, f"{where} cannot write to the work folder. --folder names one that all hosts share"
    if failed == _SIGNALLED and code > 128:
        return State.FAILED, code, "it was killed, as by qdel or for lack of memory"
    if case.recent:
        return State.RUNNING if started else State.PENDING, None, "it has left the queue, and its end is awaited"
    if failed or code:
        return State.FAILED, code or None, f"Grid Engine's accounts say so (failed {case.account.get('failed')})"
    return State.UNKNOWN, None, outcome.vanished("Grid Engine", started)
