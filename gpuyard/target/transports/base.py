"""All that a backend needs of the machine that it submits on: to run shell text there."""

import io
import tarfile
import time
from collections.abc import Generator, Mapping
from typing import Protocol, runtime_checkable

from gpuyard.frozen import frozen


@frozen
class CommandResult:
    """`code` is None where the script may or may not have run: the connection broke, or time ran out."""

    code: int | None
    output: bytes = b""
    errors: str = ""

    @property
    def text(self) -> str:
        return self.output.decode(errors="replace")

    @property
    def complaint(self) -> str:
        return self.errors.strip() or f"exit status {self.code}"


class Transport(Protocol):
    def execute(
        self, script: str, stdin: bytes = b"", timeout: float | None = 120, live: bool = False
    ) -> CommandResult:
        """Run POSIX shell text. With `live`, its standard error may go to ours instead of into the reply."""


@runtime_checkable
class Streaming(Protocol):
    """A transport that can hand on output of any size."""

    def stream(self, script: str) -> Generator[bytes, None, CommandResult]:
        """Yield the script's output as it comes, and return how it ended. Closing this ends the script."""


def archive(files: Mapping[str, bytes]) -> bytes:
    """Return what `tar -x` unpacks to files that only their owner can read."""
    stream = io.BytesIO()
    with tarfile.open(fileobj=stream, mode="w") as tar:
        for name, content in files.items():
            member = tarfile.TarInfo(name)
            member.size, member.mode, member.mtime = len(content), 0o600, int(time.time())
            tar.addfile(member, io.BytesIO(content))
    return stream.getvalue()
