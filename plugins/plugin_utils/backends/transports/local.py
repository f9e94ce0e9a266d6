"""This machine."""

import subprocess
from collections.abc import Sequence

from ...jobs.shell import encoded
from .base import Reply

# The script comes ahead of its own input. So it is in no process listing, has no limit on its size, and is never parsed
# by the login shell at the other end of an SSH connection, which may be csh or fish.
READER = 'read -r _size; eval "$(dd bs=1 count="$_size" 2>/dev/null)"'

# Another machine prints this first, to part the answer from whatever its start-up files print.
START = "gpuyard-reply\n"


def framed(script: str, stdin: bytes) -> bytes:
    text = encoded(script)
    return b"%d\n%s%s" % (len(text), text, stdin)


class Local:
    def execute(self, script: str, stdin: bytes = b"", timeout: float | None = 120, live: bool = False) -> Reply:
        return through(["/bin/sh", "-c", READER], script, stdin, timeout, live)


def through(argv: Sequence[str], script: str, stdin: bytes, timeout: float | None, live: bool) -> Reply:
    """Have a program that runs READER run the script."""
    try:
        done = subprocess.run(
            argv,
            input=framed(script, stdin),
            stdout=subprocess.PIPE,
            stderr=None if live else subprocess.PIPE,
            timeout=timeout,
        )
    except subprocess.TimeoutExpired:
        return Reply(None, errors=f"no answer within {timeout:g} s")
    except OSError as error:
        return Reply(127, errors=f"{argv[0]}: {error.strerror}")
    code = None if done.returncode < 0 else done.returncode
    return Reply(code, done.stdout, (done.stderr or b"").decode(errors="replace"))
