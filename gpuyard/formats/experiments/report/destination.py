"""Move freshly fetched results into their folder, and lose nothing that a person has changed there."""

import hashlib
import os
from collections.abc import Collection, Iterator
from pathlib import Path

from gpuyard.formats.experiments.experiment import RUN_ID_FILE
from gpuyard.log import logger

# A line for each version of each file that a fetch has brought.
_MARKS = ".fetched"


def merge(fresh: Path, folder: Path, reported: Collection[str]) -> None:
    """Move fetched files into the folder. `reported` has the digests of reports' own files. Raises OSError."""
    marks = folder / _MARKS
    ours = set(marks.read_text(errors="replace").split()) if marks.is_file() else set()
    names = [name for name in _below(fresh, Path()) if name != Path(_MARKS)]
    digests = {name: _digest(fresh / name) for name in names}
    ours |= {_mark(name, digest) for name, digest in digests.items()}
    # First, so that what an interrupted merge has moved is not taken for somebody's own.
    (fresh / _MARKS).unlink(missing_ok=True)
    (fresh / _MARKS).write_text("".join(f"{each}\n" for each in sorted(ours)))
    (fresh / _MARKS).replace(marks)
    for name in names:
        source, path = fresh / name, folder / name
        if _is_folder(source) and _is_folder(path):
            continue
        if os.path.lexists(path):
            digest = _digest(path)
            is_ours = _mark(name, digest) in ours or (len(name.parts) == 1 and digest in reported)
            if _is_folder(path) or not (is_ours or name == Path(RUN_ID_FILE)):
                logger.info(f"{path} was changed here. Yours is now {_set_aside(path, digest).name}, beside the run's.")
            elif _is_folder(source):
                path.unlink()
        if _is_folder(source):
            path.mkdir()
        else:
            source.replace(path)


def _below(root: Path, name: Path) -> Iterator[Path]:
    """Yield the paths below a folder, each folder ahead of what it holds."""
    for each in sorted(os.listdir(root / name)):
        yield name / each
        if _is_folder(root / name / each):
            yield from _below(root, name / each)


def _is_folder(path: Path) -> bool:
    return path.is_dir() and not path.is_symlink()


def _digest(path: Path) -> str:
    if path.is_symlink():
        return hashlib.sha256(b"link\0" + os.fsencode(os.readlink(path))).hexdigest()
    if not path.is_file():
        return hashlib.sha256().hexdigest()
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _mark(name: Path, digest: str) -> str:
    return hashlib.sha256(os.fsencode(f"{digest} {name}")).hexdigest()[:32]


def _set_aside(path: Path, digest: str) -> Path:
    # At the name's end, so that a kept log.hdf5 is not read as the trial's newest.
    kept = path.with_name(f"{path.name}.own-{digest[:8]}")
    while os.path.lexists(kept):
        kept = path.with_name(f"{path.name}.own-{os.urandom(4).hex()}")
    return path.rename(kept)
