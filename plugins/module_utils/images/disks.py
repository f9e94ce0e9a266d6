"""Where to unpack, and whether there is room."""

from __future__ import annotations

import os
import re
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from ..common.errors import GpuyardError
from ..common.sizes import size_text
from .credentials import enroot_setting
from .manifests import Contents

_NETWORK = re.compile(r"nfs4?|cifs|smb3|lustre|gpfs|beegfs|ceph|wekafs|panfs|afs|9p|virtiofs|glusterfs|fuse\..*")
_LOCAL_LOCKS = {"nolock", "local_lock=flock", "local_lock=all", "localflock", "noflock", "nobrl"}
_SLACK = 1_000_000


class Mount(NamedTuple):
    kind: str
    options: frozenset[str] = frozenset()

    @property
    def networked(self) -> bool:
        return bool(_NETWORK.fullmatch(self.kind)) and self.kind != "fuse.fuse-overlayfs"

    @property
    def locks_reach_all_hosts(self) -> bool:
        return not (self.kind.startswith("fuse") or self.kind == "beegfs" or self.options & _LOCAL_LOCKS)


class Room(NamedTuple):
    """Bytes needed, at the least and as is likely. A manifest does not say how far its layers expand."""

    least: int
    likely: int


def mount_of(folder: Path, table: str | None = None) -> Mount:
    """Return the mount that holds `folder`. `table` is the text of /proc/self/mounts."""
    if table is None:
        known = Path("/proc/self/mounts")
        table = os.fsdecode(known.read_bytes()) if known.exists() else ""
    real, longest, found = Path(os.path.realpath(folder)), -1, Mount("")
    for line in table.splitlines():
        _, point, kind, options = line.split(" ")[:4]
        point = re.sub(r"\\([0-7]{3})", lambda code: chr(int(code[1], 8)), point)
        if real.is_relative_to(point) and len(point) >= longest:
            longest, found = len(point), Mount(kind, frozenset(options.split(",")))
    return found


def room_needed(contents: Contents) -> tuple[Room, Room]:
    """Estimate the space for the layers with the unpacked tree, and for the .sqsh."""
    size = contents.size
    if contents.compressed:
        return Room(2 * size + _SLACK, 4 * size + _SLACK), Room(size * 7 // 10 + _SLACK, size * 3 // 2 + _SLACK)
    return Room(size * 3 // 2 + _SLACK, 2 * size + _SLACK), Room(size // 5 + _SLACK, size + _SLACK)


def temp_candidates() -> list[Path]:
    """Return the local folders that can be written, with those that are held in memory last."""
    names = (enroot_setting("ENROOT_TEMP_PATH"), os.environ.get("TMPDIR"), "/var/tmp", "/tmp")
    usable = [Path(name).absolute() for name in dict.fromkeys(names) if name and _writable(name)]
    local = [folder for folder in usable if not mount_of(folder).networked]
    return sorted(local or usable, key=lambda folder: mount_of(folder).kind == "tmpfs")


def choose_temp(contents: Contents, output: Path, given: Path | None, warn: Callable[[str], None]) -> Path:
    """Return the folder to unpack in. Refuse an import that cannot fit there or in the folder `output`."""
    if given and not _writable(str(given)):
        raise GpuyardError(f"{given}, where images are to be unpacked, is not a folder that you can write in.")
    for_temp, for_output = room_needed(contents)
    _check(output, for_output, "the image", "Free some, or choose another output folder.", warn)

    def need(folder: Path) -> Room:
        if folder.stat().st_dev != output.stat().st_dev:
            return for_temp
        return Room(for_temp.least + for_output.least, for_temp.likely + for_output.likely)

    advice = "Name a local folder with room: --temp-dir, or GPUYARD_IMAGE_TEMP_DIR."
    candidates = [given] if given else temp_candidates()
    if not candidates:
        raise GpuyardError(f"Neither /var/tmp nor /tmp can be written. {advice}")
    roomy = [folder for folder in candidates if _free(folder) >= need(folder).likely]
    chosen = roomy[0] if roomy else max(candidates, key=lambda folder: _free(folder) - need(folder).least)
    _check(chosen, need(chosen), "unpacking", advice, warn)
    if mount_of(chosen).networked:
        warn(f"{chosen} is on {mount_of(chosen).kind}, where unpacking is slow and may fail. {advice}")
    return chosen


def _check(folder: Path, room: Room, purpose: str, advice: str, warn: Callable[[str], None]) -> None:
    free = _free(folder)
    found = f"{folder} has {size_text(free)} free, and {purpose} needs {' to '.join(map(size_text, room))}."
    if free < room.least:
        raise GpuyardError(f"{found} {advice}")
    if free < room.likely:
        warn(f"{found} Trying anyway.")


def _free(folder: Path) -> float:
    usage = shutil.disk_usage(folder)
    # Mounted buckets report no size at all.
    return usage.free if usage.total else float("inf")


def _writable(name: str) -> bool:
    return os.path.isdir(name) and os.access(name, os.W_OK | os.X_OK)
