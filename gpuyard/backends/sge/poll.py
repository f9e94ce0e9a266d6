"""Ask Grid Engine and the work folders about many runs at once: one qstat, and more only about what went wrong."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace

from gpuyard.backends.base import PollRequest, PollResult, unanswered, unknown_tasks
from gpuyard.backends.batch import crashes, polling
from gpuyard.backends.batch.polling import MARKED
from gpuyard.backends.sge import evidence, site
from gpuyard.backends.sge.evidence import Case, StateFile
from gpuyard.backends.sge.render import fragment, grid_name, task_numbers
from gpuyard.core import shell
from gpuyard.core.records import Record
from gpuyard.core.request import NotAnswered
from gpuyard.core.status import State
from gpuyard.target.transports import Transport
from gpuyard.target.work_folder import log_name

_AT_ONCE = 1000


def poll(transport: Transport, polls: Sequence[PollRequest]) -> PollResult:
    try:
        queue, folders = _read(transport, [polled.record for polled in polls])
        cases = []
        for polled in polls:
            record, folder = polled.record, folders[polled.record.id]
            numbers = {job.name: task_numbers(job) for job in record.run.jobs}
            for task in polled.tasks:
                number, file = numbers[task[0]][task[1]], StateFile.parse(folder.states[task])
                entry = queue[record.id, task[0]].get(number)
                cases.append((record, Case(task, entry, file, task[0] in folder.cancelled, number=number)))
        look_only = any(polled.look_only for polled in polls)
        doubtful = [
            (record, case)
            for record, case in cases
            if case.needs_accounts or case.needs_log or (_broken(case) and not look_only)
        ]
        for start in range(0, len(doubtful), _AT_ONCE):
            _look_closer(transport, doubtful[start : start + _AT_ONCE])
    except NotAnswered as error:
        return unanswered(polls, f"Grid Engine could not be asked: {error}")
    answers = defaultdict(list)
    for record, case in cases:
        status = evidence.judge(case)
        if case.entry and status.state == State.RUNNING and case.file.host and case.file.exit_code is None:
            owner = record.run.by_name[status.job].owner
            status = replace(status, endpoint=folders[record.id].endpoints.get(owner, ""))
        answers[record.id].append(status)
    return PollResult(answers, absent=unknown_tasks(answers))


def renamed(transport: Transport, record: Record) -> Mapping[str, str]:
    """Return the id of each job that is queued under a name that is not ours."""
    queue, _ = _read(transport, [record], sure=True)
    return {
        job: entry.id
        for (_, job), tasks in queue.items()
        for entry in tasks.values()
        if entry.name != grid_name(record.id, job)
    }


def _read(
    transport: Transport, records: Sequence[Record], sure: bool = False
) -> tuple[Mapping[tuple[str, str], Mapping[int | None, site.Entry]], dict[str, polling.Folder]]:
    """Return each job's queued tasks, by Grid Engine's numbers, and each run's folder.

    A job is ours by its name. Once renamed, it is ours by its id, which may have been reused, together with the folder
    that it was submitted from. One that leaves the queue before that is known counts once more, unless `sure` is set.
    """
    # The queue comes first: of a job that has left it, the files are final.
    script = [
        '_queue=$(qstat -xml -u "$(id -un)" -s prs) ||',
        """    { printf '%s\\n' "$_queue" | sed 's/<[^>]*>//g' | grep '[a-z]' >&2; exit 1; }""",
        f"echo '@ queue'; printf '%s\\n' \"$_queue\" | {MARKED}",
        *polling.folder_lines(records),
    ]
    sections = polling.ask(transport, fragment("commands.sh") + "\n".join(script))
    folders = {record.id: polling.Folder.parse(sections[record.id]) for record in records}
    by_name, by_id = defaultdict(list), defaultdict(list)
    for entry in site.parse_queue("\n".join(sections["queue"])):
        by_name[entry.name].append(entry)
        by_id[entry.id].append(entry)
    found = {(each.id, job.name): by_name[grid_name(each.id, job.name)] for each in records for job in each.run.jobs}
    ids = {key: folders[key[0]].ids.get(key[1], "") for key, entries in found.items() if not entries}
    if doubtful := {key: job_id for key, job_id in ids.items() if by_id[job_id]}:
        lines = (
            f"echo '@ {each}'; qstat -j {each} 2>&1 | grep -a ^sge_o_workdir: | {MARKED}" for each in doubtful.values()
        )
        origins = polling.ask(transport, fragment("commands.sh") + "\n".join(lines))
        for (run_id, job), job_id in doubtful.items():
            if origins[job_id][0].endswith(f"/{run_id}") if origins[job_id] else not sure:
                found[run_id, job] = by_id[job_id]
    queue = {key: {n: each for each in entries for n in each.tasks or [None]} for key, entries in found.items()}
    return queue, folders


def _broken(case: Case) -> bool:
    return bool(case.entry and case.entry.broken)


def _suffix(case: Case) -> str:
    """Return the suffix of the names of a task's files."""
    return "" if case.task[1] is None else f"-{case.task[1]}"


def _look_closer(transport: Transport, cases: Sequence[tuple[Record, Case]]) -> None:
    lines = [fragment("commands.sh") + fragment("poll.sh"), crashes.FUNCTION]
    missed: defaultdict[tuple[str, str], list[Case]] = defaultdict(list)
    for number, (record, case) in enumerate(cases):
        job = case.task[0]
        folder = shell.word(f"{record.work}/jobs/{job}")
        if case.entry:
            arguments = shell.words([_suffix(case), case.entry.id, str(case.number or "")])
            # Not in a pipe, where it would forget what qstat has explained.
            lines.append(f"echo '@ {number}'; printf ' '; _remove_broken {folder} {arguments}; echo")
        elif case.needs_log:
            log = shell.word(f"{record.work}/{log_name(case.task)}")
            lines.append(f"echo '@ {number}'; tail -c 65536 {log} 2> /dev/null | grep -a '^gpuyard: ' | {MARKED}")
            secrets = record.run.by_name[job].secrets
            lines.append(f"echo '@ errors {number}'; {crashes.call(record, case.task, secrets)}")
        else:
            missed[folder, grid_name(record.id, job)].append(case)
    for (folder, name), tasks in missed.items():
        lines.append(f"echo '@ missed {name}'; _missed {folder} {shell.words(map(_suffix, tasks))} | {MARKED}")
        # qacct reads the site's whole history. All of its calls together must leave time for the answer.
        patience = max(1, 60 // len(missed))
        lines.append(f"echo '@ accounts {name}'; _accounts {name} {patience} | {MARKED}")
    sections = polling.ask(transport, "\n".join(lines))
    for number, (_, case) in enumerate(cases):
        case.log, case.error = sections[str(number)], crashes.error_line(sections[f"errors {number}"])
        if case.entry and (file := StateFile.parse(case.log)).error:
            case.entry, case.file = None, file
    for (_, name), tasks in missed.items():
        accounts, recent = evidence.parse_accounts(sections[f"accounts {name}"]), set(sections[f"missed {name}"])
        for case in tasks:
            case.account, case.recent = accounts.get(case.number, {}), f"./missed{_suffix(case)}" in recent
