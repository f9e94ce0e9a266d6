"""Published bus bandwidths for known platforms. Only a figure that its source uses as a limit is a floor."""

from dataclasses import dataclass

from .results import counted, size_text

_GIB = 1 << 30
_AZURE = "Azure/azurehpc-health-checks, conf/"
_AWS = "AWS ParallelCluster's NCCL test"
_GOOGLE = "GoogleCloudPlatform/cluster-toolkit, examples/"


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
    def conditions(self) -> str:
        return f"{self.operation} with {self.ranks} ranks on {counted(self.nodes, 'node')} at {size_text(self.size)}"


@dataclass(frozen=True)
class Platform:
    description: str
    floor: Figure | None = None
    # What somebody saw once. It is shown, and never judged by.
    measured: Figure | None = None


PLATFORMS = {
    "a100": Platform("8 A100 with NVLink", floor=Figure(228, "all_reduce", 1, 8, 16 * _GIB, _AZURE)),
    "h100": Platform("8 H100 with NVLink", floor=Figure(460, "all_reduce", 1, 8, 16 * _GIB, _AZURE)),
    "mi300x": Platform("8 MI300X", floor=Figure(314, "all_reduce", 1, 8, 16 * _GIB, _AZURE)),
    "p4d": Platform("AWS p4d with EFA", floor=Figure(26, "all_reduce", 2, 16, _GIB, _AWS)),
    "p5": Platform("AWS p5 with EFA", floor=Figure(250, "all_reduce", 2, 16, _GIB, _AWS)),
    "a3-high": Platform("Google A3 High with TCPX", measured=Figure(85, "all_reduce", 2, 16, 8 * _GIB, _GOOGLE)),
    "a3-mega": Platform("Google A3 Mega", measured=Figure(189, "all_gather", 2, 16, 8 * _GIB, _GOOGLE)),
    "a3-ultra": Platform("Google A3 Ultra", measured=Figure(330, "all_gather", 2, 16, 8 * _GIB, _GOOGLE)),
}
