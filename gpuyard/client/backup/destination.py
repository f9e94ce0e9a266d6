"""Move a finished folder to where the user wants it, without harm to what is there."""

import filecmp
import os
import stat
from pathlib import Path

from ansible_collections.gpuyard.cluster.plugins.module_utils.common.errors import GpuyardError


class InTheWay(GpuyardError):
    """No other source would fare better."""


def move_in(whole: Path, destination: Path) -> None:
    """An existing folder gets what it lacks, and only if nothing in it differs."""
    if not os.path.lexists(destination):
        whole.rename(destination)
        return
    missing, differing, waiting = [], [], [path.relative_to(whole) for path in whole.iterdir()]
    while waiting:
        name = waiting.pop()
        ours, theirs = whole / name, destination / name
        kind = stat.S_IFMT(ours.lstat().st_mode)
        if not os.path.lexists(theirs):
            missing.append(name)
        elif kind != stat.S_IFMT(theirs.lstat().st_mode):
            differing.append(name)
        elif kind == stat.S_IFDIR:
            waiting += [name / child for child in os.listdir(ours)]
        elif not (ours.readlink() == theirs.readlink() if kind == stat.S_IFLNK else filecmp.cmp(ours, theirs, False)):
            differing.append(name)
    if differing:
        raise InTheWay(
            f"{destination} has {len(differing)} of the files with other content, such as {str(min(differing))!r}. "
            "Nothing was changed. Choose another folder with -o."
        )
    for name in missing:
        (whole / name).rename(destination / name)
