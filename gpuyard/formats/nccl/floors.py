"""Bus bandwidths for known platforms. A floor is its source's own limit, or a stated share of its measurement."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field

from ansible_collections.gpuyard.cluster.plugins.module_utils.common.sizes import size_text

from gpuyard.formats.nccl.results import counted

_GIB = 1 << 30
_AZURE = "Azure/azurehpc-health-checks, conf/"
_AWS = "AWS ParallelCluster's NCCL test"
_GOOGLE = "GoogleCloudPlatform/cluster-toolkit, examples/"
_NVIDIA = "NVIDIA/nccl-tests#212"
_BEKMAN = "stas00/ml-engineering, network/README.md"
# Azure's floor for H200 is 91% of what _BEKMAN measured on one. A derived floor leaves about that much room.
_DERIVED_PERCENT = 90
_NO_SHARP = {"NCCL_NVLS_ENABLE": "0"}


@dataclass(frozen=True)
class Figure:
    """A bus bandwidth in GB/s, with the run that it holds for."""

    busbw: float
    operation: str
    nodes: int
    ranks: int
    size: int
    source: str

    @property
    def gpus_per_node(self) -> int:
        return self.ranks // self.nodes

    @property
    def conditions(self) -> str:
        return f"{self.operation} with {self.ranks} ranks on {counted(self.nodes, 'node')} at {size_text(self.size)}"


@dataclass(frozen=True)
class Platform:
    description: str
    floor: Figure | None = None
    # What somebody saw once. It is shown, and never judged by.
    measured: Figure | None = None
    # What the figure was taken with.
    environment: Mapping[str, str] = field(default_factory=dict)


def _one_node(busbw: float, gib: int, source: str) -> Figure:
    return Figure(busbw, "all_reduce", 1, 8, gib * _GIB, source)


def _derived(measured: float, gib: int, source: str) -> Figure:
    floor = math.floor(measured * _DERIVED_PERCENT / 100)
    return _one_node(floor, gib, f"{_DERIVED_PERCENT}% of the {measured:g} GB/s in {source}")


PLATFORMS = {
    "a100": Platform("8 A100 with NVLink", _one_node(228, 16, _AZURE)),
    "a100-40gb": Platform("8 A100 of 40 GB with NVLink", _one_node(228, 8, _AZURE)),
    "h100": Platform("8 H100 with NVLink", _one_node(460, 16, _AZURE)),
    "h100-no-sharp": Platform("8 H100 without NVLink SHARP", _derived(370, 16, _NVIDIA), environment=_NO_SHARP),
    "h200": Platform("8 H200 with NVLink", _one_node(431, 16, _AZURE)),
    "h200-no-sharp": Platform("8 H200 without NVLink SHARP", _derived(365.6, 8, _BEKMAN), environment=_NO_SHARP),
    "b200": Platform("8 B200 with NVLink", _derived(838, 8, _BEKMAN)),
    "b200-no-sharp": Platform("8 B200 without NVLink SHARP", _derived(682.2, 8, _BEKMAN), environment=_NO_SHARP),
    "mi300x": Platform("8 MI300X", _one_node(314, 16, _AZURE), environment={"HSA_NO_SCRATCH_RECLAIM": "1"}),
    "p4d": Platform("AWS p4d with EFA", floor=Figure(26, "all_reduce", 2, 16, _GIB, _AWS)),
    "p5": Platform("AWS p5 with EFA", floor=Figure(250, "all_reduce", 2, 16, _GIB, _AWS)),
    "a3-high": Platform("Google A3 High with TCPX", measured=Figure(85, "all_reduce", 2, 16, 8 * _GIB, _GOOGLE)),
    "a3-mega": Platform("Google A3 Mega", measured=Figure(189, "all_gather", 2, 16, 8 * _GIB, _GOOGLE)),
    "a3-ultra": Platform("Google A3 Ultra", measured=Figure(330, "all_gather", 2, 16, 8 * _GIB, _GOOGLE)),
}
