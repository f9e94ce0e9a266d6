"""Call NVIDIA's driver through ctypes."""

from __future__ import annotations

import ctypes
import time
from collections.abc import Callable
from ctypes import POINTER, byref, c_char_p, c_int, c_size_t, c_ubyte, c_uint, c_uint64, c_void_p
from pathlib import Path
from typing import Any

from . import stand_in
from .gpu import CannotRun, DriverError

SIGNATURES: dict[str, tuple[Any, ...]] = {
    "cuInit": (c_uint,),
    "cuGetErrorName": (c_int, POINTER(c_char_p)),
    "cuDeviceGetCount": (POINTER(c_int),),
    "cuDeviceGet": (POINTER(c_int), c_int),
    "cuDeviceGetAttribute": (POINTER(c_int), c_int, c_int),
    "cuDeviceGetPCIBusId": (c_void_p, c_int, c_int),
    "cuDeviceGetUuid_v2": (c_void_p, c_int),
    "cuDeviceCanAccessPeer": (POINTER(c_int), c_int, c_int),
    "cuDevicePrimaryCtxRetain": (POINTER(c_void_p), c_int),
    "cuCtxSetCurrent": (c_void_p,),
    "cuCtxSynchronize": (),
    "cuCtxEnablePeerAccess": (c_void_p, c_uint),
    "cuModuleLoadData": (POINTER(c_void_p), c_void_p),
    "cuModuleGetFunction": (POINTER(c_void_p), c_void_p, c_char_p),
    "cuLaunchKernel": (c_void_p, *[c_uint] * 7, c_void_p, POINTER(c_void_p), POINTER(c_void_p)),
    "cuMemGetInfo_v2": (POINTER(c_size_t), POINTER(c_size_t)),
    "cuMemAlloc_v2": (POINTER(c_uint64), c_size_t),
    "cuMemHostAlloc": (POINTER(c_void_p), c_size_t, c_uint),
    "cuMemsetD8_v2": (c_uint64, c_ubyte, c_size_t),
    "cuMemcpyHtoD_v2": (c_uint64, c_void_p, c_size_t),
    "cuMemcpyDtoH_v2": (c_void_p, c_uint64, c_size_t),
    "cuMemcpyPeer": (c_uint64, c_void_p, c_uint64, c_void_p, c_size_t),
    "nvmlInit_v2": (),
    "nvmlDeviceGetHandleByUUID": (c_char_p, POINTER(c_void_p)),
    "nvmlDeviceGetComputeRunningProcesses_v2": (c_void_p, POINTER(c_uint), c_void_p),
}
# These say nothing of the card.
NOT_THE_CARD = {
    "CUDA_ERROR_OUT_OF_MEMORY": "too little memory is free",
    "CUDA_ERROR_INVALID_IMAGE": "the kernels do not compile",
    "CUDA_ERROR_NO_BINARY_FOR_GPU": "the kernels do not compile",
    "CUDA_ERROR_INVALID_PTX": "the kernels do not compile",
    "CUDA_ERROR_UNSUPPORTED_PTX_VERSION": "the kernels do not compile",
    "CUDA_ERROR_JIT_COMPILER_NOT_FOUND": "the driver's PTX compiler is not installed",
    "CUDA_ERROR_JIT_COMPILATION_DISABLED": "the driver's PTX compiler is turned off",
    "CUDA_ERROR_INVALID_VALUE": "the driver refused a call of the test",
    "CUDA_ERROR_INVALID_HANDLE": "the driver refused a call of the test",
    "CUDA_ERROR_NOT_FOUND": "the driver refused a call of the test",
    "CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES": "the driver refused a call of the test",
}
NVML_ERROR_INSUFFICIENT_SIZE = 7
# The size of NVML's record of a process, and how many of them it gets room for.
PROCESS_BYTES, _PROCESSES = 24, 64
# How the UUID of a whole GPU starts, and that of a slice.
_KINDS = ("GPU", "MIG")


class Driver:
    def __init__(self, simulated_root: Path | None) -> None:
        self._clock: Callable[[], float] = time.perf_counter
        self._nvml: Any = None
        if simulated_root:
            self._cuda = self._nvml = stand_in.load(simulated_root, "libcuda")
            self._clock = self._cuda.clock
            return
        try:
            self._cuda = ctypes.CDLL("libcuda.so.1")
        except OSError as error:
            raise DriverError(f"the driver's library does not load: {error}") from None

    def status(self, name: str, *arguments: object) -> int:
        function = getattr(self._nvml if name.startswith("nvml") else self._cuda, name)
        function.argtypes = SIGNATURES[name]
        return int(function(*arguments))

    def call(self, name: str, *arguments: object) -> None:
        if status := self.status(name, *arguments):
            text = c_char_p()
            self.status("cuGetErrorName", status, byref(text))
            code = (text.value or b"error").decode()
            if code in NOT_THE_CARD:
                raise CannotRun(f"{NOT_THE_CARD[code]} ({name} gave {code})")
            raise DriverError(f"{name} gave {code} ({status})")

    def new(self, kind: Any, name: str, *arguments: object) -> int:
        """Return the number, address or handle that a call writes to its first argument."""
        value = kind()
        self.call(name, byref(value), *arguments)
        return int(value.value or 0)

    def timed(self, name: str, *arguments: object) -> float:
        self.call("cuCtxSynchronize")
        start = self._clock()
        self.call(name, *arguments)
        self.call("cuCtxSynchronize")
        return self._clock() - start

    def processes(self, device: int) -> int:
        """Count the processes with a context on a GPU or MIG slice. This is 0 where NVML cannot tell."""
        raw, handle, count = ctypes.create_string_buffer(16), c_void_p(), c_uint(_PROCESSES)
        listing = ctypes.create_string_buffer(_PROCESSES * PROCESS_BYTES)
        try:
            self._nvml = self._nvml or ctypes.CDLL("libnvidia-ml.so.1")
            if self.status("cuDeviceGetUuid_v2", raw, device) or self.status("nvmlInit_v2"):
                return 0
            uuid = "-".join(raw.raw[start:end].hex() for start, end in ((0, 4), (4, 6), (6, 8), (8, 10), (10, 16)))
            if all(self.status("nvmlDeviceGetHandleByUUID", f"{kind}-{uuid}".encode(), handle) for kind in _KINDS):
                return 0
            status = self.status("nvmlDeviceGetComputeRunningProcesses_v2", handle, byref(count), listing)
        except (OSError, AttributeError):  # NVML is not installed, or the driver is older than these calls.
            return 0
        return count.value if status in (0, NVML_ERROR_INSUFFICIENT_SIZE) else 0
