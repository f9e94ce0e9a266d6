"""Pods' logs, kept in one file here that only grows. The kubelet serves only the newest 10 MiB of each."""

import contextlib
import fcntl
import json
import re
import shutil
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from ansible_collections.gpuyard.cluster.plugins.module_utils.common import atomic
from ansible_collections.gpuyard.cluster.plugins.module_utils.common.errors import GpuyardError

from gpuyard.backends.base import LOG_GAP_LINE
from gpuyard.backends.kubernetes import pods
from gpuyard.backends.kubernetes.api import Api, Refused

# What start.sh prints first, to show that a log still has its beginning. It is not kept.
FIRST_LINE = "gpuyard: the pod's log begins"

_STAMPED = re.compile(rb"(\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d)(?:\.(\d{1,9}))?(Z|[+-]\d\d:\d\d) ")
# The time of the last line that was kept, and how many lines had that time.
Cursor = tuple[str, int]
# In place of the cursor of a container that has ended and has been read.
_WHOLE = ["", -1]


def save(api: Api, path: Path, found: Sequence[pods.Pod], container: str, marked: bool = False) -> None:
    """Add what these pods have printed since the last call. `marked` says that they print FIRST_LINE."""
    before = cursors(path)
    due = [pod for pod in found if pods.has_started(pod, container) and before.get(pod["metadata"]["uid"]) != _WHOLE]
    add(path, [(pod, b"".join(read(api, pod, container, before)), _is_over(pod, container)) for pod in due], marked)


def close(path: Path, expected: int) -> None:
    """Once no more will come, say so if a pod was deleted before its last line was read. `expected` pods have run."""
    with locked(path):
        known = cursors(path)
        if len(known) < expected or any(cursor != _WHOLE for cursor in known.values()):
            with open(path, "ab") as file:
                file.write(_gap_line("a pod that is gone"))
            unseen = [f"unseen-{number}" for number in range(expected - len(known))]
            write(_cursor_file(path), json.dumps(dict.fromkeys([*known, *unseen], _WHOLE)))


def has_line(path: Path, start: str) -> bool:
    try:
        with open(path, "rb") as file:
            return any(line.startswith(start.encode()) for line in file)
    except OSError:
        return False


def part(path: Path, offset: int) -> bytes:
    """The next part of a saved log, or nothing at its end."""
    try:
        with open(path, "rb") as file:
            file.seek(offset)
            return file.read(1 << 20)
    except FileNotFoundError:
        return b""
    except OSError as error:
        raise GpuyardError(f"Could not read {path}: {error.strerror}.") from None


def join(copies: Sequence[Path], path: Path) -> None:
    """Make one log of the copies that pods have left on a claim. A pod marks its copy once that has every line."""
    with writing(path), atomic.writing(path) as file:
        for copy in filter(Path.is_file, copies):
            with open(copy, "rb") as source:
                shutil.copyfileobj(source, file)
                source.seek(max(source.tell() - 1, 0))
                file.write(b"" if source.read() in (b"", b"\n") else b"\n")
            if not copy.with_name(f"{copy.name}.whole").exists():
                file.write(f"{LOG_GAP_LINE}: the pod was killed, or its claim was full.\n".encode())


def read(api: Api, pod: pods.Pod, container: str, before: Mapping[str, Any], follow: bool = False) -> Iterator[bytes]:
    """Open the log at the second in which its last kept line was printed."""
    stamp = before.get(pod["metadata"]["uid"], ("", 0))[0]
    options = {"timestamps": "true", "sinceTime": stamp[:19] + stamp[29:], "follow": "true" * follow}
    try:
        return api.log(pod["metadata"]["name"], container, **options)
    except Refused as error:
        # The pod or its container is gone.
        if error.status not in (400, 404):
            raise
        return iter(())


def add(path: Path, texts: Iterable[tuple[pods.Pod, bytes, bool]], marked: bool) -> None:
    """Each text is what `read` gave, with whether the container had ended by then. Two clients add nothing twice."""
    with locked(path):
        known, lines = cursors(path), []
        for pod, text, is_over in texts:
            uid, gap = pod["metadata"]["uid"], _gap_line(pod["metadata"]["name"])
            if known.get(uid) == _WHOLE:
                continue
            new, cursor = new_lines(text, tuple(known[uid]) if uid in known else None, is_over, marked, gap)
            lines += new
            known |= {uid: _WHOLE} if is_over else {uid: cursor} if cursor else {}
        with open(path, "ab") as file:
            file.writelines(line for _, line in sorted(lines, key=lambda each: each[0]))
        write(_cursor_file(path), json.dumps(known))


def new_lines(
    text: bytes, cursor: Cursor | None, is_over: bool, marked: bool, gap: bytes
) -> tuple[list[tuple[str, bytes]], Cursor | None]:
    """Return the lines after `cursor`, each with a time to sort by, and the new cursor. Pure."""
    *whole, rest = text.split(b"\n")
    lines = []
    for line in [*whole, *([rest] if rest and is_over else [])]:
        # Without a time, it is the kubelet's word that the log is gone.
        if found := _STAMPED.match(line):
            padded = b"%s.%s%s" % (found[1], (found[2] or b"").ljust(9, b"0"), found[3])
            lines.append((padded.decode(), line[found.end() :] + b"\n"))
    if not lines:
        # Otherwise the line at the cursor would have come again.
        return [(cursor[0] if cursor else "", gap)] if is_over and (marked or cursor) else [], cursor
    stamps = [stamp for stamp, _ in lines]
    if cursor and cursor[0] in stamps:
        places = [place for place, stamp in enumerate(stamps) if stamp == cursor[0]]
        new, has_gap = lines[places[: cursor[1]][-1] + 1 :], False
    elif cursor and stamps[-1] < cursor[0]:
        # Another client has been faster.
        new, has_gap = [], False
    else:
        begins = lines[0][1] == f"{FIRST_LINE}\n".encode()
        new, has_gap = lines[begins:], not begins and (marked or cursor is not None)
        cursor = stamps[0], 1
    if new:
        cursor = stamps[-1], stamps.count(stamps[-1])
    # A clock that is set back must not change the order of one pod's lines.
    ordered, latest = [(stamps[0], gap)] if has_gap else [], stamps[0]
    for stamp, line in new:
        ordered.append((latest := max(latest, stamp), line))
    return ordered, cursor


def cursors(path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(_cursor_file(path).read_bytes()))
    except (OSError, ValueError):
        return {}


@contextlib.contextmanager
def locked(path: Path) -> Iterator[None]:
    """Keep other clients from changing `path`. A file system without locks is used without."""
    with writing(path), open(path.with_name(f".{path.name}.lock"), "w") as lock:
        with contextlib.suppress(OSError):
            fcntl.flock(lock, fcntl.LOCK_EX)
        yield


@contextlib.contextmanager
def writing(path: Path) -> Iterator[None]:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        yield
    except OSError as error:
        raise GpuyardError(f"Cannot write {error.filename or path}: {error.strerror}.") from None


def write(path: Path, text: str) -> None:
    with writing(path):
        atomic.write(path, text.encode(errors="replace"))


def _is_over(pod: pods.Pod, container: str) -> bool:
    return pods.container_state(pod, container)[0] == "terminated"


def _cursor_file(path: Path) -> Path:
    return path.with_name(f".{path.name}.json")


def _gap_line(pod: str) -> bytes:
    return f"{LOG_GAP_LINE}: the node no longer had all of the log of {pod}.\n".encode()
