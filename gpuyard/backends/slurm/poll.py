"""Ask Slurm and the work folders about many runs at once."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from gpuyard.backends.base import PollRequest, PollResult, unanswered
from gpuyard.backends.batch import crashes, polling
from gpuyard.backends.batch.polling import MARKED
from gpuyard.backends.slurm import evidence, listing, squeue
from gpuyard.backends.slurm.commands import Commands, preamble
from gpuyard.backends.slurm.evidence import NEVER_SATISFIED, Entry, StateFile
from gpuyard.backends.slurm.listing import Listing
from gpuyard.backends.slurm.render import slurm_name
from gpuyard.core import shell
from gpuyard.core.records import Record
from gpuyard.core.request import NotAnswered
from gpuyard.core.run import Job
from gpuyard.core.status import State, TaskKey, TaskStatus
from gpuyard.target.work_folder import log_name

_LOGS_AT_ONCE = 1000
_NAMES_AT_ONCE = 500
# A cluster without accounting makes sacct fail too, in other words.
_OUTAGE = re.compile(r"talking to the database|onnection (refused|timed out|reset)|timed out|temporarily unavailable")


@dataclass
class _Case:
    """What is known of one task."""

    polled: PollRequest
    job: Job
    index: int | None
    file: StateFile | None
    # Slurm's, or "" where the work folder does not have it.
    job_id: str
    endpoint: str
    cancelled: bool
    entry: Entry | None = None
    # Whether Slurm lists other tasks of its array.
    array_listed: bool = False
    log: Sequence[str] = ()
    error: str = ""

    @property
    def record(self) -> Record:
        return self.polled.record

    @property
    def task(self) -> TaskKey:
        return self.job.name, self.index

    @property
    def needs_log(self) -> bool:
        return bool(self.file and not self.file.clean and (not self.entry or self.entry.ended))

    @property
    def is_stranded(self) -> bool:
        """Slurm keeps it queued although it can never start, and its user did not ask for that."""
        if not self.entry or (self.entry.state, self.entry.reason) != ("PENDING", NEVER_SATISFIED):
            return False
        return not any(option.startswith("--kill-on") for option in self.job.options.get("sbatch", ()))


def poll(commands: Commands, polls: Sequence[PollRequest]) -> PollResult:
    try:
        cases = _read_queue(commands, polls)
        outage = _read_accounts(commands, [case for case in cases if not case.entry])
        _read_logs(commands, [case for case in cases if case.needs_log])
        _remove_stranded(commands, [case for case in cases if case.is_stranded and not case.polled.look_only])
    except NotAnswered as error:
        # Not even a clean exit counts without the queue, where the job may be waiting for another attempt.
        return unanswered(polls, f"Slurm could not be asked: {error}")
    answers, reached = defaultdict(list), True
    absent: defaultdict[str, list[TaskKey]] = defaultdict(list)
    for case in cases:
        status = _judge(case, accounts_answered=not outage)
        if outage and not case.entry and status.state == State.UNKNOWN:
            status, reached = replace(status, reason=f"Slurm's accounts could not be asked: {outage}"), False
        answers[case.record.id].append(status)
        absent[case.record.id] += [] if case.entry else [case.task]
    return PollResult(answers, reached, absent)


def renamed(commands: Commands, record: Record, first: Sequence[str]) -> Mapping[str, set[str]]:
    """Return the ids of each job that is queued under a name that is not ours. `first` are lines to run before."""
    sections = _ask(commands, "\n".join([*first, _queue_script([record])]))
    queue = Listing(listing.parse_queue("\n".join(sections["queue"])))
    folder = polling.Folder.parse(sections[record.id])
    return {
        job.name: {each.id for each in queue.renamed(record.id, job.name, _id(folder, job)).values() if not each.ended}
        for job in record.run.jobs
    }


def _judge(case: _Case, accounts_answered: bool) -> TaskStatus:
    entry, file, wanted = case.entry, case.file, case.job.resources
    # A waiting task that is cancelled on its own gets no record: Slurm only strikes its index off the array.
    struck_off = case.array_listed and bool(case.job_id) and not entry and not file and accounts_answered
    memory = wanted.memory_limit_mib or wanted.memory_mib
    status = evidence.judge(case.task, entry, file, case.log, case.cancelled or struck_off, case.error, memory)
    # Until batch.sh has begun, the file may be an earlier attempt's.
    serves = file and file.exit_code is None and not file.stopped and entry and entry.state == "RUNNING"
    return replace(status, endpoint=case.endpoint) if serves else status


def _id(folder: polling.Folder, job: Job) -> str:
    """An interactive job has only its state file."""
    file = StateFile.parse(folder.states[job.name, None])
    return folder.ids.get(job.name) or (file.job_id if file else "")


def _read_queue(commands: Commands, polls: Sequence[PollRequest]) -> list[_Case]:
    # The queue comes first: of a job that has left it, the files are final.
    sections = _ask(commands, _queue_script([polled.record for polled in polls]))
    cases = []
    for polled in polls:
        folder = polling.Folder.parse(sections[polled.record.id])
        jobs = {job.name: (job, _id(folder, job)) for job in polled.record.run.jobs}
        for name, index in polled.tasks:
            (job, job_id), file = jobs[name], StateFile.parse(folder.states[name, index])
            endpoint = folder.endpoints.get(job.owner, "")
            cases.append(_Case(polled, job, index, file, job_id, endpoint, name in folder.cancelled))
    _match(cases, Listing(listing.parse_queue("\n".join(sections["queue"]))), in_queue=True)
    return cases


def _match(cases: Sequence[_Case], listed: Listing, in_queue: bool) -> None:
    jobs: dict[tuple[str, str], Mapping[int | None, Entry]] = {}
    complete: dict[tuple[str, str], bool] = {}
    for case in cases:
        if (key := (case.record.id, case.job.name)) not in jobs:
            jobs[key] = listed.tasks(*key, case.job_id)
            # The accounts may learn of an array's first tasks ahead of the rest.
            complete[key] = bool(jobs[key]) and (in_queue or all(each.ended for each in jobs[key].values()))
        entry, whole = jobs[key].get(case.index), jobs[key].get(None)
        if not entry and not case.file and whole and whole.state == "CANCELLED":
            entry = whole
        # The cluster that gave a job away is not told how it ended.
        if entry and entry.state == "REVOKED" and case.file and case.file.exit_code is not None:
            entry = entry if case.file.requeued else None
        case.array_listed |= case.index is not None and not entry and complete[key]
        # A job that is active only in the accounts is one whose end they missed.
        case.entry = entry if entry and (in_queue or entry.ended) else None


def _read_accounts(commands: Commands, cases: Sequence[_Case]) -> str:
    """Return sacct's complaint if the accounts are out of reach. Without accounting, the files must do."""
    for by_id in (True, False):
        if not (cases := [case for case in cases if not case.entry]):
            break
        # Only by its id does sacct list a job that was never eligible, and only by its name one whose id is reused.
        ids = sorted({case.job_id for case in cases if case.job_id})
        if by_id and not ids:
            continue
        sections = _ask(commands, _accounts_script(_by_id(ids) if by_id else [_by_name(cases)]))
        _match(cases, Listing(listing.parse_accounting("\n".join(sections["accounts"]))), in_queue=False)
        if sections["failed"]:
            complaints = [line for line in sections["accounts"] if line.startswith("sacct: ") and _OUTAGE.search(line)]
            return "sacct gave no answer in time" if "124" in sections["failed"] else "".join(complaints[-1:])
    return ""


def _read_logs(commands: Commands, cases: Sequence[_Case]) -> None:
    pattern = shell.word(evidence.LOG_PATTERN)
    functions = [f'_log() {{ tail -c 65536 "$1" 2> /dev/null | grep -aE {pattern} | {MARKED}; }}', crashes.FUNCTION]
    for start in range(0, len(cases), _LOGS_AT_ONCE):
        batch, lines = cases[start : start + _LOGS_AT_ONCE], list(functions)
        for number, case in enumerate(batch):
            lines.append(f"echo '@ {number}'; _log {shell.word(f'{case.record.work}/{log_name(case.task)}')}")
            if not case.entry or case.entry.state == "FAILED":
                lines.append(f"echo '@ errors {number}'; {crashes.call(case.record, case.task, case.job.secrets)}")
        sections = _ask(commands, "\n".join(lines))
        for number, case in enumerate(batch):
            case.log, case.error = sections[str(number)], crashes.error_line(sections[f"errors {number}"])


def _remove_stranded(commands: Commands, cases: Sequence[_Case]) -> None:
    """Its end must not be recorded while it is queued, where someone may yet mend its dependency."""
    if ids := sorted({case.entry.id for case in cases if case.entry}):
        lines = (f"! scancel --quiet --state=PENDING {each} 2> /dev/null || echo ' {each}'" for each in ids)
        removed = _ask(commands, "\n".join(["echo '@ removed'", *lines]))["removed"]
        for case in cases:
            if case.entry and case.entry.id in removed:
                case.entry = replace(case.entry, state="CANCELLED")


def _ask(commands: Commands, script: str) -> defaultdict[str, list[str]]:
    return polling.ask(commands.transport, preamble(commands.cluster) + script)


def _queue_script(records: Sequence[Record]) -> str:
    """List the queue and the work folders. In a federation, only --sibling shows the cluster that runs a job."""
    fields = squeue.format_option(listing.QUEUE_FIELDS)
    lines = [
        f"_queue=$(squeue --me --all --array --sibling --states=all {fields}) || exit",
        f"echo '@ queue'; printf '%s\\n' \"$_queue\" | {MARKED}",
    ]
    return "\n".join([*lines, *polling.folder_lines(records)])


def _by_id(ids: Sequence[str]) -> list[str]:
    """Split ids among --jobs options, since one argument may have only 128 KiB."""
    return [f"--jobs={','.join(ids[start : start + 5000])}" for start in range(0, len(ids), 5000)]


def _by_name(cases: Sequence[_Case]) -> str:
    names = sorted({slurm_name(case.record.id, case.job.name) for case in cases})
    # Early enough in any time zone.
    since = f"$(date -d '{min(case.record.id for case in cases)[:8]} 2 days ago' +%F)"
    return f"--starttime={since}" + (f" --name={','.join(names)}" if len(names) <= _NAMES_AT_ONCE else "")


def _accounts_script(selections: Sequence[str]) -> str:
    return f"""
        _accounts() {{
            _listed=$(SLURM_BITSTR_LEN=0 timeout 30 sacct --noheader --parsable2 --allocations --federation \\
                ${{_cluster:+"--clusters=$_cluster"}} --format={",".join(listing.ACCOUNTING_FIELDS)} "$@" 2>&1) ||
                printf '@ failed\\n %s\\n' $?
            echo '@ accounts'; printf '%s\\n' "$_listed" | {MARKED}
        }}
        """ + "\n".join(f"_accounts {selection}" for selection in selections)
