"""Declared SSH keys lie outside the homes, where root squash cannot keep them from being replaced."""

from __future__ import annotations

import shutil
from collections.abc import Mapping, Sequence

from ...common.errors import GpuyardError
from ...common.process import output_of
from ..host import files, services
from .layout import KEYS, SSHD_CONFIG, SSHD_DROP_IN

_OURS = f"{KEYS}/%u"


def read() -> dict[str, list[str]]:
    """Return the keys that sshd finds in our folder, which may have been edited by hand."""
    texts = {path.name: files.read_text(path) or "" for path in KEYS.glob("[!.]*")}
    return {name: [line for line in text.splitlines() if line.strip()[:1] not in "#"] for name, text in texts.items()}


def diff(old: Mapping[str, Sequence[str]], new: Mapping[str, Sequence[str]]) -> list[dict[str, str]]:
    """Return what Ansible shows under --diff."""
    texts = {
        name: ["".join(f"{line}\n" for line in each.get(name, ())) for each in (old, new)] for name in {*old, *new}
    }
    return [
        {"before_header": str(KEYS / name), "after_header": str(KEYS / name), "before": before, "after": after}
        for name, (before, after) in sorted(texts.items())
        if before != after
    ]


def put(keys: Mapping[str, Sequence[str]], check_mode: bool) -> list[str]:
    """Return the files that change."""
    texts = {name: "\n".join([files.MARK, *lines, ""]) for name, lines in keys.items() if lines}
    wanted = {**dict.fromkeys(path.name for path in KEYS.glob("*")), **texts}
    changed = [str(KEYS / name) for name in (files.differing if check_mode else files.put)(wanted, KEYS)]
    if not shutil.which("sshd"):
        return changed
    users = sorted(texts)
    text = drop_in(users, sshd_setting("authorizedkeysfile")) if users else None
    if files.differing({str(SSHD_DROP_IN): text}):
        changed.append(str(SSHD_DROP_IN))
        if not check_mode:
            _configure(text, users)
    return changed


def drop_in(users: Sequence[str], sites: Sequence[str]) -> str:
    """Return sshd's settings that add our key files to the site's, for these users only."""
    paths = [*(path for path in sites if path not in ("none", _OURS)), _OURS]
    return f"{files.MARK}\nMatch User {','.join(users)}\n    AuthorizedKeysFile {' '.join(paths)}\n"


def sshd_setting(key: str, user: str | None = None, address: str = "127.0.0.1") -> list[str]:
    return next(iter(sshd_settings(key, user, address)), [])


def sshd_settings(key: str, user: str | None = None, address: str = "127.0.0.1") -> list[list[str]]:
    """Return each line's values, for a key that sshd may have several times."""
    login = ["-C", f"user={user},host=localhost,addr={address},laddr={address},lport=22"] if user else []
    rows = (line.split() for line in output_of(["sshd", "-T", *login]).splitlines())
    return [row[1:] for row in rows if row and row[0].lower() == key]


def reload_sshd() -> None:
    """Open sessions outlive it."""
    # Debian's name for the unit, then EL's.
    for unit in ("ssh", "sshd"):
        if services.systemctl("is-active", unit).ok:
            output_of(["systemctl", "reload", unit])
            break


def _configure(text: str | None, users: Sequence[str]) -> None:
    before = files.read_text(SSHD_DROP_IN)
    files.put({str(SSHD_DROP_IN): text})
    try:
        unheard = [user for user in users if _OURS not in sshd_setting("authorizedkeysfile", user)]
        if unheard:
            raise GpuyardError(
                f"sshd would not read the keys of {', '.join(unheard)}. Begin {SSHD_CONFIG} with "
                f'"Include {SSHD_DROP_IN.parent}/*.conf", or add {_OURS} to the AuthorizedKeysFile that matches them.'
            )
        reload_sshd()
    except GpuyardError:
        files.put({str(SSHD_DROP_IN): before})
        raise
