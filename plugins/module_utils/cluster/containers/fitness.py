"""What would keep containers from running on a host, found before anything changes. It only reads files."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from pathlib import Path

from ..host.files import read_text
from . import plugstack
from .layout import PLUGSTACK, Desired, below

_NETWORK_FILE_SYSTEMS = re.compile(
    r"nfs4?|cifs|smb3|lustre|gpfs|beegfs|ceph|wekafs|panfs|pvfs2|afs|9p|virtiofs|ocfs2|gfs2"
    r"|fuse\.(ceph-fuse|glusterfs|sshfs|gcsfuse|s3fs|mountpoint-s3|blobfuse2?|daos|juicefs|quobyte)"
)
_NAMESPACE_MINIMUMS = {
    "user.max_user_namespaces": 2,
    "user.max_mnt_namespaces": 2,
    "kernel.unprivileged_userns_clone": 1,
}


def faults(desired: Desired, root: Path = Path("/")) -> list[str]:
    if not desired.runtimes:
        return []
    found = [*_namespaces(desired, root), *(_paths(desired, root) if "enroot" in desired.runtimes else ())]
    other = plugstack.other_pyxis(desired.plugstack or PLUGSTACK, root) if "pyxis" in desired.runtimes else None
    if other:
        found.append(f"{other} loads pyxis too. Remove that line, or take pyxis out of gpuyard_container_runtimes.")
    return found


def apparmor_restricts(root: Path = Path("/")) -> bool:
    return _sysctl("kernel.apparmor_restrict_unprivileged_userns", root) == 1


def needs_namespaces(desired: Desired) -> bool:
    """Apptainer's setuid build is for sites that forbid them."""
    is_setuid = any("suid" in each for each in desired.packages.get("apptainer", ()))
    return desired.runtimes != ["apptainer"] or not is_setuid


def mount_of(path: str, mounts: str) -> tuple[str, list[str]]:
    """Return the type and options of the file system that holds `path`. `mounts` is the text of /proc/mounts."""
    best: tuple[int, str, list[str]] = (-1, "", [])
    for fields in (line.split(" ") for line in mounts.split("\n")):
        if len(fields) < 4:
            continue
        point = re.sub(r"\\([0-7]{3})", lambda match: chr(int(match[1], 8)), fields[1]).rstrip("/")
        # Of two mounts on one point, the later hides the earlier.
        if f"{path}/".startswith(f"{point}/") and len(point) >= best[0]:
            best = (len(point), fields[2], fields[3].split(","))
    return best[1], best[2]


def _sysctl(name: str, root: Path) -> int | None:
    text = (read_text(root / "proc/sys" / name.replace(".", "/")) or "").strip()
    return int(text) if text.isdecimal() else None


def _namespaces(desired: Desired, root: Path) -> Iterator[str]:
    if not needs_namespaces(desired):
        return
    if not (root / "proc/self/ns/user").exists():
        yield "the kernel has no user namespaces, which containers need. Boot one with CONFIG_USER_NS."
    for name, least in _NAMESPACE_MINIMUMS.items():
        value = _sysctl(name, root)
        if value is not None and value < least:
            yield (
                f"{name} is {value}, so users cannot start containers. If your policy allows it, set it to "
                f"{1 if least == 1 else 15000} in /etc/sysctl.d, and run `sysctl --system`."
            )
    parsers = (root / folder / "apparmor_parser" for folder in ("sbin", "usr/sbin"))
    if apparmor_restricts(root) and not any(map(Path.exists, parsers)):
        yield "AppArmor keeps user namespaces from programs that have no profile. Install apparmor, to load one."


def _paths(desired: Desired, root: Path) -> Iterator[str]:
    # enroot.conf wins over gpuyard's file in enroot.conf.d.
    conf = read_text(root / "etc/enroot/enroot.conf") or ""
    own = re.findall(r"^[ \t]*(ENROOT_(?:CACHE|DATA|TEMP|RUNTIME)_PATH)[ \t=]+[\"']?(/[^\s$\"']*)", conf, re.MULTILINE)
    paths = {"gpuyard_container_scratch": desired.scratch, **{f"{key} in enroot.conf": path for key, path in own}}
    mounts = read_text(root / "proc/self/mounts") or ""
    for where, path in paths.items():
        real = os.path.relpath(os.path.realpath(below(root, path)), os.path.realpath(root))
        kind, options = mount_of(f"/{real}", mounts)
        if _NETWORK_FILE_SYSTEMS.fullmatch(kind) or kind == "overlay":
            yield f"{where}: {path} is on {kind}, where enroot cannot unpack images. Name a folder on a local disk."
        elif "ro" in options or ("noexec" in options and "RUNTIME" not in where):
            barred = "ro" if "ro" in options else "noexec"
            yield f"{where}: {path} is mounted {barred}, so containers cannot run from it. Name another folder."
