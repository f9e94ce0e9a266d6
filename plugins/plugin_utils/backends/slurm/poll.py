"""Ask Slurm and the work folders about many runs at once."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from ...jobs import shell
from ...jobs.status import State, TaskKey, TaskStatus
from ..base import Answer, Question
from ..transports import Transport
from . import evidence
from .evidence import Entry, StateFile
from .render import fragment, log_name, slurm_name

_STATE_LINE = re.compile(r"\./([^/]+)/state(?:-(\d+))?:(.*)")


def poll(transport: Transport, questions: Sequence[Question]) -> Answer:
    # The queue comes first: of a job that has left it, the files are final.
    first = _ask(transport, _queue_script(questions))
    reached = "queue-read" in first
    queue = dict(evidence.parse_queue("\n".join(first["queue"])))
    entries: dict[tuple[str, TaskKey], Entry | None] = {}
    files: dict[tuple[str, TaskKey], StateFile | None] = {}
    for question in questions:
        run_id, written = question.record.id, _state_files(first[question.record.id])
        for task in question.tasks:
            entries[run_id, task] = queue.get((slurm_name(run_id, task[0]), task[1]))
            files[run_id, task] = StateFile.parse(written[task])
    doubtful = [key for key, entry in entries.items() if not entry or (entry.ended and entry.state != "COMPLETED")]
    forgotten = {slurm_name(run_id, task[0]) for run_id, task in doubtful if not entries[run_id, task]}
    works = {question.record.id: question.record.work for question in questions}
    logs = [(key, f"{works[key[0]]}/{log_name(key[1])}") for key in doubtful if files[key]]
    second = _ask(transport, _history_script(forgotten, min(works), logs)) if doubtful and "end" in first else None
    accounts = dict(evidence.parse_accounting("\n".join(second["accounting"]))) if second else {}
    said = {key: second[f"log-{number}"] for number, (key, _) in enumerate(logs)} if second else {}
    answers = defaultdict(list)
    for (run_id, task), entry in entries.items():
        key = run_id, task
        # A job that is active only in the accounts is one whose end they missed.
        past = accounts.get((slurm_name(run_id, task[0]), task[1]))
        status = evidence.judge(task, entry or (past if past and past.ended else None), files[key], said.get(key, ()))
        if second is not None and "end" not in second and not (entry and entry.state == "COMPLETED"):
            status, reached = _unasked(status, second) if status.state.ended else status, False
        elif "queue-read" not in first and not (files[key] and status.state == State.SUCCEEDED):
            status = _unasked(status, first)
        answers[run_id].append(status)
    return Answer(answers, reached)


def _unasked(status: TaskStatus, sections: dict[str, list[str]]) -> TaskStatus:
    reason = f"Slurm could not be asked: {' '.join(sections['errors'][-2:])}"
    return replace(status, state=State.UNKNOWN, exit_code=None, reason=reason)


def _ask(transport: Transport, script: str) -> defaultdict[str, list[str]]:
    """Return the lines of output under each heading "@ NAME". Without the heading "end", the answer broke off."""
    reply = transport.execute(f"{fragment('commands.sh')}{script}\necho '@ end'")
    sections: defaultdict[str, list[str]] = defaultdict(list)
    lines: list[str] = []
    for line in reply.text.split("\n") if reply.code == 0 else ():
        if line.startswith("@ "):
            lines = sections[line[2:]]
        elif line:
            lines.append(line[1:])
    sections["errors"] = reply.complaint.splitlines()
    return sections


# Every line of content gets a mark in front, so that none can pass for a heading.
_MARKED = "sed 's/^/ /'"


def _queue_script(questions: Sequence[Question]) -> str:
    fields = ",".join(f"{name}:0|" for name in evidence.QUEUE_FIELDS)
    lines = [
        f"if _queue=$(squeue --me --all --array --noheader --states=all --Format='{fields}'); then",
        f"    echo '@ queue-read'; echo '@ queue'; printf '%s\\n' \"$_queue\" | {_MARKED}",
        "fi",
        '_states() { echo "@ $1"; (cd "$2/jobs" && find . -maxdepth 2 -name \'state*\' -exec grep -H . {} +) \\',
        f"    2> /dev/null | {_MARKED}; }}",
    ]
    return "\n".join([*lines, *(f"_states {each.record.id} {shell.word(each.record.work)}" for each in questions)])


def _history_script(names: set[str], oldest_run: str, logs: Sequence[tuple[object, str]]) -> str:
    pattern = shell.word(evidence.LOG_PATTERN)
    lines = [f'_log() {{ echo "@ log-$1"; tail -c 65536 "$2" 2> /dev/null | grep -aE {pattern} | {_MARKED}; }}']
    if names:
        # Early enough in any time zone. Without accounting sacct fails, and the files must do.
        since = f"$(date -d '{oldest_run[:8]} 2 days ago' +%F)"
        only = f"--name={','.join(sorted(names))}" if len(names) <= 500 else ""
        fields = ",".join(evidence.ACCOUNTING_FIELDS)
        lines.append(
            "echo '@ accounting'; SLURM_BITSTR_LEN=0 timeout 30 sacct --noheader --parsable2 --allocations "
            f"--starttime={since} {only} --format={fields} 2> /dev/null | {_MARKED}"
        )
    return "\n".join([*lines, *(f"_log {number} {shell.word(path)}" for number, (_, path) in enumerate(logs))])


def _state_files(lines: Sequence[str]) -> defaultdict[TaskKey, list[str]]:
    files: defaultdict[TaskKey, list[str]] = defaultdict(list)
    for match in filter(None, map(_STATE_LINE.fullmatch, lines)):
        files[match[1], None if match[2] is None else int(match[2])].append(match[3])
    return files
