"""The NFS home. Nothing here touches a mounted network folder, so a server that hangs cannot hang a run."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from ..common.errors import GpuyardError
from ..common.process import run
from .host import survey
from .host.change import UNIT_DIR, Change, active, addresses_of, read
from .host.files import MARK

_EXPORTS = Path("/etc/exports.d/gpuyard.exports")
_SERVICE = "gpuyard-home.service"
_SLURMD_DROP_IN = UNIT_DIR / "slurmd.service.d/gpuyard-home.conf"
_LOCAL_TYPES = ("btrfs", "ext2", "ext3", "ext4", "f2fs", "overlay", "rootfs", "tmpfs", "xfs", "zfs")
_ELSEWHERE = "set gpuyard_shared_home_path to a new folder, such as /shared/home"


class Mount(NamedTuple):
    path: str
    type: str
    source: str


def kept_by_others(path: str, source: str, serves: bool) -> str:
    """Return who provides the folder, if that is not to be gpuyard. Raises if mounting there would do harm."""
    if survey.in_container():
        return "the container's host"
    if serves and source == path:
        mount = mount_at(path, read(Path("/proc/self/mountinfo")) or "")
        return "" if mount.type in _LOCAL_TYPES else f"the site's {mount.type} mount"
    unit = read(UNIT_DIR / unit_name(path))
    mounts, fstab = (read(Path(name)) or "" for name in ("/proc/self/mountinfo", "/etc/fstab"))
    return judge(path, source, mounts, fstab, unit)


def judge(path: str, source: str, mountinfo: str, fstab: str, unit: str | None) -> str:
    mount, ours = mount_at(path, mountinfo), MARK in (unit or "")
    if mount.path == path and ours:
        if not _is_same_source((unit or "").partition("\nWhat=")[2].partition("\n")[0], source):
            raise GpuyardError(
                f"{path} is still mounted from {mount.source}, and jobs may use it. To change it to {source}, "
                f"copy the data, drain this host, run `umount {path}` on it, and run again."
            )
        return ""
    if mount.type not in _LOCAL_TYPES:
        return f"the site's {mount.type} mount"
    listed = [words[2] for words in map(str.split, fstab.splitlines()) if _is_entry(words, path)]
    if mount.path == path or any(kind in _LOCAL_TYPES for kind in listed):
        raise GpuyardError(
            f"{path} is a disk of this host's own. Unmount it and take it out of /etc/fstab, or {_ELSEWHERE}."
        )
    if listed or (unit is not None and not ours):
        return "the site's /etc/fstab" if listed else f"the site's {unit_name(path)}"
    if below := [each.path for each in _mounts(mountinfo) if each.path.startswith(f"{path}/")]:
        raise GpuyardError(f"Mounting {path} would hide the mount {below[0]}. Unmount that, or {_ELSEWHERE}.")
    if os.path.realpath(path) != path:
        raise GpuyardError(f"{path} is a link to {os.path.realpath(path)}. Set gpuyard_shared_home_path to that.")
    if held := sorted(os.listdir(path)) if os.path.isdir(path) else []:
        raise GpuyardError(
            f"{path} holds {', '.join(held[:5])}{' and more' * (len(held) > 5)}. Mounting {source} would hide that, "
            f"with any SSH keys in it, so nothing was mounted. Either {_ELSEWHERE}, or empty it: move the admin's "
            "home out (`usermod --move-home --home /var/local/NAME NAME`), and other data to the server."
        )
    return ""


def serve(change: Change, export: str, clients: Sequence[str]) -> None:
    if not os.path.isdir(export):
        change.do("install", "-d", "-m", "0755", export)
    for path in (Path("/etc/exports"), *_EXPORTS.parent.glob("*.exports")):
        if path != _EXPORTS and re.search(rf'^\s*"?{re.escape(export)}/?"?\s', read(path) or "", re.M):
            change.notes.append(f"{path} exports {export} already. That stays, so see that it names every host.")
            return
    differs = change.put(_EXPORTS, exports_text(export, clients))
    change.enable("nfs-server")
    if not active("nfs-server"):
        change.do("systemctl", "start", "nfs-server")
    elif differs and not change.check_mode:
        outcome = run(["exportfs", "-r"], timeout=300)
        # A dead node may be gone from DNS, and the others are exported all the same.
        if not outcome.ok and "Failed to resolve" not in outcome.stderr:
            change.put(_EXPORTS, exports_text(export, clients) + "# Not in use yet.\n")
            raise GpuyardError(f"{export} could not be exported: {outcome.complaint}")
        change.notes += [] if outcome.ok else [outcome.complaint]


def mount(change: Change, path: str, source: str) -> None:
    unit = unit_name(path)
    if change.put(UNIT_DIR / unit, mount_text(path, source)):
        change.do("systemctl", "daemon-reload")
    if run(["getsebool", "use_nfs_home_dirs"]).stdout.strip().endswith("off"):
        change.do("setsebool", "-P", "use_nfs_home_dirs", "on")
    if not active(unit):
        try:
            change.do("systemctl", "start", unit)
        except GpuyardError as error:
            said = run(["journalctl", "--unit", unit, "--output=cat", "--lines=6"]).stdout.strip() or error
            raise GpuyardError(
                f"{source} could not be mounted on {path}. See that its server is up, is part of this run or of "
                f"an earlier one, exports it to this host, and lets TCP port 2049 through.\n{said}"
            ) from error
    # Only now, so that slurmd never waits for a mount that has not worked once.
    differs = change.put(UNIT_DIR / _SERVICE, _service_text(unit))
    if change.put(_SLURMD_DROP_IN, f"{MARK}\n[Unit]\nWants={_SERVICE}\nAfter={_SERVICE}\n") or differs:
        change.do("systemctl", "daemon-reload")
    change.enable(_SERVICE)


def undo(change: Change) -> None:
    """Jobs may be using the folder, so the mount stays until the next boot, and the export stays."""
    change.put(_SLURMD_DROP_IN, None)
    change.remove_service(_SERVICE)
    if _EXPORTS.exists():
        change.notes.append(f"once no host mounts the home, remove {_EXPORTS} and run `exportfs -r`.")


def exports_text(export: str, clients: Sequence[str]) -> str:
    # A line with no client would export to the world.
    return "".join([f"{MARK}\n", *(f"{export} {each}(rw,sync,root_squash,no_subtree_check)\n" for each in clients)])


def mount_text(path: str, source: str) -> str:
    kind, options = ("none", "bind") if source.startswith("/") else ("nfs", "hard,nosuid,nodev,retry=0")
    return f"""{MARK}
[Unit]
Description=The cluster's shared home

[Mount]
What={source}
Where={path}
Type={kind}
Options={options},nofail
TimeoutSec=90
# Exists while this is mounted, which site.yml can see without asking the server.
RuntimeDirectory=gpuyard-home
"""


def _service_text(unit: str) -> str:
    # After a power cut the server may be the last to boot, and systemd tries a mount only once.
    quoted = unit.replace("\\", "\\\\")
    return f"""{MARK}
[Unit]
Description=Mount the shared home, however long its server takes

[Service]
Type=oneshot
ExecStart=/bin/sh -c 'until systemctl start "$$0"; do sleep 10; done' {quoted}

[Install]
WantedBy=multi-user.target
"""


def unit_name(path: str) -> str:
    return path.strip("/").replace("-", "\\x2d").replace("/", "-") + ".mount"


def mount_at(path: str, mountinfo: str) -> Mount:
    """Return the mount that `path` lies on: the deepest, and of those the last."""
    above = {path, *map(str, PurePosixPath(path).parents)}
    found = [each for each in reversed(_mounts(mountinfo)) if each.path in above]
    return max(found, key=lambda each: len(each.path), default=Mount("/", "rootfs", ""))


def _mounts(mountinfo: str) -> list[Mount]:
    found = re.findall(r"^\S+ \S+ \S+ \S+ (\S+) .*? - (\S+) (\S*)", mountinfo, re.M)
    # The root of a diskless host is a network file system, but it is not the shared home.
    return [Mount(path, "rootfs" if path == "/" else kind, source) for path, kind, source in found]


def _is_same_source(one: str, other: str) -> bool:
    """The server may be given by its name in one, and by its address in the other."""
    (first, _, export), (second, _, other_export) = one.rpartition(":"), other.rpartition(":")
    return export == other_export and (
        first == second or bool(addresses_of(first.strip("[]")) & addresses_of(second.strip("[]")))
    )


def _is_entry(words: Sequence[str], path: str) -> bool:
    return len(words) > 2 and not words[0].startswith("#") and words[1].rstrip("/") == path
