"""What a store does. Names have / between their parts, and start below the store's URL."""

from collections.abc import Iterator
from pathlib import Path
from typing import Protocol

from ansible_collections.gpuyard.cluster.plugins.module_utils.common.errors import GpuyardError

CHUNK = 1 << 20


class Missing(GpuyardError):
    """The store answers, and has no file of that name."""


class Unreachable(GpuyardError):
    """The store does not answer, so the next request would fare no better."""


class Store(Protocol):
    """Files by name. Threads may share one store."""

    # Without a slash at its end.
    url: str

    def list(self, prefix: str = "") -> dict[str, int]:
        """Return the size of each file whose name starts so. Anyone may have chosen these names: none is a path."""

    def size(self, name: str) -> int | None:
        """Return a file's size, or None where there is no such file."""

    def get(self, name: str, offset: int = 0) -> Iterator[bytes]:
        """Yield a file from `offset` on, which is nothing past its end. One that breaks off raises."""

    def put(self, name: str, content: bytes | Path) -> None:
        """Store a file, replacing any of that name. It appears whole or not at all."""

    def delete(self, name: str) -> None:
        """Delete a file, if it is there."""


def read(store: Store, name: str, limit: int = 256 << 20) -> bytes:
    """Return a file that has to fit in memory."""
    held = bytearray()
    for chunk in store.get(name):
        held += chunk
        if len(held) > limit:
            raise GpuyardError(f"{store.url}/{name} is larger than {limit:,} bytes, which no such file can be.")
    return bytes(held)
