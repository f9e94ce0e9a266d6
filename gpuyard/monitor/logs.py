"""The ends of logs, in parts of a bounded size."""

import re
from dataclasses import dataclass, replace
from typing import Any

from ansible_collections.gpuyard.cluster.plugins.module_utils.common.errors import GpuyardError

from gpuyard.client import origin
from gpuyard.client.backends import has
from gpuyard.client.client import Client
from gpuyard.core import shell
from gpuyard.core.records import Record
from gpuyard.core.status import TaskKey
from gpuyard.monitor.cache import Cache
from gpuyard.target import work_folder

TAIL = 64 << 10
_KEPT = 256
# Where a log is no file whose end could be read alone, how far one round reads on.
_STRIDE = 4 << 20
_ESCAPE = re.compile(r"\x1b\[[0-?]*[ -/]*[@-~]")


@dataclass(frozen=True)
class _Part:
    data: bytes = b""
    # Where in the log it ends, and whether that was short of the log's own end.
    end: int = 0
    behind: bool = False
    error: str | None = None


class Logs:
    def __init__(self, client: Client, interval: float) -> None:
        self._client = client
        self._parts: Cache[_Part] = Cache(interval, _KEPT)

    def tail(self, record: Record, task: TaskKey) -> dict[str, Any]:
        def read(earlier: _Part | None) -> _Part:
            try:
                return self._read(record, task, earlier or _Part())
            except GpuyardError as error:
                return replace(earlier or _Part(), error=str(error))

        part = self._parts.get((record.id, task), read)
        cut = part.end > len(part.data)
        return {"text": _as_shown(part.data), "cut": cut, "behind": part.behind, "error": part.error}

    def _read(self, record: Record, task: TaskKey, earlier: _Part) -> _Part:
        if has(record.target.backend, "work_folder") and not origin.out_of_reach(record):
            log = shell.word(f"{record.work}/{work_folder.log_name(task)}")
            script = f"""
                [ -d {shell.word(record.work)} ] || {{ echo The work folder is gone. >&2; exit 2; }}
                [ ! -f {log} ] || tail -c {TAIL + 1} {log}"""
            reply = self._client.transport(record.target).execute(script, timeout=30)
            data = work_folder.checked(reply, "read the log")
            return _Part(data[-TAIL:], len(data))
        data, end = earlier.data, earlier.end
        for chunk in self._client.log(record, *task, offset=end):
            data, end = (data + chunk)[-TAIL:], end + len(chunk)
            if end - earlier.end >= _STRIDE:
                return _Part(data, end, behind=True)
        return _Part(data, end)


def _as_shown(data: bytes) -> str:
    """Return a log as a terminal shows it, without colours and with only the last state of a progress bar."""
    lines = _ESCAPE.sub("", data.decode(errors="replace")).split("\n")
    return "\n".join(line.rstrip("\r").rpartition("\r")[2] for line in lines)
