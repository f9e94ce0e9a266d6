"""The kernel's mount table, and which file system holds a path."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from .files import read_text

TABLE = Path("/proc/self/mountinfo")
# File systems that no other host writes to. A type that is not listed may be shared.
LOCAL_TYPES = ("bcachefs", "btrfs", "ext2", "ext3", "ext4", "f2fs", "overlay", "rootfs", "tmpfs", "xfs", "zfs")

_LINE = re.compile(r"^([0-9]+) ([0-9]+) [^ ]+ [^ ]+ ([^ ]+) [^\n]*? - ([^ \n]+)", re.MULTILINE)


class Mount(NamedTuple):
    id: str
    parent: str
    path: str
    type: str


def read_mounts(table: Path | None = None) -> list[Mount]:
    found = _LINE.findall(read_text(table or TABLE) or "")
    return [Mount(own, parent, unescaped(path), kind) for own, parent, path, kind in found]


def type_at(path: str) -> str:
    """Return the type of the file system that holds `path`, or would hold it."""
    mount = mount_of(path, read_mounts())
    # Only now follow links, which would hang on a dead server. Looking inside has the automounter mount the folder.
    if mount and mount.type in (*LOCAL_TYPES, "autofs"):
        os.path.lexists(f"{path}/0")
        mount = mount_of(os.path.realpath(path), read_mounts())
    return mount.type if mount else "a mount that the kernel does not list"


def mount_of(path: str, mounts: Sequence[Mount]) -> Mount | None:
    """Return the mount that holds `path`, which has no links in it. A mount on a folder hides those below it."""
    above = [each for each in mounts if is_within(path, each.path)]
    ids = {each.id for each in above}
    holder, candidates = None, [each for each in above if each.parent not in ids or each.parent == each.id]
    while candidates:
        holder = min(reversed(candidates), key=lambda each: len(each.path))
        candidates = [each for each in above if each.parent == holder.id != each.id]
    return holder


def is_within(path: str, folder: str) -> bool:
    return f"{path}/".startswith(f"{folder.rstrip('/')}/")


def unescaped(text: str) -> str:
    """Decode a field of the mount table or of fstab."""
    return re.sub(r"\\([0-3][0-7]{2})", lambda match: chr(int(match[1], 8)), text).replace("\0", "")
