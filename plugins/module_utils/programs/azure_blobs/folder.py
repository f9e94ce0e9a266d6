"""A container as a folder: all of it down, and later what has changed up."""

from __future__ import annotations

import os
import stat
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from ...common.errors import GpuyardError
from .service import Container, Refused, fingerprint

_AT_ONCE = 8
Log = Callable[[str], None]


def is_a_path(name: str) -> bool:
    """Whether a blob's name means one file, below the folder."""
    parts = name.split("/")
    return "\0" not in name and all(part not in ("", ".", "..") and len(part.encode()) < 256 for part in parts)


def download(container: Container, folder: Path, covered: Sequence[str], log: Log) -> dict[str, str]:
    """Return each file's fingerprint. At the `covered` paths, the job sees other mounts."""
    files, folders = {}, set[str]()
    for blob in container.blobs():
        name = blob.name.removesuffix("/") if blob.is_folder else blob.name
        if not is_a_path(name):
            log(f"the blob {blob.name!r} is left out, since no file below a folder can have that name.")
        elif not _is_covered(name, covered):
            parts = name.split("/")
            folders.update("/".join(parts[:depth]) for depth in range(1, len(parts) + blob.is_folder))
            if not blob.is_folder:
                files[name] = blob.size
    for name in sorted(folders.intersection(files)):
        # Some tools mark a folder with an empty blob.
        if files.pop(name):
            raise GpuyardError(f"{name!r} is both a blob and the folder of others. Rename one")
    for name in ("", *folders):
        (folder / name).mkdir(parents=True, exist_ok=True)
    found: dict[str, str] = {}
    failures: list[GpuyardError] = []

    def fetch(name: str) -> None:
        try:
            if not failures:
                found[name] = container.download(name, folder / name)
        except GpuyardError as error:
            if isinstance(error, Refused) and error.code == "BlobNotFound":
                # It was deleted since the listing.
                (folder / name).unlink(missing_ok=True)
            else:
                failures.append(GpuyardError(f"{name!r}: {error}"))

    with ThreadPoolExecutor(_AT_ONCE) as pool:
        list(pool.map(fetch, files))
    if failures:
        raise failures[0]
    return found


def upload(
    container: Container,
    folder: Path,
    before: Mapping[str, str],
    covered: Sequence[str],
    log: Log,
    aside: Path | None = None,
) -> int:
    """Return how many files went up. One that cannot go does not hold back the others, unless the service fails.

    With `aside`, no blob is replaced: a file that would replace one is moved to that folder instead.
    """
    withheld: list[str] = []
    faults: list[str] = []
    failures: list[GpuyardError] = []
    names = list(_files(folder, covered, faults, log))

    def send(name: str) -> bool:
        try:
            if failures or (name in before and fingerprint(folder / name) == before[name]):
                return False
            if aside is None:
                container.upload(name, folder / name)
            elif name in before or not _upload_if_new(container, name, folder / name):
                (aside / name).parent.mkdir(parents=True, exist_ok=True)
                (folder / name).replace(aside / name)
                withheld.append(name)
                return False
            return True
        except OSError as error:
            faults.append(f"{name!r}: {error.strerror}")
        except GpuyardError as error:
            if isinstance(error, Refused) and error.status in (400, 409, 412):
                faults.append(f"{name!r}: {error}")
            else:
                failures.append(error)
        return False

    with ThreadPoolExecutor(_AT_ONCE) as pool:
        sent = sum(pool.map(send, names))
    if withheld:
        files = f"{len(withheld)} changed file{'s' * (len(withheld) > 1)}, such as {min(withheld)!r},"
        log(f"the command did not succeed, so {files} may be cut short and will replace no blob: kept in {aside}.")
    if failures:
        raise failures[0]
    if faults:
        raise GpuyardError(min(faults) + f" (and {len(faults) - 1} more)" * (len(faults) > 1))
    if gone := before.keys() - set(names):
        log(f"{len(gone)} deleted file{'s' * (len(gone) > 1)}, such as {min(gone)!r}, will stay in the container.")
    return sent


def _upload_if_new(container: Container, name: str, path: Path) -> bool:
    try:
        container.upload(name, path, replace=False)
    except Refused as error:
        if error.code not in ("BlobAlreadyExists", "ConditionNotMet"):
            raise
        return False
    return True


def _files(folder: Path, covered: Sequence[str], faults: list[str], log: Log) -> Iterator[str]:
    waiting = [""]
    while waiting:
        below = waiting.pop()
        try:
            modes = {below + each: (folder / below / each).lstat().st_mode for each in os.listdir(folder / below)}
        except OSError as error:
            faults.append(f"{below!r}: {error.strerror}")
            continue
        for name, mode in sorted(modes.items()):
            if _is_covered(name, covered):
                continue
            if stat.S_ISDIR(mode):
                waiting.append(f"{name}/")
            elif not stat.S_ISREG(mode):
                # Out here, a link would lead to the machine's files and not to the container's.
                log(f"{name!r} is not uploaded, since a blob can be no link, pipe or device.")
            elif "\\" in name or name.encode(errors="replace").decode() != name:
                faults.append(f"{name!r}: a blob's name is UTF-8, with no backslash")
            else:
                yield name


def _is_covered(name: str, covered: Sequence[str]) -> bool:
    return any(f"{name}/".startswith(f"{path}/") for path in covered)
