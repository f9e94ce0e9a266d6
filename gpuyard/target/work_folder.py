"""A run's work folder on the target, as every backend that has one uses it. It needs only `sh` and `tar` there."""

import contextlib
import os
import posixpath
import re
from collections.abc import Generator, Iterable, Iterator, Mapping
from pathlib import Path

from ansible_collections.gpuyard.cluster.plugins.module_utils.common.errors import GpuyardError

from gpuyard.core import shell
from gpuyard.core.records import Record
from gpuyard.core.request import NotAnswered, Request
from gpuyard.core.status import TaskKey
from gpuyard.core.task_script import secrets_script
from gpuyard.target.transports import CommandResult, Transport
from gpuyard.target.transports.base import Streaming, archive

_LOG_CHUNK = 4 << 20
# Large enough that a connection for each costs little, and small enough to hold in memory.
_CHUNK = 32 << 20
_CHUNK_TIMEOUT_S = 1800
# The second keeps the tar of macOS from adding a ._ file for each file's attributes.
_PLAIN = "LC_ALL=C COPYFILE_DISABLE=1"
# What GNU tar says of a job that is still writing. The archive is whole all the same.
_STILL_WRITING = re.compile(r"tar: .*: (file changed as we read it|File removed before we read it|socket ignored)")


def log_name(task: tuple[str, int | str | None]) -> str:
    job, index = task
    return f"jobs/{job}/output{'' if index is None else f'-{index}'}.log"


def owner(record: Record, job: str) -> str:
    return record.run.by_name[job].owner if job in record.run.by_name else job


def output_folder(record: Record, job: str) -> str:
    """The job's JOB_OUTPUT."""
    return f"{record.work}/results/{owner(record, job)}"


def code_folder(record: Record, job: str) -> str:
    """The job's copy of its Code."""
    return f"{record.work}/code/{owner(record, job)}"


def checksums_file(record: Record, job: str) -> str:
    """What the job's copy of its Code held when it was sent, as snapshot.sh lists it."""
    return f"{record.work}/cksums/{owner(record, job)}"


def checked(reply: CommandResult, purpose: str) -> bytes:
    """Return the output of a script that has to succeed."""
    if reply.code != 0:
        raise (NotAnswered if reply.code is None else GpuyardError)(f"Could not {purpose}: {reply.complaint}")
    return reply.output


def unpack_and_submit(
    transport: Transport, record: Record, request: Request, secrets: Mapping[str, str]
) -> CommandResult:
    """Put the request's files and secrets in the work folder, and run its script there, holding submit.lock."""
    texts = {path: secrets_script({name: secrets[name] for name in names}) for path, names in request.secrets.items()}
    texts |= {**request.files, "submit.sh": request.script}
    work = shell.word(record.work)
    # The folder is private, but the job keeps its user's umask. A second try leaves a running job's scripts alone.
    script = f"""
        (umask 077; mkdir -p {work}) && cd {work} || exit
        if [ -e unpacked ]; then cat > /dev/null; else tar -xmof - && : > unpacked || exit; fi
        ! command -v flock > /dev/null || {{ exec 9> submit.lock && flock 9 2> /dev/null; }}
        sh submit.sh 9>&-"""
    return transport.execute(script, archive({path: shell.encoded(text) for path, text in texts.items()}), timeout=900)


def read_log(transport: Transport, record: Record, task: TaskKey, offset: int) -> bytes:
    """Return the next part of a task's output, or nothing at its present end."""
    log = shell.word(f"{record.work}/{log_name(task)}")
    script = f"""
        {needs_work(record)}
        [ -e {log} ] || exit 0
        head -c 1 {log} > /dev/null && tail -c +{offset + 1} {log} 2> /dev/null | head -c {_LOG_CHUNK}"""
    return checked(transport.execute(script), "read the log")


def output(transport: Transport, record: Record, job: str) -> Iterator[bytes]:
    """Yield the job's JOB_OUTPUT as a tar stream, or nothing if it has no such folder yet."""
    return packed(transport, record, output_folder(record, job), f"the output of {job}", "tar -cf - .")


def packed(transport: Transport, record: Record, path: str, what: str, pack: str) -> Iterator[bytes]:
    """Yield what the command `pack` prints in a folder, or nothing if there is no such folder."""
    if isinstance(transport, Streaming):
        yield from streamed(transport, record, path, what, pack)
        return
    folder = shell.word(path)
    # A reply is held in memory, so the archive waits on the target and comes in parts.
    waiting = shell.word(f"{record.work}/.fetch-{os.urandom(6).hex()}.tar")
    script = f"""
        {needs_work(record)}
        [ -d {folder} ] || {{ echo 0; exit; }}
        cd {folder} || exit 2
        {_PLAIN} {pack} > {waiting}
        _code=$?
        wc -c < {waiting}
        exit $_code"""
    try:
        reply = transport.execute(script, timeout=None)
        _check_packed(reply, what)
        size = int(reply.output)
        for offset in range(0, size, _CHUNK):
            part = f"tail -c +{offset + 1} {waiting} 2> /dev/null | head -c {_CHUNK}"
            chunk = checked(transport.execute(part, timeout=_CHUNK_TIMEOUT_S), f"fetch {what}")
            if len(chunk) != min(_CHUNK, size - offset):
                raise GpuyardError(
                    f"{what[0].upper()}{what[1:]} broke off at byte {offset + len(chunk):,}. Fetch it again."
                )
            yield chunk
    finally:
        transport.execute(f"rm -f {waiting}")


def streamed(transport: Streaming, record: Record, path: str, what: str, pack: str) -> Generator[bytes, None, None]:
    """As `packed`. This takes no room on the target, whose disk the job may have filled."""
    folder = shell.word(path)
    script = f"{needs_work(record)}\n[ -d {folder} ] || exit 0\ncd {folder} || exit 2\nexport {_PLAIN}\n{pack}"
    _check_packed((yield from transport.stream(script)), what)


def _check_packed(reply: CommandResult, what: str) -> None:
    # ssh and a login's start-up files have their own things to say.
    said = [line for line in reply.errors.splitlines() if line.startswith("tar: ")]
    if not (reply.code == 1 and said and all(map(_STILL_WRITING.fullmatch, said))):
        checked(reply, f"copy {what}")


def upload(transport: Transport, source: Path, destination: str) -> None:
    """Copy a file of any size to the target. It appears there whole or not at all."""
    try:
        with open(source, "rb") as file:
            send(transport, iter(lambda: file.read(_CHUNK), b""), destination)
    except OSError as error:
        raise GpuyardError(f"Cannot read {source}: {error.strerror}.") from None


def send(transport: Transport, content: Iterable[bytes], destination: str) -> None:
    """As `upload`, for content that is made on the way."""
    folder = posixpath.dirname(destination) or "."
    draft = shell.path(f"{folder}/.upload-{os.urandom(6).hex()}")
    purpose, size = f"write {destination}", 0
    try:
        for chunk in _regrouped(content):
            size += len(chunk)
            # `cat` takes a connection that broke for the end of its input.
            script = f"""
                mkdir -p {shell.path(folder)} && cat >> {draft} || exit
                [ $(wc -c < {draft}) -eq {size} ] || {{ echo a part was lost on the way >&2; exit 1; }}"""
            checked(transport.execute(script, chunk, timeout=_CHUNK_TIMEOUT_S), purpose)
        final = shell.path(destination)
        script = f"[ ! -d {final} ] || {{ echo it is a folder >&2; exit 1; }}; mv -f {draft} {final}"
        checked(transport.execute(script), purpose)
    except BaseException:
        with contextlib.suppress(GpuyardError):
            transport.execute(f"rm -f {draft}", timeout=30)
        raise


def _regrouped(content: Iterable[bytes]) -> Iterator[bytes]:
    """Regroup the content in chunks. There is at least one, so that an empty file arrives too."""
    held, any_sent = bytearray(), False
    for piece in content:
        held += piece
        if len(held) >= _CHUNK:
            yield bytes(held)
            held, any_sent = bytearray(), True
    if held or not any_sent:
        yield bytes(held)


def needs_work(record: Record) -> str:
    work = shell.word(record.work)
    return f"[ -d {work} ] || {{ echo The work folder is gone: {work} >&2; exit 2; }}"
