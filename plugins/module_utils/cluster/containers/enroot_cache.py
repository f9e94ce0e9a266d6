"""Keep enroot's cache of layers from filling its disk. A timer runs this as gpuyard-enroot-cache.

Only an import reads the cache, so a running container loses nothing, and a layer that is gone is fetched again.
"""

from __future__ import annotations

import contextlib
import os
import shutil
import stat
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from ...common.errors import GpuyardError
from ..host import mounts
from ..host.files import read_text
from .layout import RECORD, read_record

# As shares of the disk: the most that all users' layers take, and what they leave free.
_MOST, _LEAST_FREE = 0.1, 0.15


class Layer(NamedTuple):
    last_used: float
    size: int
    folder: Path
    name: str
    uid: int


def main() -> int:
    try:
        record = read_record(Path(RECORD))
        if "enroot" in record.get("runtimes", ()) and (freed := trim(Path(record["scratch"], "enroot/cache"))):
            print(f"Removed {freed >> 20} MiB of layers from enroot's cache.")
    except (GpuyardError, OSError) as error:
        print(f"gpuyard-enroot-cache: {error}", file=sys.stderr)
        return 1
    return 0


def trim(cache: Path) -> int:
    """Remove layers, the least recently used first, until the cache is within its bounds. Return the bytes freed."""
    if (kind := mounts.type_at(str(cache))) not in mounts.LOCAL_TYPES:
        raise GpuyardError(f"{cache} is on {kind}, where another host may be using it. It is left as it is.")
    layers, disk = sorted(_layers(cache)), shutil.disk_usage(cache)
    excess = max(sum(layer.size for layer in layers) - _MOST * disk.total, _LEAST_FREE * disk.total - disk.free)
    freed, busy = 0, set()
    for layer in layers:
        if freed >= excess:
            break
        # For each layer anew. An import that starts now asks the registry before it looks at the cache.
        if layer.uid in busy or _runs_enroot(layer.uid):
            busy.add(layer.uid)
            continue
        with contextlib.suppress(OSError), _opened(layer.folder) as folder:
            os.unlink(layer.name, dir_fd=folder)
            freed += layer.size
    return freed


def _layers(cache: Path) -> Iterator[Layer]:
    below = os.path.realpath(cache)
    mounted = {each.path for each in mounts.read_mounts()}
    for path in cache.glob("user-*"):
        if f"{below}/{path.name}" in mounted:
            continue
        with contextlib.suppress(OSError), _opened(path) as folder:
            for name in os.listdir(folder):
                found = os.lstat(name, dir_fd=folder)
                if stat.S_ISREG(found.st_mode):
                    last_used = max(found.st_atime, found.st_mtime)
                    yield Layer(last_used, found.st_blocks * 512, path, name, os.fstat(folder).st_uid)


@contextlib.contextmanager
def _opened(folder: Path) -> Iterator[int]:
    """The folder is a user's, who could put a link in its place."""
    handle = os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    try:
        yield handle
    finally:
        os.close(handle)


def _runs_enroot(uid: int) -> bool:
    for process in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            if process.stat().st_uid == uid:
                # enroot is a script, so its name follows the shell's.
                words = (read_text(process / "cmdline") or "").split("\0")[:2]
                if "enroot" in map(os.path.basename, words):
                    return True
    return False
