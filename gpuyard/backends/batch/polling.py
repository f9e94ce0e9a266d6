"""Read the state files of many runs in the one script that also asks a scheduler."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from gpuyard.core import shell
from gpuyard.core.records import Record
from gpuyard.core.request import NotAnswered
from gpuyard.core.status import TaskKey
from gpuyard.core.task_script import ENDPOINT_FILE
from gpuyard.target.transports import Transport

# Every line of content gets a mark in front, so that none can pass for a heading.
MARKED = "sed 's/^/ /'"
_STATE_LINE = re.compile(r"\./([^/]+)/state(?:-(\d+))?:(.*)")
_ID_LINE = re.compile(r"\./([^/]+)/id:(\d+)")
# A job wrote it, and it is shown in a terminal.
_ENDPOINT_LINE = re.compile(rf"([^/]+)/{re.escape(ENDPOINT_FILE)}:(https?://[][A-Za-z0-9._:/%~-]{{1,300}})")


@dataclass(frozen=True)
class Folder:
    """What folder_lines found in one run's work folder."""

    # The lines of each task's state file.
    states: defaultdict[TaskKey, list[str]]
    # By the job that owns the output folder.
    endpoints: dict[str, str]
    # The jobs that have been marked so.
    cancelled: set[str]
    # The scheduler's id of each job that is known to have been queued.
    ids: dict[str, str]

    @classmethod
    def parse(cls, lines: Sequence[str]) -> "Folder":
        endpoints = {found[1]: found[2] for found in map(_ENDPOINT_LINE.fullmatch, lines) if found}
        marks = (re.fullmatch(r"\./([^/]+)/cancelled", line) for line in lines)
        ids = {found[1]: found[2] for found in map(_ID_LINE.fullmatch, lines) if found}
        return cls(_state_files(lines), endpoints, {mark[1] for mark in marks if mark}, ids)


def ask(transport: Transport, script: str) -> defaultdict[str, list[str]]:
    """Return the lines of output under each heading "@ NAME"."""
    result = transport.execute(f"{script}\nexit 0")
    if result.code != 0:
        raise NotAnswered(" ".join(result.complaint.splitlines()[-2:]))
    sections: defaultdict[str, list[str]] = defaultdict(list)
    lines: list[str] = []
    for line in result.text.split("\n"):
        if line.startswith("@ "):
            lines = sections[line[2:]]
        elif line:
            lines.append(line[1:])
    return sections


def folder_lines(records: Iterable[Record]) -> list[str]:
    """Shell text that prints each work folder's evidence under its run's id."""
    lines = [
        '_states() { echo "@ $1"; (cd "$2/jobs" &&',
        r"    find . -maxdepth 2 -type f \( -name 'state*' -o -name id \) -exec grep -H . {} +) 2> /dev/null |",
        f"    {MARKED}",
        f'    (cd "$2/jobs" && ls -d ./*/cancelled) 2> /dev/null | {MARKED}',
        f'    (cd "$2/results" && for _file in */{ENDPOINT_FILE}; do',
        """        [ ! -f "$_file" ] || printf '%s:%s\\n' "$_file" "$(head -c 400 "$_file" | head -n 1)\"""",
        f"    done) 2> /dev/null | {MARKED}; }}",
    ]
    return [*lines, *(f"_states {record.id} {shell.word(record.work)}" for record in records)]


def _state_files(lines: Sequence[str]) -> defaultdict[TaskKey, list[str]]:
    files: defaultdict[TaskKey, list[str]] = defaultdict(list)
    for match in filter(None, map(_STATE_LINE.fullmatch, lines)):
        files[match[1], None if match[2] is None else int(match[2])].append(match[3])
    return files
