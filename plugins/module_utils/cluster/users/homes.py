"""Make each home once, although every host may try at the same moment and root may be squashed."""

from __future__ import annotations

import contextlib
import os
import subprocess
from collections.abc import Mapping
from pathlib import Path

from ...common.errors import GpuyardError
from ..host import files
from .plan import Account

# Filled under another name, so that a home is whole or absent. Of several hosts, one rename wins.
_MAKE = """
new=$(mktemp -d "$1.gpuyard-XXXXXX") || exit
trap 'rm -rf "$new"' EXIT
[ ! -d /etc/skel ] || cp -RP /etc/skel/. "$new"
chown -hR "$2" "$new" && [ ! -e "$1" ] && mv -T "$new" "$1" || exit
! command -v restorecon || restorecon -R "$1" || true
"""


def make(accounts: Mapping[str, Account], check_mode: bool) -> tuple[list[str], list[str], list[str]]:
    """Return the homes that were made, those that this host cannot make, and warnings."""
    made, missing, warnings = [], [], []
    for name, account in accounts.items():
        home = Path(account.home)
        if not os.path.lexists(home):
            if check_mode or _make(home, account):
                made.append(str(home))
            elif not _appeared(home):
                missing.append(str(home))
        elif os.path.exists(home) and (owner := home.stat().st_uid) != account.uid:
            warnings.append(f"{home} belongs to the uid {owner}, not to {name} ({account.uid}). It is left as it is.")
    return made, missing, warnings


def _make(home: Path, account: Account) -> bool:
    _require_mount(home)
    with contextlib.suppress(OSError):
        home.parent.mkdir(parents=True)
        home.parent.chmod(0o755)
    command = ["sh", "-c", _MAKE, "sh", str(home), f"{account.uid}:{account.gid}"]
    if subprocess.run(command, capture_output=True, check=False, cwd="/").returncode == 0:
        return True
    # Where root is squashed, the folder may still let the user in.
    done = subprocess.run(
        command, capture_output=True, check=False, cwd="/", user=account.uid, group=account.gid, extra_groups=[]
    )
    return done.returncode == 0


def _appeared(home: Path) -> bool:
    # Reading the folder gets past NFS's memory of a name that was absent.
    with contextlib.suppress(OSError):
        return home.name in os.listdir(home.parent)
    return False


def _require_mount(home: Path) -> None:
    """A home that is made below an empty mount point would be hidden later, with the user's files."""
    for row in map(str.split, (files.read_text(Path("/etc/fstab")) or "").splitlines()):
        wanted = len(row) > 3 and not row[0].startswith("#") and "noauto" not in row[3].split(",")
        if wanted and Path(row[1]) in home.parents and not os.path.ismount(row[1]):
            raise GpuyardError(f"{home} is not made, since /etc/fstab has {row[1]} but it is not mounted. Mount it.")
