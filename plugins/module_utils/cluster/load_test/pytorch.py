"""Drive an AMD GPU with PyTorch. ROCm's PyTorch calls its GPUs "cuda" too."""

from __future__ import annotations

import contextlib
import os
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, cast

from . import stand_in
from .gpu import GIB, MIB, CannotRun, DriverError, Gpu, Pass, require_alone, require_free

# Words in PyTorch's errors that say nothing of the card.
_NOT_THE_CARD = {
    "out of memory": "too little memory is free",
    "can't allocate memory": "too little memory is free",
    "invalid device function": "the image's PyTorch was not built for this GPU",
    "no kernel image": "the image's PyTorch was not built for this GPU",
}
_DRIVER_WORDS = ("hip error", "cuda error", "blas_status")
_KFD_PROCESSES = "sys/class/kfd/kfd/proc"
_HOST_BYTES = 64 * MIB
# Calls between two readings of the clock, so that the time to launch one does not count.
_BATCH = 8


class Torch:
    def __init__(self, simulated_root: Path | None) -> None:
        # Imported before the worker's first message, since a slow or broken import is the image's fault.
        try:
            import torch
        except Exception as error:
            raise SystemExit(f"the image's python3 cannot import torch ({error})") from None
        self._torch, self._root = torch, simulated_root
        self._clock: Callable[[], float] = time.perf_counter

    def count(self) -> int:
        if self._root:
            self._clock = stand_in.load(self._root, "rocm").clock
        if not self._torch.version.hip:
            raise CannotRun("the image's PyTorch was not built for ROCm")
        if not self._torch.cuda.is_available():
            raise CannotRun("the image's PyTorch sees no GPU: it may be too old, or the user may not open /dev/kfd")
        return int(self._torch.cuda.device_count())

    def open(self, index: int) -> Gpu:
        # The first allocation makes the context.
        self._torch.zeros(1, device=f"cuda:{index}")
        return TorchGpu(self._torch, index, self._clock, self._root or Path("/"))

    def explain(self, error: Exception) -> Exception:
        if not isinstance(error, RuntimeError):
            return error
        text = str(error).strip().partition("\n")[0][:200]
        for words, cause in _NOT_THE_CARD.items():
            if words in text.lower():
                return CannotRun(f"{cause} ({text})")
        return DriverError(text) if any(words in text.lower() for words in _DRIVER_WORDS) else error


class TorchGpu:
    def __init__(self, torch: Any, index: int, clock: Callable[[], float], root: Path) -> None:
        self._torch, self._index, self._clock, self._root = torch, index, clock, root
        self._device = f"cuda:{index}"
        self._properties = properties = torch.cuda.get_device_properties(index)
        self.generation = getattr(properties, "gcnArchName", "unknown").partition(":")[0]
        self.address = ""
        with contextlib.suppress(AttributeError):  # An older PyTorch does not tell.
            self.address = (
                f"{properties.pci_domain_id:04x}:{properties.pci_bus_id:02x}:{properties.pci_device_id:02x}.0"
            )
        # The matrices take a small share of memory, and have 8,192 rows from 60 GiB on.
        self._rows = min(8192, 2 ** (int((properties.total_memory / 960) ** 0.5).bit_length() - 1))
        self._host: Any = None
        self._random: Any = None

    def other_processes(self) -> int:
        """The kernel lists the queues of every process, each with the id of its GPU."""
        users: dict[str, set[str]] = {}
        with contextlib.suppress(OSError):
            for file in (self._root / _KFD_PROCESSES).glob("*/queues/*/gpuid"):
                with contextlib.suppress(OSError):
                    users.setdefault(file.read_text().strip(), set()).add(file.parents[2].name)
        return max((len(pids) - 1 for pids in users.values() if str(os.getpid()) in pids), default=0)

    def claim_memory(self, most: int | None = None) -> None:
        torch = self._torch
        require_alone(self.other_processes())
        free, total = torch.cuda.mem_get_info(self._index)
        if getattr(self._properties, "is_integrated", False):
            free = min(free, 8 * GIB)  # Its memory is the host's.
        else:
            require_free(free, total)
        # A chunk of 1 GiB is larger than any cache. Six chunks' worth is left for the pattern and the matrices.
        self._chunk_bytes = min(GIB, 2 ** ((free // 32).bit_length() - 1))
        words, count = self._chunk_bytes // 8, free // self._chunk_bytes - 6
        count = min(count, max(1, most // self._chunk_bytes)) if most else count
        # No two words are alike, and the products wrap around, which spreads them over all 64 bits.
        self._pattern = torch.arange(words, dtype=torch.int64, device=self._device).mul_(0x1E3779B97F4A7C15)
        self._spare = torch.empty(words, dtype=torch.int64, device=self._device)
        self._chunks = [torch.empty(words, dtype=torch.int64, device=self._device) for _ in range(count)]

    def memory(self, seed: int, meanwhile: Callable[[], None] = lambda: None) -> Pass:
        for number, chunk in enumerate(self._chunks):
            self._fill(chunk, seed ^ number)
        meanwhile()
        wrong = sum(self._check(chunk, seed ^ number) for number, chunk in enumerate(self._chunks))
        seconds = self._timed(lambda: self._spare.copy_(self._chunks[0]), _BATCH)
        return Pass(wrong, 2 * self._chunk_bytes / seconds / 1e9)

    def flip_a_bit(self) -> None:
        self._chunks[len(self._chunks) // 3][1:2].bitwise_xor_(1)

    def product(self, seed: int, error: int = 0) -> Pass:
        """Multiply tiled matrices of -1, 0 and 1. Every partial sum is a whole number that a half holds exactly."""
        torch, rows = self._torch, self._rows
        tile = min(256, rows // 2)
        tiles = rows // tile
        generator = torch.Generator().manual_seed(seed % 16)
        a, b = (torch.randint(-1, 2, (tile, tile), generator=generator).float() for _ in range(2))
        left, right, want = (self._halves(matrix).repeat(tiles, tiles) for matrix in (a, b, a @ b * tiles + error))
        got = torch.mm(left, right)
        wrong = int(torch.count_nonzero(got != want))
        seconds = self._timed(lambda: torch.mm(left, right, out=got), _BATCH)
        return Pass(wrong + int(torch.count_nonzero(got != want)), 2 * rows**3 / seconds / 1e12)

    def host_copy(self, seed: int) -> Pass:
        words = min(_HOST_BYTES, self._chunk_bytes) // 8
        if self._host is None:
            self._host = self._torch.empty(words, dtype=self._torch.int64, pin_memory=True)
        chunk = self._chunks[0]
        self._fill(chunk, seed)
        back = self._timed(lambda: self._host.copy_(chunk[:words]))
        chunk[:words].zero_()
        to = self._timed(lambda: chunk[:words].copy_(self._host))
        return Pass(self._check(chunk, seed), words * 8 / max(back, to) / 1e9)

    def heat(self) -> int:
        torch = self._torch
        if self._random is None:
            # Otherwise the BLAS library may add in any order.
            torch.use_deterministic_algorithms(True, warn_only=True)
            a, b = (torch.randn(self._rows, self._rows, dtype=torch.float16, device=self._device) for _ in range(2))
            self._random = a, b, torch.mm(a, b)
        a, b, first = self._random
        return int(sum(torch.count_nonzero(torch.mm(a, b) != first) for _ in range(_BATCH)))

    def connect(self, other: Gpu) -> bool:
        other = cast(TorchGpu, other)
        return bool(self._torch.cuda.can_device_access_peer(self._index, other._index))

    def copy_to(self, other: Gpu, seed: int) -> Pass:
        other = cast(TorchGpu, other)
        words = min(self._chunk_bytes, other._chunk_bytes) // 8
        source, target = self._chunks[0], other._chunks[0]
        self._fill(source, seed)
        other._fill(target, seed)
        other._timed(target[:words].zero_)
        seconds = self._timed(lambda: target[:words].copy_(source[:words]))
        return Pass(other._check(target, seed), words * 8 / seconds / 1e9)

    def _halves(self, matrix: Any) -> Any:
        return matrix.to(device=self._device, dtype=self._torch.float16)

    def _fill(self, chunk: Any, seed: int) -> None:
        self._torch.bitwise_xor(self._pattern, _signed(seed), out=chunk)

    def _check(self, chunk: Any, seed: int) -> int:
        self._fill(self._spare, seed)
        return int(self._torch.count_nonzero(chunk != self._spare))

    def _timed(self, call: Callable[[], object], times: int = 1) -> float:
        self._torch.cuda.synchronize(self._index)
        start = self._clock()
        for _ in range(times):
            call()
        self._torch.cuda.synchronize(self._index)
        return (self._clock() - start) / times


def _signed(word: int) -> int:
    return word - 2**64 if word >= 2**63 else word
