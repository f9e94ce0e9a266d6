"""A folder or file on another host, or one that is mounted here, as the source of a mirror."""

from __future__ import annotations

import contextlib
import hashlib
import os
import posixpath
import re
import shlex
import shutil
import signal
import subprocess
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import IO, cast

from .logins import explained, ssh_program
from .source import CHUNK, FOLDER, Changed, Down, Entry, Unreachable, Work, size_of

# Separates the answer from whatever the login's start-up files print.
_START = b"gpuyard-answer\n"
_ENTER = """
echo gpuyard-answer
if [ -d {path} ]; then cd {path} && top=.
elif [ -f {path} ]; then cd {parent} && top={name}
else echo "there is nothing at that path" >&2; false
fi || exit
"""
# Links are followed, as they may point out of the folder. Only GNU's find has -printf.
_LIST = r"""
command -v rsync > /dev/null && echo rsync || echo none
printf '%s\0' "$PWD"
if find . -prune -printf '' 2> /dev/null; then
    exec find -L "$top" \( -type f -o -type d \) -printf '%y %s %T@ %m\n%p\0'
fi
exec find -L "$top" \( -type f -o -type d \) -exec sh -c 'for f do
    [ -d "$f" ] && printf "d " || printf "f "
    stat -L -c "%s %Y %a" "$f" 2> /dev/null || stat -L -f "%z %m %Lp" "$f" || exit
    printf "%s\0" "$f"
done' sh {} +
"""
_SEND = """
command -v sha256sum > /dev/null || sha256sum() { echo none; }
send() { tail -c "+$2" "$1" && printf 'gpuyard-sum ' && sha256sum < "$1" || exit; }
"""
_NO_CONNECTION = re.compile(r"^ssh: (connect to host|Could not resolve hostname) ", re.MULTILINE)
_LISTED = re.compile(rb"([fd]) (\d+) (\S+) ([0-7]+)\n\./?(.*)", re.DOTALL)


class NasSource:
    """With no node, the path is on this machine. `folder` is private, and lasts as long as this does."""

    def __init__(self, path: str, node: Mapping[str, str], folder: Path) -> None:
        self._node, self._rsync, self._top = node, False, ""
        self._shell = [ssh_program(folder, node, node["host"]), "-T", node["host"], "sh"] if node else ["sh"]
        path = path.removeprefix("~/")
        parent, name = posixpath.split(path)
        self._enter = _ENTER.format(path=_word(path), parent=_word(parent), name=_word(name))

    def entries(self) -> list[Entry]:
        with self._running(_LIST) as output:
            tool, listing = output.readline(), output.read()
        self._rsync = bool(self._node and tool == b"rsync\n" and shutil.which("rsync"))
        top, *records = listing.split(b"\0")[:-1]
        self._top, entries = os.fsdecode(top), []
        for record in records:
            if not (found := _LISTED.fullmatch(record)):
                raise Unreachable("its `find` gave a list that cannot be read")
            kind, size, changed, mode, name = map(os.fsdecode, found.groups())
            executable = bool(int(mode, 8) & 0o100)
            entries.append(Entry(name, FOLDER) if kind == "d" else Entry(name, int(size), changed, executable))
        return entries

    def fetch(self, work: Work) -> None:
        failure = None
        try:
            (self._by_rsync if self._rsync else self._by_stream)(work)
        except Unreachable as error:
            failure = error
        now = set(self.entries())
        if changed := [entry.path for entry, _ in work.files if entry not in now]:
            raise Changed(f"{changed[0]!r} changed while it was copied")
        if failure:
            raise failure

    def _by_rsync(self, work: Work) -> None:
        """Fetch with rsync, which reuses what is there already and checks each whole file."""
        host = self._node["host"]
        options = ["--copy-links", "--inplace", "--ignore-times", "--force", "--protect-args", "--chmod=u+rwX"]
        # A pattern's characters in the path would be expanded at the other end.
        top = re.sub(r"([][*?\\])", r"\\\1", self._top) if re.search(r"[][*?]", self._top) else self._top
        origin = f"[{host}]:{top}/" if ":" in host else f"{host}:{top}/"
        argv = ["rsync", *options, "--from0", "--files-from=-", "-e", shlex.quote(self._shell[0]), origin]
        names = b"".join(b"./%s\0" % os.fsencode(entry.path) for entry, _ in work.files)
        with self._process([*argv, f"{work.scratch}/"], names, [work.lock]) as output:
            output.read()
        for entry, path in work.files:
            (work.scratch / entry.path).replace(path)
            work.finish(path)

    def _by_stream(self, work: Work) -> None:
        files = [(entry, path, min(size_of(path), entry.size)) for entry, path in work.files]
        lines = "".join(f"send {_word(entry.path)} {have + 1}\n" for entry, _, have in files)
        with self._running(_SEND + lines) as output:
            for entry, path, have in files:
                checksum = _append(output, path, have, entry.size)
                trailer = output.readline(200).split()
                if not trailer:
                    break
                if trailer[:2] not in ([b"gpuyard-sum", checksum.encode()], [b"gpuyard-sum", b"none"]):
                    path.unlink()
                    raise Changed(f"{entry.path!r} does not match its size and checksum")
                work.finish(path)
            else:
                return
        raise Changed(f"{entry.path!r} came only in part")

    @contextlib.contextmanager
    def _running(self, script: str) -> Iterator[IO[bytes]]:
        with self._process(self._shell, os.fsencode(self._enter + script)) as output:
            if any(line.endswith(_START) for line in output):
                yield output
                return
        raise Unreachable("the account there does not run shell commands")

    @contextlib.contextmanager
    def _process(self, argv: Sequence[str], stdin: bytes, keep: Sequence[int] = ()) -> Iterator[IO[bytes]]:
        with tempfile.TemporaryFile() as given, tempfile.TemporaryFile() as errors:
            given.write(stdin)
            given.seek(0)
            with subprocess.Popen(
                argv,
                stdin=given,
                stdout=subprocess.PIPE,
                stderr=errors,
                env={**os.environ, "LC_ALL": "C"},
                cwd=Path.home() if Path.home().is_dir() else None,
                pass_fds=keep,
                start_new_session=True,
            ) as child:
                try:
                    yield cast(IO[bytes], child.stdout)
                except BaseException:
                    with contextlib.suppress(OSError):
                        os.killpg(child.pid, signal.SIGKILL)
                    raise
            if child.returncode != 0:
                errors.seek(0)
                complaint = errors.read().decode(errors="replace")
                raise (Down if _NO_CONNECTION.search(complaint) else Unreachable)(explained(complaint, self._node))


def _word(path: str) -> str:
    return shlex.quote(posixpath.join(".", path))


def _append(stream: IO[bytes], path: Path, have: int, size: int) -> str:
    """Return the SHA-256 of the whole file, with the part that was there."""
    checksum = hashlib.sha256()
    with path.open("a+b") as file:
        file.truncate(have)
        file.seek(0)
        while chunk := file.read(CHUNK):
            checksum.update(chunk)
        while chunk := stream.read(min(CHUNK, size - have)):
            file.write(chunk)
            checksum.update(chunk)
            have += len(chunk)
    return checksum.hexdigest()
