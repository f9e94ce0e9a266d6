"""Another machine, through the system's OpenSSH, so that ~/.ssh/config and its jump hosts apply."""

import contextlib
import os
import random
import shlex
import time
from collections.abc import Generator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from ansible_collections.gpuyard.cluster.plugins.module_utils.common.errors import GpuyardError

from gpuyard.target.transports.base import CommandResult
from gpuyard.target.transports.local import READER, START, streamed, through

if TYPE_CHECKING:
    from gpuyard.target.transports.ssh_master import Master

_OPTIONS = ("-oConnectTimeout=20", "-oServerAliveInterval=15")
_COMMAND = f"sh -c '{READER}'"
# ssh's own exit status.
_FAILED = 255
_NO_SESSION = "gpuyard-no-session"
# What ssh says when sshd is at its MaxSessions.
_REFUSED = "Session open refused"
_SESSION_PATIENCE_S = 60

# Yields each command line to try, and is sent its result and whether the script started. It ends by yielding a result.
_Tries = Generator[list[str] | CommandResult, tuple[CommandResult, bool], None]
# A reply, whether the script started, and what ssh itself said.
_Tried = tuple[CommandResult, bool, str]


class Ssh:
    def __init__(
        self, host: str, jump_host: str | None = None, port: int | None = None, key: str | None = None
    ) -> None:
        for name in filter(None, (host, jump_host)):
            if name.startswith("-") or not name.isprintable() or " " in name:
                raise GpuyardError(f"{name!r} is not a host. Give NAME, USER@NAME or ssh://USER@NAME:PORT.")
        try:
            program = shlex.split(os.environ.get("GPUYARD_SSH", "")) or ["ssh"]
        except ValueError as error:
            raise GpuyardError(f"GPUYARD_SSH is not a command line: {error}.") from None
        if key:
            program += ["-i", _checked_key(key)]
        jump = [_jump_option(program, jump_host)] if jump_host else []
        port_option = ["-p", str(port)] if port else []
        self._program, self._host = [*program, *jump, *port_option, *_OPTIONS], host
        self._without_jump = [*program, *port_option, *_OPTIONS]

    def with_terminal(self, argv: Sequence[str]) -> list[str]:
        """Return the command that runs `argv` there, on our terminal."""
        master = self._master()
        shared = ["-oControlMaster=no", *master.socket_option] if master else []
        return [*self._program, *shared, "-t", self._host, shlex.join(argv)]

    def execute(
        self, script: str, stdin: bytes = b"", timeout: float | None = 120, live: bool = False
    ) -> CommandResult:
        tries = self._tries()
        step = next(tries)
        while not isinstance(step, CommandResult):
            reply = through(step, f"printf '{START}'\n{script}", stdin, timeout, live)
            _, started, output = reply.output.partition(START.encode())
            code = None if reply.code == 0 and not started else reply.code
            step = tries.send((replace(reply, code=code, output=output), bool(started)))
        return step

    def stream(self, script: str) -> Generator[bytes, None, CommandResult]:
        with contextlib.closing(self._tries()) as tries:
            step = next(tries)
            while not isinstance(step, CommandResult):
                step = tries.send((yield from streamed(step, script)))
        return step

    def _master(self) -> "Master | None":
        # Imported here, so that a submission on this machine does not wait for it to load.
        from gpuyard.target.transports.ssh_master import master_for

        return master_for(self._program, self._host)

    def _tries(self) -> _Tries:
        """A script is sent again only where it is known not to have started."""
        try:
            if master := self._master():
                yield from self._tries_through(master)
            yield from self._tries_alone()
        except OSError as error:
            yield CommandResult(None, errors=f"cannot run ssh: {error}")

    def _tries_alone(self) -> _Tries:
        from gpuyard.target.transports.ssh_master import busy_pauses, is_busy, plain

        pauses = busy_pauses()
        while True:
            # At a lower LogLevel, newer releases of ssh do not say that sshd hung up before its greeting.
            reply, started, said = yield from self._try([*self._program, "-oLogLevel=VERBOSE"])
            turned_away = reply.code == _FAILED and not started and is_busy(reply.errors + said)
            if turned_away and (pause := next(pauses, None)):
                time.sleep(pause)
            else:
                yield _final(reply, plain(said))

    def _try(
        self, program: Sequence[str], only_shared: bool = False
    ) -> Generator[list[str], tuple[CommandResult, bool], _Tried]:
        import tempfile

        with tempfile.NamedTemporaryFile(prefix="gpuyard-ssh-") as log:
            # ssh logs in by itself when the master gives it no session. This ProxyCommand only tells of that.
            tell = shlex.join(["sh", "-c", f'echo {_NO_SESSION} >> "$0"', log.name]).replace("%", "%%")
            options = ["-E", log.name, *[f"-oProxyCommand={tell}"] * only_shared]
            reply, started = yield [*program, *options, "-T", self._host, _COMMAND]
            return reply, started, log.read().decode(errors="replace")

    def _tries_through(self, master: "Master") -> _Tries:
        """Return if we need a connection of our own: there is no master, or it has had no session for us for long."""
        deadline, pause = None, 0.05
        while deadline is None or time.monotonic() < deadline:
            said = ""
            if master.answers:
                options = ["-oControlMaster=no", "-oBatchMode=yes", "-oClearAllForwardings=yes", *master.socket_option]
                reply, started, said = yield from self._try([*self._without_jump, *options], only_shared=True)
                if started or reply.code != _FAILED or not (_NO_SESSION in said or _REFUSED in said):
                    yield _final(reply, said or "the shared SSH connection was lost")
            if _REFUSED not in said and (why := master.start()):
                yield CommandResult(None, errors=why)
            if not os.path.exists(master.socket):
                return
            if deadline or _REFUSED in said:
                time.sleep(pause * random.uniform(0.5, 1.5))
                pause = min(pause * 2, 2)
            deadline = deadline or time.monotonic() + _SESSION_PATIENCE_S


def _final(reply: CommandResult, said: str) -> CommandResult:
    return replace(reply, code=None, errors=reply.errors + said) if reply.code == _FAILED else reply


def _checked_key(key: str) -> str:
    # ssh would first look for the file by this name, and then expand the name.
    if "%" in key or "${" in key or not key.isprintable():
        raise GpuyardError(f"ssh cannot take the key {key!r}. Give it a name without % and ${{.")
    return os.path.expanduser(key)


def _jump_option(program: Sequence[str], jump_host: str) -> str:
    """ssh -J would hand on neither the key nor the time-outs."""
    hop = jump_host if "://" in jump_host or ":" not in jump_host else f"ssh://{jump_host}"
    first, last = (shlex.join(words).replace("%", "%%") for words in ([*program, *_OPTIONS], [hop]))
    return f"-oProxyCommand={first} -W '[%h]:%p' {last}"
