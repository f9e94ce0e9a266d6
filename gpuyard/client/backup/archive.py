"""A folder as a zip, and back. The same files give the same bytes, so a second machine arrives at the same hash."""

import calendar
import contextlib
import json
import os
import shutil
import stat
import tarfile
import time
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path

from ansible_collections.gpuyard.cluster.plugins.module_utils.common import versioned
from ansible_collections.gpuyard.cluster.plugins.module_utils.common.errors import GpuyardError

from gpuyard.client.backup.secrecy import Secrets
from gpuyard.log import logger
from gpuyard.target.extract import extract

# 2 adds "missing" to the comment.
FORMAT = 2
# A comment has at most 65,535 bytes.
_MOST_MISSING, _LONGEST_MISSING = 5, 300
# A zip's names are UTF-8. An entry whose name is not has the true one in its comment.
_TRUE_NAME = b"gpuyard-name:"
_FIRST_TIME, _LAST_TIME = 315532800, 4354819198
_CHUNK = 1 << 20


def pack(
    folder: Path, destination: Path, run_id: str, final: bool, secrets: Secrets, missing: Sequence[str] = ()
) -> list[str]:
    """Return a sentence for each file that is not in the zip as it is in the folder.

    `missing` says what the folder itself lacks.
    """
    changes: list[str] = []
    masked = 0
    with zipfile.ZipFile(destination, "x") as archive:
        for path in _walk(folder):
            name, facts = str(path.relative_to(folder)), path.lstat()
            if secrets.is_in(os.fsencode(name + (os.readlink(path) if path.is_symlink() else ""))):
                changes.append(f"{name!r} was left out: its name holds a secret.")
            elif stat.S_ISDIR(facts.st_mode):
                archive.writestr(_entry(f"{name}/", stat.S_IFDIR | 0o755), b"")
            elif stat.S_ISLNK(facts.st_mode):
                archive.writestr(_entry(name, stat.S_IFLNK | 0o777), os.fsencode(os.readlink(path)))
            elif stat.S_ISREG(facts.st_mode):
                why, can_mask = secrets.judge(path, name)
                if why:
                    masked += can_mask
                    changes.append(f"{name!r} {'has ***** where' if can_mask else 'was left out:'} {why}.")
                if not why or can_mask:
                    entry = _entry(name, facts.st_mode, facts.st_mtime)
                    # The size decides on zip64.
                    entry.file_size, entry.compress_type = facts.st_size, zipfile.ZIP_DEFLATED
                    with path.open("rb") as file, archive.open(entry, "w") as packed:
                        chunks = iter(lambda: file.read(_CHUNK), b"")
                        packed.writelines(secrets.masked(chunks) if why else chunks)
        shown = [secrets.mask(change)[:200] for change in changes[:20]]
        about = {"format": FORMAT, "run": run_id, "final": final, "changed": len(changes), "changes": shown}
        about["left_out"] = len(changes) - masked
        more = [f"And {len(missing) - _MOST_MISSING} more."] if len(missing) > _MOST_MISSING else []
        about["missing"] = [*(secrets.mask(each)[:_LONGEST_MISSING] for each in missing[:_MOST_MISSING]), *more]
        archive.comment = json.dumps(about).encode()
    return list(map(secrets.mask, changes))


def unpack(source: Path, folder: Path, place: str) -> bool:
    """Unpack by the rules for a job's own output, and return whether the results are whole and final."""
    try:
        with zipfile.ZipFile(source) as archive:
            final = _read_comment(archive.comment, place)
            needed, free = sum(each.file_size for each in archive.infolist()), shutil.disk_usage(source.parent).free
            if needed > free:
                raise GpuyardError(f"{place} unpacks to {needed:,} bytes, and {free:,} are free. Make room.")
            extract(_as_tar(archive), folder)
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, ValueError) as error:
        raise GpuyardError(f"{place} is damaged ({error}).") from None
    return final


def _read_comment(comment: bytes, place: str) -> bool:
    # mle-toolbox's zips have none.
    with contextlib.suppress(ValueError, KeyError, TypeError):
        about = versioned.loads(comment, FORMAT, place)
        if about["changed"]:
            logger.warning(f"{about['changed']} of the files held secrets. {' '.join(about['changes'])}")
        for words in about.get("missing", ()):
            logger.warning(f"the backup is incomplete. {words}")
        return bool(about["final"]) and not about.get("left_out") and not about.get("missing")
    return True


def _walk(folder: Path) -> Iterator[Path]:
    waiting = sorted(folder.iterdir(), reverse=True)
    while waiting:
        yield (path := waiting.pop())
        if path.is_dir() and not path.is_symlink():
            waiting += sorted(path.iterdir(), reverse=True)


def _entry(name: str, mode: int, mtime: float = 0) -> zipfile.ZipInfo:
    true_name = os.fsencode(name)
    readable = true_name.decode(errors="backslashreplace")
    entry = zipfile.ZipInfo(readable, time.gmtime(min(max(mtime, _FIRST_TIME), _LAST_TIME))[:6])
    entry.external_attr, entry.create_system = mode << 16, 3
    if readable.encode() != true_name:
        entry.comment = _TRUE_NAME + true_name
    return entry


def _as_tar(archive: zipfile.ZipFile) -> Iterator[bytes]:
    for entry in archive.infolist():
        true_name, mode = entry.comment.startswith(_TRUE_NAME), entry.external_attr >> 16
        member = tarfile.TarInfo(
            os.fsdecode(entry.comment[len(_TRUE_NAME) :] if true_name else entry.filename.encode())
        )
        member.mode = mode & 0o777 or 0o644
        with contextlib.suppress(ValueError):
            member.mtime = calendar.timegm(entry.date_time)
        with archive.open(entry) as content:
            if entry.is_dir():
                member.type = tarfile.DIRTYPE
            elif stat.S_ISLNK(mode):
                member.type, member.linkname = tarfile.SYMTYPE, os.fsdecode(content.read(4096))
            else:
                member.size = entry.file_size
            yield member.tobuf(tarfile.GNU_FORMAT)
            left = member.size
            while left:
                if not (chunk := content.read(min(left, _CHUNK))):
                    raise zipfile.BadZipFile(f"{entry.filename!r} is cut short")
                left -= len(chunk)
                yield chunk
            yield bytes(-member.size % tarfile.BLOCKSIZE)
    yield bytes(tarfile.RECORDSIZE)
