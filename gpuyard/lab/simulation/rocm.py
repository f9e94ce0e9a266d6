"""Make PyTorch for CPUs show a simulated tree's AMD cards. It is copied to nodes with its imports.

Every operation really runs, on the CPU and in a few megabytes. Only the clock and the faults are simulated.
"""

from __future__ import annotations

import errno
import json
import os
import time
from pathlib import Path
from types import SimpleNamespace
from typing import Any, NamedTuple

import torch

from .speeds import BROKEN, Speeds, chosen, speeds

_MEMORY = 16 * 2**20
_HOST = -1


class Device(NamedTuple):
    address: str
    state: str
    uuid: str
    speeds: Speeds


class Library(torch.overrides.TorchFunctionMode):  # type: ignore[misc]
    """Sees every call of PyTorch, from its creation on."""

    def __init__(self, root: str) -> None:
        super().__init__()
        self._devices, self._seconds, self._products = _visible(Path(root)), 0.0, 0
        # The index of the GPU that holds each tensor, or _HOST for pinned memory, by the address of its storage.
        self._places: dict[int, int] = {}
        torch.set_num_threads(1)
        torch.version.hip = "simulated"
        torch.cuda.is_available = lambda: bool(self._devices)
        torch.cuda.device_count = lambda: len(self._devices)
        torch.cuda.get_device_properties = self._properties
        torch.cuda.mem_get_info = lambda index: (_MEMORY, _MEMORY)
        torch.cuda.can_device_access_peer = lambda index, other: index != other
        torch.cuda.synchronize = lambda index: None
        # On a CPU it changes nothing, and it imports a compiler that takes more memory than a lab's job has.
        torch.use_deterministic_algorithms = lambda mode, warn_only: None
        self.__enter__()

    def clock(self) -> float:
        return self._seconds

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = dict(kwargs or {})
        place = _HOST if kwargs.pop("pin_memory", False) else None
        if str(kwargs.get("device")).startswith("cuda:"):
            place, kwargs["device"] = int(kwargs["device"][5:]), "cpu"
            if self._devices[place].state in BROKEN:
                raise RuntimeError("HIP error: unspecified launch failure")
        result = function(*args, **kwargs)
        name = getattr(function, "__name__", "")
        if name in ("mm", "repeat"):
            place = self._places[_storage(args[0])]
        if place is not None:
            self._places[_storage(result)] = place
        if name == "mm" and place is not None:
            self._multiplied(self._devices[place], result)
        elif name == "copy_":
            self._copied(*args)
        return result

    def _multiplied(self, device: Device, result: Any) -> None:
        self._seconds += 2 * len(result) ** 3 / (device.speeds.tensor_tflops * 1e12)
        self._products += 1
        if device.state == "miscomputing":
            result[3, self._products % len(result)] += 1
        # Burn-in goes by the real clock, and must not keep a core busy.
        time.sleep(0.005)

    def _copied(self, target: Any, source: Any) -> None:
        places = {self._places[_storage(tensor)] for tensor in (target, source)}
        model = self._devices[max(places)].speeds
        gbps = model.pcie_gbps if _HOST in places else model.peer_gbps if len(places) > 1 else model.memory_gbps / 2
        self._seconds += target.numel() * target.element_size() / (gbps * 1e9)

    def _properties(self, index: int) -> SimpleNamespace:
        device = self._devices[index]
        domain, bus, slot = (int(part, 16) for part in device.address[:-2].split(":"))
        return SimpleNamespace(
            gcnArchName=f"{device.speeds.generation}:sramecc+:xnack-",
            total_memory=_MEMORY,
            pci_domain_id=domain,
            pci_bus_id=bus,
            pci_device_id=slot,
        )


def _storage(tensor: Any) -> int:
    return int(tensor.untyped_storage().data_ptr())


def _visible(root: Path) -> list[Device]:
    state = root / "amd-driver.json"
    uuids = {}
    for file in root.glob("sys/class/kfd/kfd/topology/nodes/*/properties"):
        node = dict(line.split() for line in file.read_text().splitlines())
        uuids[int(node["drm_render_minor"])] = f"GPU-{int(node.get('unique_id', 0)):016x}"
    devices = []
    for card in json.loads(state.read_text()) if state.exists() and _may_open(root / "dev/kfd") else []:
        whole, parts = speeds(card["name"], card["state"], card["address"]), len(card["render_minors"])
        part = whole._replace(memory_gbps=whole.memory_gbps / parts, tensor_tflops=whole.tensor_tflops / parts)
        devices += [
            Device(card["address"], card["state"], uuids.get(minor, ""), part)
            for minor in card["render_minors"]
            if _may_open(root / f"dev/dri/renderD{minor}")
        ]
    visible = os.environ.get("ROCR_VISIBLE_DEVICES")
    return [devices[index] for index in chosen([device.uuid for device in devices], visible)]


def _may_open(path: Path) -> bool:
    """No driver is behind a lab's device files, so any error but a refusal means that the job may use it."""
    try:
        os.close(os.open(path, os.O_RDWR))
    except OSError as error:
        return error.errno not in (errno.EPERM, errno.EACCES)
    return True
