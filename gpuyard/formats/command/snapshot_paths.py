"""A full path into the folder of a snapshot would lead a job past its copy, to code that may have changed."""

import functools
import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import replace

from ansible_collections.gpuyard.cluster.plugins.module_utils.common.errors import GpuyardError

from gpuyard.client.snapshots.selection import take
from gpuyard.core.records import default_home
from gpuyard.core.run import Code, Job
from gpuyard.formats.command.arguments import shell_texts
from gpuyard.log import logger

_PATH = re.compile(r"""(?<![\w./}-])(?:~|\$HOME|\$\{HOME\})?/[^\s"'`;&|<>():,$]*""")
_CHANGES_TO = re.compile(r"""(?:\b(?:cd|pushd)\s+|--chdir=|\bPYTHONPATH=(?:\S*:)?)["']?$""")


def kept_in_snapshot(job: Job, code: Code, script: Iterable[tuple[str, str]]) -> Job:
    """Point the job's own paths at the copy, and refuse those in text for a shell. `script` has lines by place."""
    copy = _Copy(code)
    workdir = job.workdir
    if workdir and (below := copy.below(workdir)) is not None:
        workdir = None if below == "." else below
    texts, command = shell_texts(job.command), list(job.command)
    lines = [*script, *(("The command", command[at]) for at in sorted(texts) if at < len(command))]
    lines += [("--env", f"PYTHONPATH={job.environment.get('PYTHONPATH') or ''}")]
    lines += [("The script", option) for option in job.options.get("sbatch", ()) if option.startswith("--chdir=")]
    faults = [fault for place, line in lines for fault in _faults(copy, place, line)]
    for at, word in enumerate(command):
        found = re.fullmatch(r"([\w.+-]+=)?(/[^\0]*)", word)
        if at in texts or not found or not (path := copy.holds(found[2])):
            continue
        # A folder may well be where the results are meant to go, unless it is what Python runs.
        if os.path.isdir(found[2]) and not os.path.isfile(f"{found[2]}/__main__.py"):
            logger.warning(f"{found[2]} is the original, not the snapshot's copy. For that, write ./{path}.")
        elif (workdir or "").startswith(("/", "~")):
            faults.append(f"{found[2]} is the original, as the job starts outside its snapshot. Leave out --workdir.")
        else:
            command[at] = f"{found[1] or ''}./{os.path.relpath(path, workdir or '.')}"
    if faults:
        raise GpuyardError("\n".join(dict.fromkeys(faults)))
    return replace(job, command=tuple(command), workdir=workdir)


class _Copy:
    def __init__(self, code: Code) -> None:
        self._code = code

    def below(self, path: str) -> str | None:
        """Return a full path as a relative one, if it leads into the folder."""
        path = re.sub(r"^(~|\$HOME|\$\{HOME\})(?=/|$)", lambda _: os.path.expanduser("~"), path)
        if not path.startswith("/") or "\0" in path:
            return None
        for resolve in (os.path.normpath, os.path.realpath):
            relative = os.path.relpath(resolve(path), resolve(self._code.source))
            if relative.partition("/")[0] != "..":
                return relative
        return None

    def holds(self, path: str) -> str | None:
        """As `below`, but not for what stays behind, such as ignored data or a virtual environment."""
        relative = self.below(path)
        return relative if relative and (relative == "." or relative in self._entries) else None

    @functools.cached_property
    def _entries(self) -> Iterable[str]:
        return take(self._code, {}, [default_home()]).entries

    def is_file(self, relative: str) -> bool:
        return os.path.isfile(os.path.join(self._code.source, relative))


def _faults(copy: _Copy, place: str, line: str) -> Iterator[str]:
    for found in _PATH.finditer(line):
        path = copy.holds(found[0])
        if path and (copy.is_file(path) or _CHANGES_TO.search(line[: found.start()])):
            yield (
                f"{place}: {found[0]} is the original, not the snapshot's copy. "
                f"Write {path if path == '.' else f'./{path}'}, or leave out --snapshot."
            )
