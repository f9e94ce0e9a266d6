"""One visit's changes to a host, which check mode only counts."""

from __future__ import annotations

import errno
import os
import socket
from dataclasses import dataclass, field
from pathlib import Path

from ...common.process import output_of, run
from . import files

SLURM_UNITS = ("slurmctld", "slurmd", "slurmdbd")
UNIT_DIR = Path("/etc/systemd/system")


@dataclass
class Change:
    check_mode: bool = False
    changed: bool = False
    notes: list[str] = field(default_factory=list)
    diff: list[dict[str, str]] = field(default_factory=list)

    def put(self, path: Path, text: str | None) -> bool:
        """Return whether the file differed. None stands for absent."""
        before = read(path)
        if before == text:
            return False
        self.changed = True
        shown = {"before": files.read_text(path) or "", "after": (text or "").encode(errors="replace").decode()}
        self.diff.append({"before_header": str(path), "after_header": str(path), **shown})
        if self.check_mode:
            return True
        if text is None:
            path.unlink()
        else:
            _write(path, text.encode(errors="surrogateescape"), files.mode_for(text))
        return True

    def do(self, *argv: str, timeout: float = 180) -> None:
        self.changed = True
        if not self.check_mode:
            output_of(argv, timeout)

    def enable(self, unit: str) -> None:
        if not run(["systemctl", "is-enabled", unit]).ok:
            # The link matters only at the next boot, and a reload is slow.
            self.do("systemctl", "enable", "--no-reload", unit)

    def remove_service(self, unit: str) -> None:
        if (UNIT_DIR / unit).exists():
            self.do("systemctl", "disable", unit)
            self.put(UNIT_DIR / unit, None)
            self.do("systemctl", "daemon-reload")


def read(path: Path) -> str | None:
    """Keeps bytes that are not UTF-8, since the site's files are written back."""
    try:
        return path.read_bytes().decode(errors="surrogateescape")
    except FileNotFoundError:
        return None


def active(*units: str) -> list[str]:
    states = run(["systemctl", "is-active", *units]).stdout.split()
    return [unit for unit, state in zip(units, states) if state in ("active", "reloading")]


def addresses_of(name: str) -> set[str]:
    try:
        return {str(entry[4][0]) for entry in socket.getaddrinfo(name, None)}
    except (OSError, UnicodeError):
        return set()


def _write(path: Path, data: bytes, mode: int) -> None:
    path = Path(os.path.realpath(path))
    try:
        files.write(path, data, mode)
    except OSError as error:
        if error.errno != errno.EBUSY:
            raise
        # Docker mounts /etc/hosts, so it can be rewritten but not replaced.
        path.write_bytes(data)
    if Path("/sys/fs/selinux/enforce").exists():
        run(["restorecon", str(path)])
