"""Make an unpacked tree into what enroot and pyxis expect. No symbolic link in it is ever followed."""

from __future__ import annotations

import os
import posixpath
import re
import shlex
import shutil
import stat
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from ..common.errors import GpuyardError

_RC_LOCAL = (
    "# /etc/rc reads this file before it starts the image's command. pyxis replaces it to skip the entrypoint.\n"
)


def finish(root: Path, config: Mapping[str, Any], source: str, warn: Callable[[str], None]) -> None:
    """Prepare `root` for enroot. `config` is the section of the image's configuration with Env and Entrypoint."""
    files = start_files(config, source, warn)
    _open_up(root)
    if _is_folder(root / "dev"):
        for path in (root / "dev").iterdir():
            _delete(path)
    # As with enroot, whose files are a layer on top: a link called /etc is hidden, not entered.
    if not _is_folder(root / "etc"):
        _delete(root / "etc")
        (root / "etc").mkdir()
    (root / "etc").chmod(0o755)
    for name, text in files.items():
        _delete(root / "etc" / name)
        (root / "etc" / name).write_bytes(text.encode(errors="replace"))
        (root / "etc" / name).chmod(0o644)
    _make_folders(root, config.get("WorkingDir") or "/")


def start_files(config: Mapping[str, Any], source: str, warn: Callable[[str], None]) -> dict[str, str]:
    """Return the four files in /etc from which a container starts."""
    variables = []
    for variable in config.get("Env") or []:
        if "\n" in variable:
            warn(f"The image's variable {variable.partition('=')[0]!r} is left out: its value has several lines.")
        else:
            variables.append(variable + "\n")
    volumes = [re.sub(r"[ \t\n\\]", _octal, path) for path in sorted(config.get("Volumes") or {})]
    mounts = [f"${{ENROOT_ROOTFS}}{path} {path} none x-create=dir,bind,rw,nosuid,nodev\n" for path in volumes]
    return {
        "environment": "".join(variables),
        "fstab": "".join(mounts),
        "rc": _rc(config, source),
        "rc.local": _RC_LOCAL,
    }


def _rc(config: Mapping[str, Any], source: str) -> str:
    workdir = posixpath.join("/", config.get("WorkingDir") or "")
    if "\n" in workdir:
        raise GpuyardError(f"{source}: its working directory {workdir!r} holds a line break. Rebuild it without one.")
    folder = '"' + re.sub(r'([\\"$`])', r"\\\1", workdir) + '"'
    # [""] is how a Dockerfile takes back its base image's entrypoint.
    entrypoint = [] if config.get("Entrypoint") == [""] else list(config.get("Entrypoint") or [])
    default = list(config.get("Cmd") or ([] if entrypoint else ["/bin/sh"]))
    notes = [f"enroot-provenance: {source}", *(f"{key} {text}" for key, text in (config.get("Labels") or {}).items())]
    lines = [
        *("# " + re.sub("[\0\r\n]", " ", note) for note in notes),
        "",
        f"mkdir -p {folder} 2> /dev/null",
        # Jobs find the image's working directory by this line.
        f"cd {folder} || exit 1",
        "unset OLDPWD",
        "[ ! -s /etc/rc.local ] || . /etc/rc.local",
        f'[ "$#" -gt 0 ] || {shlex.join(["set", "--", *default])}',
        f'{shlex.join(["exec", *entrypoint])} "$@"',
    ]
    return "\n".join(lines) + "\n"


def _open_up(root: Path) -> None:
    """Let the owner read every file, since whoever runs the image owns its files but is not root."""
    root.chmod(0o755)
    folders = [str(root)]
    while folders:
        with os.scandir(folders.pop()) as listing:
            entries = list(listing)
        for entry in entries:
            mode = entry.stat(follow_symlinks=False).st_mode
            if stat.S_ISDIR(mode):
                wanted = 0o700
                folders.append(entry.path)
            elif stat.S_ISLNK(mode):
                continue
            else:
                wanted = 0o500 if mode & 0o111 else 0o400
            if mode & wanted != wanted:
                os.chmod(entry.path, stat.S_IMODE(mode) | wanted)


def _make_folders(root: Path, path: str) -> None:
    """Make a folder in the image. Stop at a link, which /etc/rc resolves later inside the container."""
    folder = root
    for part in filter(None, posixpath.normpath(posixpath.join("/", path)).split("/")):
        folder = folder / part
        if not os.path.lexists(folder):
            folder.mkdir()
            folder.chmod(0o755)
        elif not _is_folder(folder):
            return


def _is_folder(path: Path) -> bool:
    return not path.is_symlink() and path.is_dir()


def _delete(path: Path) -> None:
    if _is_folder(path):
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def _octal(found: re.Match[str]) -> str:
    return f"\\{ord(found[0]):03o}"
