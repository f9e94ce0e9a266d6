"""Make installed runtimes fit for a cluster, and see that an ordinary user can start them."""

from __future__ import annotations

import os
import shutil
import tempfile
from pathlib import Path

from ...common.errors import GpuyardError
from ...common.process import output_of, run
from ..host import files
from . import fitness, plugstack, pyxis
from .layout import DROP_IN, ENROOT_RUNTIME, RECORD, TESTED_COPY, Desired, below, folders, read_record, record_text

_ENROOT_CONF = "/etc/enroot/enroot.conf.d/50-gpuyard.conf"
_TMPFILES = "/etc/tmpfiles.d/gpuyard-containers.conf"
_PMI_HOOK = "enroot/hooks.d/50-slurm-pmi.sh"
_APPARMOR = "/etc/apparmor.d"
# The program of each runtime that makes the user namespace.
_NAMESPACE_MAKERS = {
    "enroot": "/usr/{,local/}bin/enroot-nsenter",
    "apptainer": "/{usr,usr/local,opt/apptainer}/libexec/apptainer/bin/starter{,-suid}",
}

OWN_FOLDER = "/usr/local/libexec/gpuyard-enroot-folder"
# enroot itself would use whatever has the name, and its cache holds the user's tokens for registries.
_OWN_FOLDER_SCRIPT = f"""#!/bin/sh
{files.MARK} Prints the caller's own folder below $1, which is open to all, and makes it if need be.
# That is user-UID, or user-UID.RANDOM where someone else has taken the name.
PATH=/usr/bin:/bin
uid=$(id -u)
name=$1/user-$uid
own() {{
    find "$name" "$name".* -maxdepth 0 -type d -uid "$uid" ! -perm /022 -print -quit 2> /dev/null | grep .
}}
own && exit
mkdir -m 700 "$name" 2> /dev/null
own && exit
mktemp -d "$name.XXXXXXXXXX" > /dev/null
# A path that enroot cannot make, since it would take an empty one for its default.
own || echo "/dev/null$name"
"""


def enroot_conf(scratch: str) -> str:
    # The defaults rest on XDG_RUNTIME_DIR, which jobs lack, and on the home folder, which is shared.
    return (
        f"{files.MARK} Settings in enroot.conf win over these.\n"
        f"ENROOT_RUNTIME_PATH $({OWN_FOLDER} {ENROOT_RUNTIME})\n"
        f"ENROOT_CACHE_PATH $({OWN_FOLDER} {scratch}/enroot/cache)\n"
        f"ENROOT_DATA_PATH $({OWN_FOLDER} {scratch}/enroot/data)\n"
        f"ENROOT_TEMP_PATH {scratch}/enroot/tmp\n"
        "ENROOT_TRANSFER_RETRIES 3\n"
    )


def configure(desired: Desired, baking: bool, dry: bool, root: Path = Path("/")) -> bool:
    """Return whether anything changed. What is turned off keeps its packages and settings, but for pyxis's line."""
    earlier = read_record(below(root, RECORD))
    texts: dict[str, str | None] = {}
    changed = False
    if "enroot" in desired.runtimes:
        if not below(root, f"/usr/share/{_PMI_HOOK}").exists():
            raise GpuyardError(
                f"enroot has no /usr/share/{_PMI_HOOK}, so it is not from a package. Remove it, "
                "or take enroot out of gpuyard_container_runtimes."
            )
        lines = [f"d {path} {mode:04o} root root -\n" for path, mode in folders(desired.scratch).items()]
        texts = {
            OWN_FOLDER: _OWN_FOLDER_SCRIPT,
            _ENROOT_CONF: enroot_conf(desired.scratch),
            _TMPFILES: "".join([f"{files.MARK}\n", *lines]),
        }
        changed |= _link(below(root, f"/etc/{_PMI_HOOK}"), f"/usr/share/{_PMI_HOOK}", dry)
        # An image's scratch disk is mounted later, and tmpfiles.d makes the folders then.
        changed |= not baking and pyxis.make_folders(desired.scratch, dry, root)
    changed |= _allow_namespaces(desired, baking, dry, root)
    if "pyxis" not in desired.runtimes:
        texts |= {DROP_IN: None, TESTED_COPY: None}
    texts |= _plugstack_edits(desired.plugstack, earlier.get("plugstack"), root)
    record = record_text(runtimes=desired.runtimes, scratch=desired.scratch, plugstack=desired.plugstack)
    texts[RECORD] = record if desired.runtimes or desired.plugstack else None
    changed |= _put(texts, dry, root)
    # In check mode the package may be yet to come.
    if "pyxis" in desired.runtimes and not (dry and not (pyxis.packaged(root) and shutil.which("srun"))):
        settled, problem = pyxis.settle(desired.scratch, dry, root)
        if problem:
            raise GpuyardError(problem)
        changed |= settled
    return changed


def watched(desired: Desired) -> list[str]:
    """The paths whose change brings the role back. Slurm's own programs are watched in any case."""
    programs = ("apptainer", "enroot", "fuse-overlayfs", "fusermount3", "mksquashfs", "skopeo", "squashfuse", "umoci")
    paths = [
        *(RECORD, _ENROOT_CONF, _TMPFILES, f"/etc/{_PMI_HOOK}", desired.plugstack, DROP_IN),
        *(pyxis.packaged(), TESTED_COPY, "/usr/local/libexec/gpuyard-pyxis"),
        "/etc/systemd/system/slurmd.service.d/gpuyard-pyxis.conf",
        *(OWN_FOLDER, "/usr/local/libexec/gpuyard-enroot-cache", "/etc/systemd/system/gpuyard-enroot-cache.service"),
        "/etc/systemd/system/timers.target.wants/gpuyard-enroot-cache.timer",
        *(f"{_APPARMOR}/gpuyard-{runtime}" for runtime in _NAMESPACE_MAKERS),
        *folders(desired.scratch),
        *map(shutil.which, programs),
    ]
    return [str(path) for path in paths if path]


def try_as_user(desired: Desired) -> None:
    """The settings that preflight reads are not all that can forbid a user namespace."""
    with tempfile.TemporaryDirectory(prefix="gpuyard-", dir="/var/tmp") as folder:
        # The smallest root that can run this host's `true`.
        os.chmod(folder, 0o755)
        for name in ("usr", "etc", "tmp", "proc", "sys", "dev"):
            Path(folder, name).mkdir()
            Path(folder, name).chmod(0o755)
        for name in ("bin", "lib", "lib64"):
            Path(folder, name).symlink_to(f"usr/{name}")
        trials = {
            "enroot": ["enroot-nsenter", "--user", "--mount", "true"],
            "apptainer": ["apptainer", "exec", "--no-home", "--pwd", "/", "--bind", "/usr", folder, "true"],
        }
        for runtime in sorted(trials.keys() & set(desired.runtimes)):
            outcome = run(["runuser", "-u", "nobody", "--", "env", "--chdir=/", *trials[runtime]])
            if not outcome.ok:
                raise GpuyardError(
                    f"{runtime} is installed, but cannot start a container as an ordinary user: {outcome.complaint}\n"
                    "See whether AppArmor, SELinux or seccomp denies user namespaces: `journalctl -k`."
                )


def _put(texts: dict[str, str | None], dry: bool, root: Path) -> bool:
    wanted = {str(below(root, path)): text for path, text in texts.items()}
    return bool(files.differing(wanted) if dry else files.put(wanted))


def _link(path: Path, target: str, dry: bool) -> bool:
    if os.path.lexists(path):
        return False
    if not dry:
        path.parent.mkdir(exist_ok=True)
        path.symlink_to(target)
    return True


def _plugstack_edits(now: str | None, earlier: str | None, root: Path) -> dict[str, str | None]:
    edits: dict[str, str | None] = {}
    for path in {now, earlier} - {None}:
        text = files.read_text(below(root, str(path))) or ""
        edited = plugstack.including(text) if path == now else plugstack.without(text)
        if edited != text:
            edits[str(path)] = edited or None
    return edits


def _allow_namespaces(desired: Desired, baking: bool, dry: bool, root: Path) -> bool:
    folder = below(root, _APPARMOR)
    if not (folder / "abi/4.0").exists():
        # An older AppArmor cannot parse the profile in enroot's package, and then fails as a service.
        unreadable = (folder / "abi").is_dir() and "abi/4.0" in (files.read_text(folder / "enroot") or "")
        return unreadable and "enroot" in desired.runtimes and _link(folder / "disable/enroot", "../enroot", dry)
    if baking or not fitness.apparmor_restricts(root):
        return False
    changed = False
    for runtime in sorted(_NAMESPACE_MAKERS.keys() & set(desired.runtimes)):
        if "userns" in (files.read_text(folder / runtime) or ""):
            continue
        rule = f"profile gpuyard-{runtime} {_NAMESPACE_MAKERS[runtime]} flags=(unconfined) {{\n  userns,\n}}\n"
        path = f"{_APPARMOR}/gpuyard-{runtime}"
        changed |= _put({path: f"{files.MARK}\nabi <abi/4.0>,\n\n{rule}"}, dry, root)
        if not dry:
            output_of(["apparmor_parser", "--replace", str(below(root, path))])
    return changed
