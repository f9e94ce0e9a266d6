"""This machine."""

import contextlib
import io
import os
import shlex
import subprocess
from collections.abc import Generator, Sequence

from gpuyard.core.shell import encoded
from gpuyard.log import logger
from gpuyard.target.transports.base import CommandResult

# The script comes ahead of its own input. So it is in no process listing, has no limit on its size, and is never parsed
# by the login shell at the other end of an SSH connection, which may be csh or fish.
READER = 'read -r _size; eval "$(dd bs=1 count="$_size" 2>/dev/null)"'

# Another machine prints this first, to part the answer from whatever its start-up files print.
START = "gpuyard-reply\n"


def framed(script: str, stdin: bytes) -> bytes:
    text = encoded(script)
    return b"%d\n%s%s" % (len(text), text, stdin)


class Local:
    def execute(
        self, script: str, stdin: bytes = b"", timeout: float | None = 120, live: bool = False
    ) -> CommandResult:
        return through(["/bin/sh", "-c", READER], script, stdin, timeout, live)

    def stream(self, script: str) -> Generator[bytes, None, CommandResult]:
        reply, _ = yield from streamed(["/bin/sh", "-c", READER], script)
        return reply


def _log(argv: Sequence[str], script: str, stdin: bytes = b"") -> None:
    """Secrets travel only on standard input, so of that only the size is shown. argv ends with READER."""
    logger.debug(f"Running with {shlex.join(argv[:-1])}, and {len(stdin)} bytes of input:\n{script.strip()}")


def through(argv: Sequence[str], script: str, stdin: bytes, timeout: float | None, live: bool) -> CommandResult:
    """Have a program that runs READER run the script."""
    _log(argv, script, stdin)
    try:
        done = subprocess.run(
            argv,
            input=framed(script, stdin),
            stdout=subprocess.PIPE,
            stderr=None if live else subprocess.PIPE,
            timeout=timeout,
        )
    except subprocess.TimeoutExpired:
        return CommandResult(None, errors=f"no answer within {timeout:g} s")
    except OSError as error:
        return CommandResult(127, errors=f"{argv[0]}: {error.strerror}")
    logger.debug(f"Exit status {done.returncode}")
    code = None if done.returncode < 0 else done.returncode
    return CommandResult(code, done.stdout, (done.stderr or b"").decode(errors="replace"))


def streamed(argv: Sequence[str], script: str) -> Generator[bytes, None, tuple[CommandResult, bool]]:
    """As `through`, but yield the output as it comes. Also return whether the script is known to have started."""
    # Imported here, so that a submission does not wait for them to load.
    import fcntl
    import tempfile

    _log(argv, script)
    with contextlib.ExitStack() as stack:
        try:
            source, errors = (stack.enter_context(tempfile.TemporaryFile(buffering=0)) for _ in range(2))
            source.write(framed(f"printf '{START}'\n{script}", b""))
            source.seek(0)
            child = stack.enter_context(subprocess.Popen(argv, stdin=source, stdout=subprocess.PIPE, stderr=errors))
        except OSError as error:
            return CommandResult(127, errors=f"{argv[0]}: {error.strerror}"), False
        stack.callback(child.terminate)
        assert isinstance(child.stdout, io.BufferedReader)
        # With room in the pipe, the sender goes on while a chunk is being written. Only Linux can give that.
        with contextlib.suppress(AttributeError, OSError):
            fcntl.fcntl(child.stdout, fcntl.F_SETPIPE_SZ, 1 << 20)
        started = any(line.endswith(START.encode()) for line in child.stdout)
        while chunk := child.stdout.read1(1 << 20):
            yield chunk
        code = child.wait()
        said = os.pread(errors.fileno(), 1 << 24, 0).decode(errors="replace")
    return CommandResult(None if code < 0 or (code == 0 and not started) else code, errors=said), started
