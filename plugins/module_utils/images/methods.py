"""The two ways to make the file: enroot itself, or skopeo, umoci and mksquashfs."""

from __future__ import annotations

import json
import os
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ..errors import GpuyardError
from .archive import TAG
from .janitor import remove
from .manifests import MALFORMED
from .reference import ENGINES, Reference
from .rootfs import finish
from .sources import Source
from .workspace import Workspace, written

METHODS = ("auto", "enroot", "skopeo")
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
    """Those that this machine has for this image, in the order in which to try them."""
    obstacles = {"enroot": _against_enroot(reference), "skopeo": _against_skopeo()}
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
    architecture = source.contents().architecture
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
    layers = len(_manifest(layout)["layers"])
    work.run("Unpacking", command, lambda: f"layer {work.log.read_bytes().count(b'unpack layer:')} of {layers}")
    try:
        finish(root, _blob(layout, _manifest(layout)["config"]).get("config") or {}, name, warn)
    except MALFORMED:
        raise GpuyardError(f"{name}: the image's configuration is damaged. Build or save it again.") from None
    shutil.rmtree(layout)
    # umoci notes each file's owner in an attribute, and enroot keeps none.
    options = ["-all-root", "-no-xattrs", "-noappend", "-no-progress", *_squashing(compression).split()]
    work.run(
        f"Compressing ({compression})",
        ["mksquashfs", str(root), str(work.image), *options],
        lambda: written(work.image),
    )
    # Before the image is synced, which may send these files to the disk too, and make them slow to delete.
    remove([root])


def _squashing(compression: str) -> str:
    # Otherwise a file that cannot be read becomes an empty one.
    return f"{COMPRESSIONS[compression]} -exit-on-error"


def _manifest(layout: Path) -> Any:
    return _blob(layout, json.loads((layout / "index.json").read_bytes())["manifests"][0])


def _blob(layout: Path, descriptor: Any) -> Any:
    return json.loads((layout / "blobs" / descriptor["digest"].replace(":", "/")).read_bytes())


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
    return f"To import without enroot, install: {' '.join(missing)}" if missing else ""
