"""Runs on a lab node: `swap_in.py STAGED PATH...` moves the files below STAGED to the same places below /.

What is at or below a PATH and was not staged goes. A file that stays is never missing, not even for a moment, since
the node's health check may be reading it.
"""

import shutil
import sys
from pathlib import Path


def swap_in(staged: Path, emptied: list[str], root: Path = Path("/")) -> None:
    for path in emptied:
        _prune(root / path.lstrip("/"), staged / path.lstrip("/"))
    _move(staged, root)
    shutil.rmtree(staged)


def _is_folder(path: Path) -> bool:
    return path.is_dir() and not path.is_symlink()


def _prune(old: Path, new: Path) -> None:
    if _is_folder(old) and _is_folder(new):
        for child in list(old.iterdir()):
            _prune(child, new / child.name)
    elif _is_folder(old):
        shutil.rmtree(old)
    elif _is_folder(new) or not (new.exists() or new.is_symlink()):
        old.unlink(missing_ok=True)


def _move(new: Path, old: Path) -> None:
    if _is_folder(new) and old.exists():
        for child in list(new.iterdir()):
            _move(child, old / child.name)
    else:
        new.replace(old)


if __name__ == "__main__":
    swap_in(Path(sys.argv[1]), sys.argv[2:])
