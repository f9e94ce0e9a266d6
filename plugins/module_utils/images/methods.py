"""The ways to make the file: enroot itself, or mksquashfs on what skopeo and umoci, or Apptainer, have unpacked."""

from __future__ import annotations

import json
import os
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ..common.errors import GpuyardError
from .archive import TAG, blob_path
from .janitor import remove
from .manifests import MALFORMED
from .reference import ENGINES, Reference
from .rootfs import finish
from .sources import Source
from .workspace import Workspace, written

METHODS = ("auto", "enroot", "skopeo", "apptainer")
COMPRESSIONS = {
    "zstd": "-comp zstd -Xcompression-level 1",
    "lz4": "-comp lz4",
    "gzip": "-comp gzip",
    "lzo": "-comp lzo",
    "xz": "-comp xz",
    "none": "-noI -noD -noF -noX",
}
DEFAULT_COMPRESSION = "zstd"
# A registry's names, and the kernel's that enroot takes.
ARCHITECTURES = {"amd64": "x86_64", "arm64": "aarch64", "ppc64le": "ppc64le"}

_PACKAGES = {"skopeo": "skopeo", "umoci": "umoci", "mksquashfs": "squashfs-tools"}


def usable_methods(reference: Reference, wanted: str) -> list[str]:
    """Return the methods that this machine has for this image, in the order in which to try them."""
    obstacles = {"enroot": _against_enroot(reference), "skopeo": _against_skopeo(), "apptainer": _against_apptainer()}
    obstacles = {method: obstacle for method, obstacle in obstacles.items() if wanted in ("auto", method)}
    if all(obstacles.values()):
        raise GpuyardError(f"{reference} cannot be imported on {os.uname().nodename}. {' '.join(obstacles.values())}")
    return [method for method, obstacle in obstacles.items() if not obstacle]


def with_enroot(source: Source, work: Workspace, compression: str) -> None:
    uri, env = source.for_enroot(work)
    own = work.scratch / "enroot"
    own.mkdir()
    # With its own folders it leaves no token or layer behind, and fills no disk that was not checked.
    env.update({f"ENROOT_{kind}_PATH": str(own / kind.lower()) for kind in ("CACHE", "DATA", "RUNTIME")})
    env.update(ENROOT_TEMP_PATH=str(own), PARALLEL_HOME=str(own), ENROOT_SQUASH_OPTIONS=_squashing(compression))
    architecture = source.contents.architecture
    command = ["enroot", "import", "--arch", ARCHITECTURES.get(architecture, architecture), "--output", str(work.image)]
    try:
        work.run("Importing with enroot", [*command, uri], lambda: written(own / "cache", work.image), env)
    except GpuyardError:
        remove([own, work.image])
        raise


def with_skopeo(source: Source, work: Workspace, compression: str, name: str, warn: Callable[[str], None]) -> None:
    layout, root = work.scratch / "layout", work.scratch / "root"
    source.copy(work, layout)
    # Rootless also for root: every file is to be root's anyway, and no device node gets made.
    command = ["umoci", "--log=info", "raw", "unpack", "--rootless", f"--image={layout}:{TAG}", str(root)]
    index = json.loads((layout / "index.json").read_bytes())
    manifest = json.loads(_read_blob(layout, index["manifests"][0]))
    layers = len(manifest["layers"])
    work.run("Unpacking", command, lambda: f"layer {work.log.read_bytes().count(b'unpack layer:')} of {layers}")
    _finish(root, _read_blob(layout, manifest["config"]), name, warn)
    shutil.rmtree(layout)
    _squash("mksquashfs", root, work, compression)


def with_apptainer(source: Source, work: Workspace, compression: str, name: str, warn: Callable[[str], None]) -> None:
    layout, root = work.scratch / "layout", work.scratch / "root"
    arguments, config, login = source.for_apptainer(work, layout)
    own = {"CACHEDIR": str(work.scratch / "cache"), "TMPDIR": str(work.scratch)}
    own |= {"DOCKER_USERNAME": login.user, "DOCKER_PASSWORD": login.password} if login else {}
    # Apptainer takes both names in silence, as long as their values agree.
    env = {f"{prefix}_{key}": value for prefix in ("APPTAINER", "SINGULARITY") for key, value in own.items()}
    *options, uri = arguments
    command = [_apptainer(), "build", "--sandbox", *options, str(root), uri]
    work.run("Unpacking with Apptainer", command, lambda: written(work.scratch / "cache"), env)
    # Its start-up scripts, and its links to them, would make the image differ from that of the other methods.
    links = [path for path in root.iterdir() if path.is_symlink() and os.readlink(path).startswith(".singularity.d/")]
    for link in links:
        link.unlink()
    remove([root / ".singularity.d", layout, work.scratch / "cache"])
    _finish(root, config, name, warn)
    _squash(_apptainers_mksquashfs(), root, work, compression)


def _finish(root: Path, config: bytes, name: str, warn: Callable[[str], None]) -> None:
    try:
        finish(root, json.loads(config).get("config") or {}, name, warn)
    except MALFORMED:
        raise GpuyardError(f"{name}: the image's configuration is damaged. Build or save it again.") from None


def _squash(program: str, root: Path, work: Workspace, compression: str) -> None:
    # umoci notes each file's owner in an attribute, and enroot keeps none.
    options = ["-all-root", "-no-xattrs", "-noappend", "-no-progress", *_squashing(compression).split()]
    command = [program, str(root), str(work.image), *options]
    work.run(f"Compressing ({compression})", command, lambda: written(work.image))
    # Before the image is synced, which may send these files to the disk too, and make them slow to delete.
    remove([root])


def _squashing(compression: str) -> str:
    # Otherwise a file that cannot be read becomes an empty one.
    return f"{COMPRESSIONS[compression]} -exit-on-error"


def _read_blob(layout: Path, descriptor: Any) -> bytes:
    return (layout / blob_path(descriptor["digest"])).read_bytes()


def _against_enroot(reference: Reference) -> str:
    if not shutil.which("enroot"):
        return "enroot is not installed."
    if reference.scheme in ENGINES:
        return ""
    if reference.scheme != "docker":
        return "enroot reads no archives."
    if os.geteuid() != 0 and not all(map(_has_capabilities, ("enroot-aufs2ovlfs", "enroot-mksquashovlfs"))):
        return "Without the package enroot+caps, only root can import with enroot."
    return ""


def _has_capabilities(program: str) -> bool:
    try:
        return bool(os.getxattr(shutil.which(program) or "", "security.capability"))
    except OSError:
        return False


def _against_skopeo() -> str:
    missing = [package for program, package in _PACKAGES.items() if not shutil.which(program)]
    return f"To import without enroot, install: {' '.join(missing)}." if missing else ""


def _against_apptainer() -> str:
    if not _apptainer():
        return "Apptainer would do too, but is not on PATH. A job can load it with --module."
    return "" if _apptainers_mksquashfs() else "Apptainer has no mksquashfs. Install squashfs-tools."


def _apptainer() -> str:
    return shutil.which("apptainer") or shutil.which("singularity") or ""


def _apptainers_mksquashfs() -> str:
    """Find the mksquashfs that Apptainer brings or depends on, which need not be on a user's PATH."""
    beside = Path(os.path.realpath(_apptainer())).parent
    folders = [beside.parent / "libexec/apptainer/bin", beside, os.environ.get("PATH", ""), "/usr/sbin", "/sbin"]
    return shutil.which("mksquashfs", path=":".join(map(str, folders))) or ""
