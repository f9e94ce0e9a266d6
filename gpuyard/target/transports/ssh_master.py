"""One SSH login that all commands share: a master of OpenSSH's ControlMaster, which outlives us for a while."""

import contextlib
import fcntl
import functools
import hashlib
import os
import random
import re
import socket
import stat
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from ansible_collections.gpuyard.cluster.plugins.module_utils.common.errors import GpuyardError

PERSIST_VARIABLE = "GPUYARD_SSH_PERSIST"
_PERSIST_S = 600
# A person may have to find their phone.
_LOGIN_S = 300
_GREETING_S = 10
# About half a minute in all.
_BUSY_PAUSES_S = (0.25, 0.5, 1, 2, 4, 8, 8, 8)
# sshd hangs up before its greeting when it is over MaxStartups. So does a jump host that could not get any further.
_NO_GREETING = re.compile(r"_exchange_identification: (read|write|Connection closed)|MaxStartups")
_NO_WAY = re.compile(r"Permission denied|(open|forwarding|verification) failed|not resolve|connect to host|not found")
_VERBOSE = re.compile(r"debug\d|OpenSSH_|Authenticated (to|using)|Transferred:|Bytes per second")
# A socket's path may have 104 bytes on macOS, and ssh adds 17 to it at first.
_RUNTIME_FOLDER = re.compile(r"/[\w./-]{1,54}", re.ASCII)


def is_busy(said: str) -> bool:
    """Whether ssh was turned away before its login, so that nothing has run and no one was asked for a password."""
    return bool(_NO_GREETING.search(said)) and not _NO_WAY.search(plain(said))


def busy_pauses() -> Iterator[float]:
    """Yield the pauses between tries, at random, so that many commands do not come back together."""
    return (pause * random.uniform(0.5, 1.5) for pause in _BUSY_PAUSES_S)


@dataclass(frozen=True)
class Master:
    # ssh with its options, for a login.
    program: tuple[str, ...]
    host: str
    socket: str
    # How long it stays without a command. None where the user's config names the socket, and says that too.
    persist_s: int | None
    lock: Path

    @property
    def socket_option(self) -> tuple[str, str]:
        return "-S", self.socket.replace("%", "%%")

    def start(self) -> str | None:
        """Log in, unless another command has. Return why that failed."""
        with open(self.lock, "a") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if self.answers:
                return None
            if self.persist_s:
                Path(self.socket).unlink(missing_ok=True)
            pauses = busy_pauses()
            while (said := self._log_in()) is not None and is_busy(said) and (pause := next(pauses, None)):
                time.sleep(pause)
        return None if said is None else plain(said) or "ssh could not log in"

    @property
    def answers(self) -> bool:
        return _greets(self.socket)

    def _log_in(self) -> str | None:
        """Return all that ssh said, if it failed."""
        import tempfile

        ours = ["-MNf", *self.socket_option, f"-oControlPersist={self.persist_s}", "-oClearAllForwardings=yes"]
        command = [*ours, self.host] if self.persist_s else [self.host, "true"]
        # Without -v, ssh hides a jump host's errors from a master, and the quieter LogLevels hide a busy sshd.
        argv = [*self.program, "-v", "-T", *command]
        # Not a pipe, which the master would hold open. ssh asks for passwords on the terminal itself.
        with tempfile.TemporaryFile("a+b") as log:
            child = subprocess.Popen(argv, stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL, stderr=log)
            try:
                return _awaited(child, log.fileno())
            finally:
                child.kill()
                child.wait()


def _awaited(child: "subprocess.Popen[bytes]", log: int) -> str | None:
    deadline, shown = time.monotonic() + _LOGIN_S, 0
    while time.monotonic() < deadline:
        with contextlib.suppress(subprocess.TimeoutExpired):
            # Any status but ssh's own is that of a login shell, so the login has worked.
            failed = not 0 <= child.wait(0.25) < 255
            return os.pread(log, 1 << 20, 0).decode(errors="replace") if failed else None
        # A second factor may come with instructions, such as an address to open.
        lines = b"".join(os.pread(log, 1 << 20, shown).rpartition(b"\n")[:2])
        shown += len(lines)
        if os.isatty(2) and (text := plain(lines.decode(errors="replace"))):
            print(text, file=sys.stderr)
    return f"no login within {_LOGIN_S} s"


def plain(said: str) -> str:
    """Drop the lines that ssh prints only when it is verbose."""
    return "\n".join(line for line in said.splitlines() if line and not _VERBOSE.match(line))


def master_for(program: Sequence[str], host: str) -> Master | None:
    """None where sharing is turned off, or the program is not OpenSSH."""
    persist = os.environ.get(PERSIST_VARIABLE, "").strip() or str(_PERSIST_S)
    if not re.fullmatch("[0-9]{1,7}", persist):
        raise GpuyardError(f"{PERSIST_VARIABLE} is {persist!r}. Give seconds, or 0 for a login for each command.")
    if not int(persist) or "\ncontrolmaster " not in (config := _config(tuple(program), host)):
        return None
    settings = [line.partition(" ")[::2] for line in config.splitlines()]
    # Whoever has a new key, as for a machine that was rebuilt, logs in anew.
    keys = [_modified(os.path.expanduser(value)) for name, value in settings if name == "identityfile"]
    path = _private_folder() / hashlib.sha256(repr((program, config, keys)).encode()).hexdigest()[:16]
    own, lock = dict(settings), path.with_suffix(".lock")
    persists = own["controlmaster"] != "false" and own.get("controlpersist", "no") != "no"
    if (theirs := own.get("controlpath")) and (persists or _greets(theirs)):
        return Master(tuple(program), host, theirs, None, lock)
    return Master(tuple(program), host, str(path), int(persist), lock)


@functools.cache
def _config(program: tuple[str, ...], host: str) -> str:
    """All settings that apply to a host. ssh -G connects to nothing."""
    try:
        done = subprocess.run([*program, "-G", host, "true"], stdin=subprocess.DEVNULL, capture_output=True)
    except OSError:
        return ""
    return os.fsdecode(done.stdout)


def _modified(path: str) -> int | None:
    try:
        return os.stat(path).st_mtime_ns
    except OSError:
        return None


def _greets(path: str) -> bool:
    """A master speaks first. ssh may wait for ever for one that hangs."""
    with socket.socket(socket.AF_UNIX) as probe, contextlib.suppress(OSError):
        probe.settimeout(_GREETING_S)
        probe.connect(path)
        return bool(probe.recv(64))
    return False


def _private_folder() -> Path:
    """Whoever can reach a master's socket is logged in. A home folder's path may be too long, or on NFS."""
    runtime, user = os.environ.get("XDG_RUNTIME_DIR", ""), os.getuid()
    usable = _RUNTIME_FOLDER.fullmatch(runtime) and os.path.isdir(runtime) and os.stat(runtime).st_uid == user
    folder = Path(runtime, "gpuyard-ssh") if usable else Path(f"/tmp/gpuyard-ssh-{user}")
    try:
        with contextlib.suppress(FileExistsError):
            folder.mkdir(0o700)
        found = folder.lstat()
    except OSError as error:
        why = error.strerror
    else:
        if stat.S_ISDIR(found.st_mode) and found.st_uid == user and not found.st_mode & 0o077:
            return folder
        why = "it is not a folder that only you can open"
    raise GpuyardError(
        f"Cannot keep SSH connections in {folder}: {why}. Remove it, or set XDG_RUNTIME_DIR to a folder of your own."
    )
