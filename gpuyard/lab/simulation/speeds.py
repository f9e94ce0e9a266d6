"""The made-up speeds of simulated cards. It is copied to nodes, so it imports nothing of ours."""

from __future__ import annotations

import zlib
from typing import NamedTuple


class Speeds(NamedTuple):
    # A compute capability such as "90", or an AMD architecture.
    generation: str
    sms: int
    memory_gbps: float
    tensor_tflops: float
    pcie_gbps: float
    # To another card of the model, or 0 if its copies go through the host.
    peer_gbps: float


_MODELS = {
    "NVIDIA GeForce RTX 4090": Speeds("89", 128, 920, 165, 24, 0),
    "Tesla T4": Speeds("75", 40, 260, 50, 12, 10),
    "NVIDIA L40S": Speeds("89", 142, 740, 330, 24, 22),
    "NVIDIA A100-SXM4-40GB": Speeds("80", 108, 1400, 295, 24, 270),
    "NVIDIA A100-SXM4-80GB": Speeds("80", 108, 1800, 295, 24, 270),
    "NVIDIA H100 80GB HBM3": Speeds("90", 132, 3120, 640, 52, 370),
    "AMD Instinct MI210": Speeds("gfx90a", 104, 1300, 120, 25, 38),
    "AMD Instinct MI300X": Speeds("gfx942", 304, 4000, 600, 52, 48),
}
_PACE = {"slow": 0.75, "throttled": 0.2}
BROKEN = ("fallen", "needs_reset")


def speeds(name: str, state: str, identity: str) -> Speeds:
    """Each card is up to 2% off its model's figures, and always by the same amount."""
    model = _MODELS[name]
    own = 1 - zlib.crc32(identity.encode()) % 200 / 10_000
    pace = own * _PACE.get(state, 1)
    return model._replace(
        memory_gbps=model.memory_gbps * pace,
        tensor_tflops=model.tensor_tflops * pace,
        pcie_gbps=model.pcie_gbps * own,
        peer_gbps=model.peer_gbps * own,
    )


def chosen(uuids: list[str], variable: str | None) -> list[int]:
    """Apply CUDA_VISIBLE_DEVICES or ROCR_VISIBLE_DEVICES: indexes or starts of UUIDs, up to the first that is wrong."""
    if variable is None:
        return list(range(len(uuids)))
    indexes: list[int] = []
    for word in map(str.strip, variable.split(",")):
        found = [at for at, uuid in enumerate(uuids) if word == str(at) or (len(word) > 4 and uuid.startswith(word))]
        if len(found) != 1 or found[0] in indexes:
            break
        indexes += found
    return indexes
