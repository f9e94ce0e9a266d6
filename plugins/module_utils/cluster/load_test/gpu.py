"""What the checks need from a GPU, whichever engine drives it."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple, Protocol

MIB = 2**20
GIB = 2**30


class CannotRun(Exception):
    """The test cannot run, for a cause that says nothing of the card."""


class DriverError(Exception):
    """The driver or the card failed."""


class Pass(NamedTuple):
    """One pass of a check: how many results were wrong, and its speed in GB/s or TFLOPS."""

    wrong: int
    speed: float


class Gpu(Protocol):
    generation: str
    # Its PCI address, or "" if the engine does not tell.
    address: str

    def other_processes(self) -> int:
        """Count the other processes that compute on it, as far as the driver tells."""

    def claim_memory(self, most: int | None = None) -> None:
        """Allocate nearly all of its memory, or at most `most` bytes. The checks below need this first."""

    def memory(self, seed: int, meanwhile: Callable[[], None] = ...) -> Pass:
        """Write a pattern to the claimed memory, call `meanwhile`, and read the pattern back."""

    def flip_a_bit(self) -> None:
        """Plant a fault in the claimed memory."""

    def product(self, seed: int, error: int = 0) -> Pass:
        """Compute a product whose exact answer is known. `error` plants a fault in that answer."""

    def host_copy(self, seed: int) -> Pass:
        """Copy a pattern to the host and back. The speed is the slower direction's."""

    def heat(self) -> int:
        """Repeat a product of random data, and count the results that differ from the first."""

    def copy_to(self, other: Gpu, seed: int) -> Pass:
        """Copy a pattern to another GPU of the same engine."""

    def connect(self, other: Gpu) -> bool:
        """Let copies go straight to the other GPU, and return whether they can."""


class Engine(Protocol):
    def count(self) -> int:
        """Count the visible GPUs."""

    def open(self, index: int) -> Gpu:
        """Make a context on a GPU."""

    def explain(self, error: Exception) -> Exception:
        """Turn an exception of the engine's own into CannotRun or DriverError, and return any other as it is."""


def require_alone(other_processes: int) -> None:
    if other_processes:
        raise CannotRun("another process holds the GPU")


def require_free(free: int, total: int) -> None:
    """Refuse a GPU whose memory is in use. Our own context and the driver take up to about 1 GiB."""
    if total - free > 1.5 * GIB + total / 20:
        raise CannotRun(f"another process holds {(total - free) / GIB:.1f} GiB of the GPU's memory")
