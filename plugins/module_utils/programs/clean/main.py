"""The request comes on standard input, and the answer is JSON."""

from __future__ import annotations

import contextlib
import json
import os
import pwd
import shutil
import sys
import time
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from . import leftovers
from .leftovers import Thing
from .runs import DAY, names_in, read_runs
from .schedulers import Schedulers


def main() -> int:
    try:
        answer = clean(**json.load(sys.stdin))
    except OSError as error:
        answer = {"error": f"{error.filename or 'On the target'}: {error.strerror}."}
    print(json.dumps(answer))
    return 0


def clean(
    folder: str,
    older_than_s: float,
    remove: Sequence[str] = (),
    last_copies: bool = False,
    cluster: str = "",
    elsewhere: Sequence[str] = (),
) -> dict[str, Any]:
    """List what can go. Of that, the paths in `remove` do: so all is judged again once the user has agreed."""
    old, kept = _survey(Path(folder), older_than_s, last_copies, Schedulers(cluster), elsewhere)
    agreed, failed = set(remove), []
    if agreed:
        old = [thing for thing in old if str(thing.path) in agreed]
        for thing in list(old):
            try:
                _remove(thing)
            except OSError as error:
                old.remove(thing)
                failed.append(f"{error.filename or thing.path}: {error.strerror}")
    # An image may have two names, and takes its room until both are gone.
    files = [found for thing in old for _, found in thing.files]
    names = Counter((found.st_dev, found.st_ino) for found in files)
    sizes = {(each.st_dev, each.st_ino): each for each in files}
    return {
        "items": list(map(_described, old)),
        "bytes": sum(found.st_size for key, found in sizes.items() if names[key] >= found.st_nlink),
        "kept": [{"path": str(path), "reason": reason} for path, reason in kept],
        "failed": failed,
    }


def _survey(
    folder: Path, older_than_s: float, last_copies: bool, schedulers: Schedulers, elsewhere: Sequence[str]
) -> tuple[list[Thing], list[tuple[Path, str]]]:
    # Before the runs are read, so that whatever a new run brings along is not on the list.
    shared = [*leftovers.images(folder), *leftovers.checkouts(folder)]
    now = time.time()
    runs = read_runs(folder, schedulers, elsewhere)
    used, needed = dict[str, float](), dict[str, str]()
    for run in runs:
        if run.legible and (run.going or run.last_active > now - older_than_s):
            names = {run.work.name, *run.names()}
            used.update({name: max(run.last_active, used.get(name, 0)) for name in names})
            needed.update(dict.fromkeys(names if run.going else (), f"run {run.work.name} {run.going}"))
    if shared:
        # A script of the user's own, or a run in another folder, may use an image from this one.
        scripts = schedulers.other_scripts(_user(), {run.work.name for run in runs})
        for name in {name for script in scripts for name in names_in(script)}:
            needed.setdefault(name, "a job in Slurm's queue names it")
    unknown = next((f"run {run.work.name} {run.going}" for run in runs if run.going and not run.legible), "")
    old = []
    kept = [(folder / name, "it is a link") for name in ("images", "checkouts", "work") if (folder / name).is_symlink()]
    due = [run for run in runs if run.legible or not run.going if run.last_active <= now - older_than_s]
    kept += [(run.work, needed[run.work.name]) for run in due if run.going and (run.work / "code").is_dir()]
    for thing in (*shared, *(thing for run in due if not run.going for thing in leftovers.of_run(run))):
        # What is half-made may be in the making.
        least = max(older_than_s, DAY) if thing.kind == leftovers.LEFTOVER else older_than_s
        why = "it is being imported" if thing.busy else needed.get(thing.name, "")
        why = why or (unknown if thing.kind in (leftovers.IMAGE, leftovers.CHECKOUT) else "")
        if not why and thing.kind == leftovers.IMAGE and schedulers.slurm_is_silent:
            why = "a job may name it, and squeue gives no answer here"
        if thing.last_used > now - least:
            continue
        if why:
            kept.append((thing.path, why))
        elif used.get(thing.name, 0) > now - least:
            continue
        elif thing.local_source and not last_copies:
            kept.append((thing.path, f"it may be the last copy of {thing.local_source}. --last-copies removes it"))
        else:
            old.append(thing)
    return old, kept


def _user() -> str:
    with contextlib.suppress(KeyError):
        return pwd.getpwuid(os.geteuid()).pw_name
    return str(os.geteuid())


def _described(thing: Thing) -> dict[str, Any]:
    size = sum(found.st_size for _, found in thing.files)
    when = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(thing.last_used))
    return {"kind": thing.kind, "path": str(thing.path), "bytes": size, "last_used": when}


def _remove(thing: Thing) -> None:
    if thing.kind == leftovers.SNAPSHOT:
        for path, _ in thing.files:
            path.unlink(missing_ok=True)
        # Each job's own folder stays, since --resume starts from it.
        inner = {parent for path, _ in thing.files for parent in path.relative_to(thing.path).parents}
        for each in sorted((each for each in inner if len(each.parts) > 1), reverse=True):
            with contextlib.suppress(OSError):
                (thing.path / each).rmdir()
    elif thing.kind == leftovers.CHECKOUT:
        # Half a checkout must never lie under its commit's name.
        shutil.rmtree(thing.path.rename(thing.path.with_name(f".new-{os.urandom(4).hex()}")))
    elif thing.path.is_dir():
        shutil.rmtree(thing.path)
    else:
        thing.path.unlink(missing_ok=True)
