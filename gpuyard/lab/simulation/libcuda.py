"""A stand-in for libcuda and NVML that answers for a simulated tree. It is copied to nodes with its two imports.

Its calls are C functions, so arguments reach it as they would reach the driver. It runs no PTX: it knows what each
kernel does, keeps a pattern in memory as only its seed, and moves a simulated clock.
"""

from __future__ import annotations

import ctypes
import functools
import json
import os
import re
import struct
import time
import zlib
from collections.abc import Callable
from ctypes import c_char_p, c_int, c_size_t, c_ubyte, c_uint, c_uint64, c_void_p
from typing import Any

from . import nvidia_smi
from .speeds import BROKEN, chosen, speeds

ERRORS = {
    "INVALID_VALUE": 1,
    "OUT_OF_MEMORY": 2,
    "NOT_INITIALIZED": 3,
    "NO_DEVICE": 100,
    "INVALID_DEVICE": 101,
    "INVALID_CONTEXT": 201,
    "PEER_ACCESS_UNSUPPORTED": 217,
    "INVALID_PTX": 218,
    "INVALID_HANDLE": 400,
    "NOT_FOUND": 500,
    "ILLEGAL_ADDRESS": 700,
    "PEER_ACCESS_ALREADY_ENABLED": 704,
    "UNKNOWN": 999,
}
_NAMES = {code: ctypes.create_string_buffer(f"CUDA_ERROR_{name}".encode()) for name, code in ERRORS.items()}
_NVML_NOT_FOUND, _NVML_INSUFFICIENT_SIZE = 6, 7
_MIB = 2**20
# Handles are above 32 bits and devices do not start at 0, so that a caller which cuts or invents one is caught.
_HANDLES, _DEVICES = 2**44, 7
# Each kind of multiply: its instruction, the bytes of its data, and the operations of a warp in one round.
_PRODUCTS = (("mma", 1536, 16384), ("wmma", 2048, 16384), ("fma", 512, 512))
_C_CALLS: dict[str, Any] = {}


class Refusal(Exception):
    """Holds a key of ERRORS."""


def _require(condition: object, error: str = "INVALID_VALUE") -> None:
    if not condition:
        raise Refusal(error)


def _c(*kinds: Any) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    def declare(method: Callable[..., Any]) -> Callable[..., Any]:
        _C_CALLS[method.__name__] = ctypes.CFUNCTYPE(c_int, *kinds)
        return method

    return declare


def _put(kind: Any, address: int, value: int) -> None:
    _require(address)
    kind.from_address(address).value = value


class Buffer:
    """An allocation: a pattern or zeros, with what was written over it."""

    def __init__(self, size: int, owner: Device | None) -> None:
        self.size, self.owner = size, owner
        self.reset()

    def reset(self, seed: int = 0, filled: int = 0) -> None:
        self.seed, self.filled = seed, filled
        self.written: dict[int, bytes] = {}

    def pair(self, index: int) -> bytes:
        word = (index * 0x9E3779B97F4A7C15 ^ self.seed) % 2**64
        return struct.pack("2Q", word, word ^ (2**64 - 1))

    def read(self, offset: int, size: int) -> bytes:
        pairs = range(offset // 16, (min(offset + size, self.filled) + 15) // 16)
        data = bytearray(b"".join(map(self.pair, pairs))[offset % 16 :][:size].ljust(size, b"\0"))
        for at, written in self.written.items():
            start, end = max(at, offset), min(at + len(written), offset + size)
            if start < end:
                data[start - offset : end - offset] = written[start - at : end - at]
        return bytes(data)

    def copy(self, source: Buffer, size: int) -> None:
        self.reset(source.seed, min(size, source.filled))
        self.written = {at: data for at, data in source.written.items() if at < size}

    def differences(self, pairs: int, seed: int) -> int:
        intact = min(pairs, self.filled // 16) if seed == self.seed else 0
        touched = {(at + byte) // 16 for at, data in self.written.items() for byte in range(len(data))}
        return pairs - intact + sum(self.read(at * 16, 16) != self.pair(at) for at in touched if at < intact)


class Device:
    """A whole GPU, or one MIG instance."""

    def __init__(self, card: dict[str, Any], instance: dict[str, Any] | None, load: dict[str, Any]) -> None:
        self.card, self.is_slice = card, instance is not None
        self.speeds = whole = speeds(card["name"], card["state"], card["uuid"])
        self.uuid, self.total = card["uuid"], card["memory_mib"] * _MIB
        if instance:
            self.uuid = f"MIG-{card['uuid'][4:-2]}{instance['id']:02x}"
            self.total = (card["memory_mib"] // 8 - 256) * instance["size"] * _MIB
            sms = whole.sms // 8 * int(instance["profile"][0])
            self.speeds = whole._replace(
                sms=sms,
                memory_gbps=whole.memory_gbps * instance["size"] / 8,
                tensor_tflops=whole.tensor_tflops * sms / whole.sms,
                peer_gbps=0,
            )
        self.used = load.get("used_mib", 0) * _MIB
        self.processes = int(self.used > 0 or load.get("percent", 0) > 0)
        self.context = 0
        self.faulted = False
        self.peers: list[Device] = []

    def reaches(self, other: Device) -> bool:
        alike = other is not self and other.card["name"] == self.card["name"]
        return alike and bool(self.speeds.peer_gbps and other.speeds.peer_gbps)


class Driver:
    def __init__(self, root: str) -> None:
        self.root, self.seconds = root, 0.0
        self.devices: list[Device] = []
        self.current: Device | None = None
        self.objects: dict[int, Any] = {}

    def keep(self, value: object) -> int:
        handle = _HANDLES * (len(self.objects) + 1)
        self.objects[handle] = value
        return handle

    def device(self, handle: int) -> Device:
        _require(self.devices, "NOT_INITIALIZED")
        _require(0 <= handle - _DEVICES < len(self.devices), "INVALID_DEVICE")
        return self.devices[handle - _DEVICES]

    def gpu(self) -> Device:
        """Return the current context's device. A fault in a kernel stays with its context, as a real one does."""
        _require(self.devices, "NOT_INITIALIZED")
        if self.current is None:
            raise Refusal("INVALID_CONTEXT")
        _require(not self.current.faulted, "ILLEGAL_ADDRESS")
        return self.current

    def context(self, handle: int) -> Device:
        _require(isinstance(self.objects.get(handle), Device), "INVALID_CONTEXT")
        device: Device = self.objects[handle]
        return device

    def buffer(self, address: int, size: int, owner: Device | None) -> tuple[Buffer, int]:
        offset = address % _HANDLES
        found = self.objects.get(address - offset)
        if not isinstance(found, Buffer) or found.owner is not owner or offset + size > found.size:
            raise Refusal("INVALID_VALUE")
        return found, offset

    def whole(self, address: int, size: int, owner: Device | None) -> Buffer:
        """Patterns and large copies are simulated only from the start of an allocation."""
        found, offset = self.buffer(address, size, owner)
        _require(not offset)
        return found

    def spend(self, amount: float, per_second: float) -> None:
        self.seconds += amount / per_second

    def read_json(self, name: str) -> Any:
        try:
            with open(f"{self.root}/{name}") as file:
                return json.load(file)
        except (OSError, ValueError):
            return {}

    @_c(c_uint)
    def cuInit(self, flags: int) -> None:
        _require(not flags)
        while os.path.exists(f"{self.root}/HANG"):
            time.sleep(0.1)
        pci, load = f"{self.root}/sys/bus/pci/devices", self.read_json(nvidia_smi.LOAD)
        cards = [card for card in self.read_json(nvidia_smi.STATE) if os.path.isdir(f"{pci}/{card['address']}")]
        driver = nvidia_smi.Driver(self.root, cards)
        devices = [
            Device(card, instance, load.get(str(card["minor"]), {}))
            for card in driver.visible()
            for instance in (driver.slices(card) if card["mig"] else [None])
        ]
        visible = os.environ.get("CUDA_VISIBLE_DEVICES")
        devices = [devices[index] for index in chosen([device.uuid for device in devices], visible)]
        # A process that can see a MIG instance sees that one alone.
        self.devices = [device for device in devices if device.is_slice][:1] or devices
        _require(self.devices, "NO_DEVICE")

    @_c(c_int, c_void_p)
    def cuGetErrorName(self, code: int, name: int) -> None:
        _require(code in _NAMES)
        _put(c_void_p, name, ctypes.addressof(_NAMES[code]))

    @_c(c_void_p)
    def cuDeviceGetCount(self, count: int) -> None:
        _require(self.devices, "NOT_INITIALIZED")
        _put(c_int, count, len(self.devices))

    @_c(c_void_p, c_int)
    def cuDeviceGet(self, device: int, ordinal: int) -> None:
        self.device(ordinal + _DEVICES)
        _put(c_int, device, ordinal + _DEVICES)

    @_c(c_void_p, c_int, c_int)
    def cuDeviceGetAttribute(self, value: int, attribute: int, device: int) -> None:
        model = self.device(device).speeds
        known = {16: model.sms, 18: 0, 75: int(model.generation) // 10, 76: int(model.generation) % 10}
        _require(attribute in known)
        _put(c_int, value, known[attribute])

    @_c(c_void_p, c_int, c_int)
    def cuDeviceGetPCIBusId(self, text: int, length: int, device: int) -> None:
        address = self.device(device).card["address"].upper().encode() + b"\0"
        _require(text and length >= len(address))
        ctypes.memmove(text, address, len(address))

    @_c(c_void_p, c_int)
    def cuDeviceGetUuid_v2(self, uuid: int, device: int) -> None:
        _require(uuid)
        ctypes.memmove(uuid, bytes.fromhex(self.device(device).uuid[4:].replace("-", "")), 16)

    @_c(c_void_p, c_int, c_int)
    def cuDeviceCanAccessPeer(self, answer: int, device: int, other: int) -> None:
        _put(c_int, answer, self.device(device).reaches(self.device(other)))

    @_c(c_void_p, c_int)
    def cuDevicePrimaryCtxRetain(self, context: int, handle: int) -> None:
        device = self.device(handle)
        _require(device.card["state"] not in BROKEN, "UNKNOWN")
        if not device.context:
            size = device.speeds.sms * 4 * _MIB
            _require(device.used + size <= device.total, "OUT_OF_MEMORY")
            device.context = self.keep(device)
            device.used += size
            device.processes += 1
        _put(c_void_p, context, device.context)

    @_c(c_void_p)
    def cuCtxSetCurrent(self, context: int) -> None:
        self.current = self.context(context) if context else None

    @_c()
    def cuCtxSynchronize(self) -> None:
        self.gpu()

    @_c(c_void_p, c_uint)
    def cuCtxEnablePeerAccess(self, context: int, flags: int) -> None:
        gpu, other = self.gpu(), self.context(context)
        _require(not flags)
        _require(gpu.reaches(other), "PEER_ACCESS_UNSUPPORTED")
        _require(other not in gpu.peers, "PEER_ACCESS_ALREADY_ENABLED")
        gpu.peers.append(other)

    @_c(c_void_p, c_char_p)
    def cuModuleLoadData(self, module: int, image: bytes) -> None:
        gpu, text = self.gpu(), image.decode()
        targets = re.findall(r"^\.target sm_(\d+)$", text, re.MULTILINE)
        _require(len(targets) == 1 and int(targets[0]) <= int(gpu.speeds.generation), "INVALID_PTX")
        _put(c_void_p, module, self.keep((gpu, text)))

    @_c(c_void_p, c_void_p, c_char_p)
    def cuModuleGetFunction(self, function: int, module: int, name: bytes) -> None:
        found = self.objects.get(module)
        if not isinstance(found, tuple) or found[0] is not self.gpu():
            raise Refusal("INVALID_HANDLE")
        entry = re.search(rf"^\.visible \.entry {name.decode()}\((.*)\)$", found[1], re.MULTILINE)
        if entry is None:
            raise Refusal("NOT_FOUND")
        handle = module + 1 + entry.start()
        self.objects[handle] = [found[0], name.decode(), entry[1].count(".param"), found[1]]
        _put(c_void_p, function, handle)

    @_c(c_void_p, *[c_uint] * 7, c_void_p, c_void_p, c_void_p)
    def cuLaunchKernel(self, function: int, *arguments: int) -> None:
        blocks, grid_y, grid_z, threads, block_y, block_z, shared, stream, parameters, extra = arguments
        gpu, found = self.gpu(), self.objects.get(function)
        if not isinstance(found, list) or found[0] is not gpu or stream:
            raise Refusal("INVALID_HANDLE")
        _require(blocks and 0 < threads <= 1024 and (grid_y, grid_z, block_y, block_z) == (1, 1, 1, 1))
        _require(parameters and not shared and not extra)
        _, name, count, text = found
        values = [c_uint64.from_address(at or 0).value for at in (c_void_p * count).from_address(parameters)]
        kernels: dict[str, Callable[..., None]] = {
            "fill": self.fill,
            "check": self.check,
            "multiply": functools.partial(self.multiply, blocks, threads, text),
            "heat": functools.partial(self.heat, blocks, threads),
        }
        before = self.seconds
        try:
            kernels[name](gpu, *values)
        except Refusal:
            gpu.faulted = True
        # Burn-in goes by the real clock, and must not keep a core busy.
        time.sleep(min(self.seconds - before, 0.05 if name == "heat" else 0.005))

    def fill(self, gpu: Device, base: int, pairs: int, seed: int) -> None:
        self.whole(base, pairs * 16, gpu).reset(seed, pairs * 16)
        self.spend(pairs * 16, gpu.speeds.memory_gbps * 1e9)

    def check(self, gpu: Device, base: int, pairs: int, seed: int, wrong: int) -> None:
        self.add(gpu, wrong, [self.whole(base, pairs * 16, gpu).differences(pairs, seed)])
        self.spend(pairs * 16, gpu.speeds.memory_gbps * 1e9)

    def multiply(self, blocks: int, threads: int, ptx: str, gpu: Device, data: int, rounds: int, tally: int) -> None:
        instruction, size, operations = next(product for product in _PRODUCTS if f" {product[0]}." in ptx)
        right = _is_right(self.whole(data, size, gpu).read(0, size), rounds, instruction)
        counts = []
        for sm in range(gpu.speeds.sms):
            ran = len(range(sm, blocks, gpu.speeds.sms)) * threads
            counts += [ran, ran if not right else int(sm == 5 and gpu.card["state"] == "miscomputing")]
        self.add(gpu, tally, counts)
        self.spend(blocks * threads // 32 * rounds * operations, gpu.speeds.tensor_tflops * 1e12)

    def heat(self, blocks: int, threads: int, gpu: Device, data: int, rounds: int, digests: int) -> None:
        halves, warps = self.whole(data, 2048, gpu).read(0, 2048), blocks * threads // 32
        warp = struct.pack("32I", *(zlib.crc32(halves, lane) for lane in range(32)))
        last = warp[::-1] if gpu.card["state"] == "miscomputing" else warp
        self.whole(digests, warps * 128, gpu).written[0] = warp * (warps - 1) + last
        self.spend(warps * rounds * 32768, gpu.speeds.tensor_tflops * 1e12)

    def add(self, gpu: Device, address: int, counts: list[int]) -> None:
        buffer, offset = self.buffer(address, 4 * len(counts), gpu)
        layout = f"{len(counts)}I"
        before = struct.unpack(layout, buffer.read(offset, 4 * len(counts)))
        buffer.written[offset] = struct.pack(layout, *((before[at] + count) % 2**32 for at, count in enumerate(counts)))

    @_c(c_void_p, c_void_p)
    def cuMemGetInfo_v2(self, free: int, total: int) -> None:
        gpu = self.gpu()
        _put(c_size_t, free, gpu.total - gpu.used)
        _put(c_size_t, total, gpu.total)

    @_c(c_void_p, c_size_t)
    def cuMemAlloc_v2(self, address: int, size: int) -> None:
        gpu = self.gpu()
        _require(size)
        _require(gpu.used + size <= gpu.total, "OUT_OF_MEMORY")
        gpu.used += size
        _put(c_uint64, address, self.keep(Buffer(size, gpu)))

    @_c(c_void_p, c_size_t, c_uint)
    def cuMemHostAlloc(self, address: int, size: int, flags: int) -> None:
        self.gpu()
        _require(size and not flags)
        _put(c_void_p, address, self.keep(Buffer(size, None)))

    @_c(c_uint64, c_ubyte, c_size_t)
    def cuMemsetD8_v2(self, address: int, value: int, size: int) -> None:
        _require(not value)
        self.whole(address, size, self.gpu()).reset()

    @_c(c_uint64, c_void_p, c_size_t)
    def cuMemcpyHtoD_v2(self, address: int, host: int, size: int) -> None:
        gpu = self.gpu()
        _require(host)
        if host in self.objects:
            self.whole(address, size, gpu).copy(self.whole(host, size, None), size)
        else:
            buffer, offset = self.buffer(address, size, gpu)
            buffer.written[offset] = ctypes.string_at(host, size)
        self.spend(size, self.pcie_gbps(gpu) * 1e9)

    @_c(c_void_p, c_uint64, c_size_t)
    def cuMemcpyDtoH_v2(self, host: int, address: int, size: int) -> None:
        gpu = self.gpu()
        _require(host)
        if host in self.objects:
            self.whole(host, size, None).copy(self.whole(address, size, gpu), size)
        else:
            buffer, offset = self.buffer(address, size, gpu)
            ctypes.memmove(host, buffer.read(offset, size), size)
        self.spend(size, self.pcie_gbps(gpu) * 1e9)

    @_c(c_uint64, c_void_p, c_uint64, c_void_p, c_size_t)
    def cuMemcpyPeer(self, to: int, to_context: int, address: int, context: int, size: int) -> None:
        self.gpu()
        source, target = self.context(context), self.context(to_context)
        self.whole(to, size, target).copy(self.whole(address, size, source), size)
        through_host = min(self.pcie_gbps(source), self.pcie_gbps(target)) * 0.8
        self.spend(size, (source.speeds.peer_gbps if target in source.peers else through_host) * 1e9)

    def pcie_gbps(self, gpu: Device) -> float:
        try:
            with open(f"{self.root}/sys/bus/pci/devices/{gpu.card['address']}/current_link_width") as file:
                return gpu.speeds.pcie_gbps * min(16, int(file.read())) / 16
        except OSError:
            return gpu.speeds.pcie_gbps

    @_c()
    def nvmlInit_v2(self) -> None:
        """NVML answers only for what cuInit found, which is all that the load test asks about."""

    @_c(c_char_p, c_void_p)
    def nvmlDeviceGetHandleByUUID(self, uuid: bytes, handle: int) -> int:
        for index, device in enumerate(self.devices):
            if device.uuid == uuid.decode():
                _put(c_void_p, handle, index + _DEVICES)
                return 0
        return _NVML_NOT_FOUND

    @_c(c_void_p, c_void_p, c_void_p)
    def nvmlDeviceGetComputeRunningProcesses_v2(self, handle: int, count: int, listing: int) -> int:
        _require(count)
        room, processes = c_uint.from_address(count).value, self.device(handle).processes
        _require(listing or not room)
        _put(c_uint, count, processes)
        return _NVML_INSUFFICIENT_SIZE if processes > room else 0


@functools.cache
def _is_right(data: bytes, rounds: int, instruction: str) -> bool:
    """Multiply the matrices that the host sent, and compare with the answer that it sent."""
    if instruction == "fma":
        return all(rounds * one * other == answer for one, other, answer in struct.iter_unpack("3f4x", data))
    wmma = instruction == "wmma"
    a: dict[tuple[int, int], float] = {}
    b: dict[tuple[int, int], float] = {}
    want: dict[tuple[int, int], float] = {}
    if wmma:
        values = struct.unpack("512e256f", data)
        for at in range(256):
            row, column = divmod(at, 16)
            a[row, column], b[column, row], want[row, column] = values[at::256]
    for lane, values in enumerate(() if wmma else struct.iter_unpack("12e8x4f", data)):
        group, pair = lane // 4, lane % 4 * 2
        for at in range(8):
            a[group + 8 * (at // 2 % 2), pair + at % 2 + 8 * (at // 4)] = values[at]
        for at in range(4):
            b[pair + at % 2 + 8 * (at // 2), group] = values[8 + at]
            want[group + 8 * (at // 2), pair + at % 2] = values[12 + at]
    return all(rounds * sum(a[i, k] * b[k, j] for k in range(16)) == answer for (i, j), answer in want.items())


class Library:
    """What ctypes.CDLL would return, and the simulated clock."""

    def __init__(self, root: str) -> None:
        self._driver = Driver(root)
        for name, prototype in _C_CALLS.items():
            setattr(self, name, prototype(functools.partial(self._call, name)))

    def clock(self) -> float:
        return self._driver.seconds

    def _call(self, name: str, *arguments: object) -> int:
        try:
            return getattr(self._driver, name)(*arguments) or 0
        except Refusal as refusal:
            return ERRORS[refusal.args[0]]
        except Exception:  # ctypes would print it, and return whatever is in the register.
            return ERRORS["UNKNOWN"]
