"""Drive an NVIDIA GPU with our own kernels, through nothing but the driver."""

from __future__ import annotations

import ctypes
import os
import struct
import time
from collections.abc import Callable
from ctypes import byref, c_int, c_size_t, c_uint64, c_void_p
from pathlib import Path
from typing import cast

from . import kernels
from .gpu import GIB, MIB, CannotRun, Gpu, Pass, require_alone, require_free
from .kernels import HEAT_ROUNDS, ROUNDS, THREADS, WARP
from .libcuda import Driver

ATTRIBUTES = {
    "MULTIPROCESSOR_COUNT": 16,
    "INTEGRATED": 18,
    "COMPUTE_CAPABILITY_MAJOR": 75,
    "COMPUTE_CAPABILITY_MINOR": 76,
}
_TALLY_BYTES = 8 * 1024
_HOST_BYTES = 64 * MIB
# The driver may still list a process that has just ended.
_LINGER_SECONDS = 1


class Cuda:
    def __init__(self, simulated_root: Path | None) -> None:
        # Number the GPUs as nvidia-smi does, and keep the compiler's cache out of a home that may be missing or hung.
        os.environ.setdefault("CUDA_DEVICE_ORDER", "PCI_BUS_ID")
        os.environ["CUDA_CACHE_DISABLE"] = "1"
        self._root = simulated_root

    def count(self) -> int:
        self._driver = Driver(self._root)
        self._driver.call("cuInit", 0)
        return self._driver.new(c_int, "cuDeviceGetCount")

    def open(self, index: int) -> Gpu:
        device = self._driver.new(c_int, "cuDeviceGet", index)
        deadline = time.monotonic() + _LINGER_SECONDS
        while (others := self._driver.processes(device)) and time.monotonic() < deadline:
            time.sleep(0.1)
        require_alone(others)
        return CudaGpu(self._driver, device, self._driver.new(c_void_p, "cuDevicePrimaryCtxRetain", device))

    def explain(self, error: Exception) -> Exception:
        return error


class CudaGpu:
    def __init__(self, driver: Driver, device: int, context: int) -> None:
        self._driver, self._device, self._context = driver, device, context
        self._sms = self._attribute("MULTIPROCESSOR_COUNT")
        self._blocks = self._sms * 4
        self._capability = self._attribute("COMPUTE_CAPABILITY_MAJOR") * 10
        self._capability += self._attribute("COMPUTE_CAPABILITY_MINOR")
        self.generation = f"sm_{self._capability}"
        address = ctypes.create_string_buffer(32)
        driver.call("cuDeviceGetPCIBusId", address, len(address), device)
        self.address = address.value.decode().lower()
        self._kernels = kernels.for_capability(self._capability)
        self._host = self._heat_module = 0
        self._first_digests = b""

    def other_processes(self) -> int:
        return max(0, self._driver.processes(self._device) - 1)

    def claim_memory(self, most: int | None = None) -> None:
        self._enter()
        self._module = self._driver.new(c_void_p, "cuModuleLoadData", self._kernels.ptx)
        self._data, self._tally = self._allocate(2048), self._allocate(_TALLY_BYTES)
        free, total = c_size_t(), c_size_t()
        self._driver.call("cuMemGetInfo_v2", byref(free), byref(total))
        if self._attribute("INTEGRATED"):
            most = GIB  # Its memory is the host's.
        else:
            require_free(free.value, total.value)
        self._size = min(free.value - GIB // 2, most or free.value) // 2**21 * 2**21
        if self._size < _HOST_BYTES:
            raise CannotRun(f"only {free.value // MIB} MiB of the GPU's memory are free")
        self._base = self._allocate(self._size)

    def memory(self, seed: int, meanwhile: Callable[[], None] = lambda: None) -> Pass:
        writing = self._fill(self._size, seed)
        meanwhile()
        wrong, reading = self._check(self._size, seed)
        return Pass(wrong, 2 * self._size / (writing + reading) / 1e9)

    def flip_a_bit(self) -> None:
        place = self._base + self._size // 3
        self._write(place, bytes([self._read(place, 1)[0] ^ 1]))

    def product(self, seed: int, error: int = 0) -> Pass:
        self._write(self._data, self._kernels.data(seed, error))
        self._driver.call("cuMemsetD8_v2", self._tally, 0, _TALLY_BYTES)
        seconds = self._launch(self._module, "multiply", self._blocks, self._data, ROUNDS, self._tally)
        counts = struct.unpack("2048I", self._read(self._tally, _TALLY_BYTES))
        ran = counts[0::2]
        # A thread that gave no answer gave no right one.
        wrong = sum(counts[1::2]) + abs(self._blocks * THREADS - sum(ran))
        if not wrong and sum(map(bool, ran)) < self._sms:
            raise CannotRun(f"the driver ran the kernel on only {sum(map(bool, ran))} of {self._sms} SMs")
        operations = self._blocks * THREADS // WARP * ROUNDS * self._kernels.operations
        return Pass(wrong, operations / seconds / 1e12)

    def host_copy(self, seed: int) -> Pass:
        if not self._host:
            host = c_void_p()
            if status := self._driver.status("cuMemHostAlloc", byref(host), _HOST_BYTES, 0):
                self._driver.call("cuCtxSynchronize")  # Raises if it is the card that failed.
                raise CannotRun(f"{_HOST_BYTES // MIB} MiB of host memory cannot be pinned (CUDA error {status})")
            self._host = host.value or 0
        self._fill(_HOST_BYTES, seed)
        back = self._driver.timed("cuMemcpyDtoH_v2", self._host, self._base, _HOST_BYTES)
        self._driver.call("cuMemsetD8_v2", self._base, 0, _HOST_BYTES)
        to = self._driver.timed("cuMemcpyHtoD_v2", self._base, self._host, _HOST_BYTES)
        return Pass(self._check(_HOST_BYTES, seed)[0], _HOST_BYTES / max(back, to) / 1e9)

    def heat(self) -> int:
        size = self._blocks * THREADS * 4
        if not self._heat_module:
            if self._capability < kernels.HEAT_NEEDS:
                raise CannotRun("the GPU has no tensor cores")
            self._heat_module = self._driver.new(c_void_p, "cuModuleLoadData", kernels.source("heat"))
            self._halves, self._digests = self._allocate(2048), self._allocate(size)
            self._write(self._halves, kernels.random_halves())
        self._driver.call("cuMemsetD8_v2", self._digests, 0, size)
        self._launch(self._heat_module, "heat", self._blocks, self._halves, HEAT_ROUNDS, self._digests)
        digests, each = self._read(self._digests, size), WARP * 4
        first = self._first_digests = self._first_digests or digests[:each]
        if not any(first):
            raise CannotRun("the kernel wrote no result")
        if digests == first * (size // each):
            return 0
        return sum(digests[start : start + each] != first for start in range(0, size, each))

    def connect(self, other: Gpu) -> bool:
        other = cast(CudaGpu, other)
        if not self._driver.new(c_int, "cuDeviceCanAccessPeer", self._device, other._device):
            return False
        self._enter()
        # A GPU takes at most eight peers without a switch. Copies to the others go through the host.
        return not self._driver.status("cuCtxEnablePeerAccess", other._context, 0)

    def copy_to(self, other: Gpu, seed: int) -> Pass:
        other = cast(CudaGpu, other)
        size = min(self._size, other._size)
        other._enter()
        self._driver.timed("cuMemsetD8_v2", other._base, 0, size)
        self._enter()
        self._fill(size, seed)
        seconds = self._driver.timed("cuMemcpyPeer", other._base, other._context, self._base, self._context, size)
        other._enter()
        return Pass(other._check(size, seed)[0], size / seconds / 1e9)

    def _enter(self) -> None:
        self._driver.call("cuCtxSetCurrent", self._context)

    def _attribute(self, name: str) -> int:
        return self._driver.new(c_int, "cuDeviceGetAttribute", ATTRIBUTES[name], self._device)

    def _allocate(self, size: int) -> int:
        address = self._driver.new(c_uint64, "cuMemAlloc_v2", size)
        self._driver.call("cuMemsetD8_v2", address, 0, size)
        return address

    def _read(self, address: int, size: int) -> bytes:
        buffer = ctypes.create_string_buffer(size)
        self._driver.call("cuMemcpyDtoH_v2", buffer, address, size)
        return buffer.raw

    def _write(self, address: int, data: bytes) -> None:
        self._driver.call("cuMemcpyHtoD_v2", address, data, len(data))

    def _launch(self, module: int, kernel: str, blocks: int, *values: int) -> float:
        function = self._driver.new(c_void_p, "cuModuleGetFunction", module, kernel.encode())
        held = [c_uint64(value) for value in values]
        pointers = (c_void_p * len(held))(*map(ctypes.addressof, held))
        return self._driver.timed("cuLaunchKernel", function, blocks, 1, 1, THREADS, 1, 1, 0, None, pointers, None)

    def _fill(self, size: int, seed: int) -> float:
        return self._launch(self._module, "fill", self._sms * 64, self._base, size // 16, seed)

    def _check(self, size: int, seed: int) -> tuple[int, float]:
        """Return how many pairs of words differ from the pattern, and the seconds that reading them took."""
        self._driver.call("cuMemsetD8_v2", self._tally, 0, 4)
        seconds = self._launch(self._module, "check", self._sms * 64, self._base, size // 16, seed, self._tally)
        return int.from_bytes(self._read(self._tally, 4), "little"), seconds
