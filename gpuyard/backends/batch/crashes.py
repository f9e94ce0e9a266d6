"""Find the line of a failed job's log that says what went wrong. Pure."""

import re
from collections.abc import Sequence

from gpuyard.backends.batch.polling import MARKED
from gpuyard.core import shell
from gpuyard.core.records import Record
from gpuyard.core.status import TaskKey
from gpuyard.target.work_folder import log_name

_LONGEST = 200
_ATTEMPT = "gpuyard: attempt "
# For grep -E and for Python alike. The first is how Python and most other languages print an exception.
_EXCEPTION = r"[A-Za-z](Error|Exception)(: .|$)"
_COMPLAINT = (
    r"(^|[] :])([Ee]rror|ERROR|[Ff]atal|FATAL|panic): .|: (command )?not found$|No such file or directory"
    r"|Permission denied|Segmentation fault|No space left on device|Disk quota exceeded"
)
_NOT_THE_JOBS = r"^(\[[^]]*\] )?(srun|slurmstepd[^:]*|gpuyard): |^\[[0-9T:.-]*\] error: "
# What a launcher and the other ranks say once one rank has crashed.
_AFTERMATH = re.compile(
    r"ChildFailedError|SignalException|CalledProcessError|Dist(Backend|Network|Store)Error"
    r"|Connection (closed|reset) by (remote )?peer"
)

# _errors LOG SECRETS_FILE NAME...: the line goes into records and messages, so one that holds a secret is left out.
FUNCTION = f"""_errors() (
    _log=$1 _secrets=$2; shift 2
    [ $# = 0 ] || {{ [ -r "$_secrets" ] && . "$_secrets"; }} || exit 0
    for _name; do printenv "$_name"; done | grep -a . | {{
        tail -c 65536 "$_log" 2> /dev/null < /dev/null | grep -avFf /dev/fd/3
    }} 3<&0 | sed 's/^{_ATTEMPT}.*/@/' | grep -aE {shell.word(f"^@$|{_EXCEPTION}|{_COMPLAINT}")} |
        grep -avE {shell.word(_NOT_THE_JOBS)} | cut -c 1-{2 * _LONGEST} | tail -n 40 | {MARKED}
)"""


def call(record: Record, task: TaskKey, secrets: Sequence[str]) -> str:
    """Shell text that prints the candidates for `error_line`. `secrets` names the job's."""
    files = [f"{record.work}/{log_name(task)}", f"{record.work}/jobs/{task[0]}/secrets.sh"]
    return f"_errors {shell.words([*files, *secrets])}"


def error_line(candidates: Sequence[str]) -> str:
    """The last exception of the last attempt, or else its last complaint."""
    lines = "\n".join(["", *candidates, ""]).rpartition("\n@\n")[2].split("\n")
    ranked = sorted(
        filter(None, lines), key=lambda line: (not _AFTERMATH.search(line), bool(re.search(_EXCEPTION, line)))
    )
    if not ranked:
        return ""
    # A progress bar may have had the line first.
    line = re.sub(r"\x1b\[[0-9;]*[A-Za-z]", "", ranked[-1].rstrip().rpartition("\r")[2])
    line = re.sub(r"^\s*(\[(rank|default|node )\d+\]:? ?)+", "", "".join(filter(str.isprintable, line))).strip()
    return line if len(line) <= _LONGEST else f"{line[: _LONGEST - 3]}..."
