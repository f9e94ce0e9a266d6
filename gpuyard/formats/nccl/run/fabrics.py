"""What each kind of network needs in a job's environment. Pure."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from gpuyard.core.run import JOB_ID, Mount

_TCPX_LIBRARIES = "/var/lib/tcpx/lib64"
# The prolog of the role tcpx makes this folder for each job on several nodes.
_TCPX_SOCKETS = f"/run/tcpx-{JOB_ID}"


@dataclass(frozen=True)
class Profile:
    environment: Mapping[str, str | None] = field(default_factory=dict)
    prepend: Mapping[str, str] = field(default_factory=dict)
    mounts: tuple[Mount, ...] = ()


# In one NVLink domain, such as an NVL72 rack, nodes would talk over NVLink whatever network is named.
_NO_NVLINK = {"NCCL_MNNVL_ENABLE": "0"}

# Naming the network makes NCCL fail where it would fall back to sockets. Ports, the GID index and the traffic class
# differ by site, and a wrong guess is worse than NCCL's own choice.
_VERBS = Profile({"NCCL_NET": "IB", **_NO_NVLINK})

_TCPX = Profile(
    environment={
        "USE_TCPX": "yes",
        "NCCL_NET": "GPUDirectTCPX_v7",
        "NCCL_SOCKET_IFNAME": "enp0s12",
        "NCCL_GPUDIRECTTCPX_CTRL_DEV": "enp0s12",
        "NCCL_GPUDIRECTTCPX_SOCKET_IFNAME": "enp6s0,enp12s0,enp134s0,enp140s0",
        "NCCL_CROSS_NIC": "0",
        "NCCL_ALGO": "Ring",
        "NCCL_PROTO": "Simple",
        "NCCL_NSOCKS_PERTHREAD": "4",
        "NCCL_SOCKET_NTHREADS": "1",
        "NCCL_MAX_NCHANNELS": "12",
        "NCCL_MIN_NCHANNELS": "12",
        "NCCL_DYNAMIC_CHUNK_SIZE": "524288",
        "NCCL_P2P_NET_CHUNKSIZE": "524288",
        "NCCL_P2P_PCI_CHUNKSIZE": "524288",
        "NCCL_P2P_NVL_CHUNKSIZE": "1048576",
        "NCCL_BUFFSIZE": "4194304",
        "NCCL_NET_GDR_LEVEL": "PIX",
        "NCCL_P2P_PXN_LEVEL": "0",
        "NCCL_GPUDIRECTTCPX_UNIX_CLIENT_PREFIX": _TCPX_SOCKETS,
        "NCCL_GPUDIRECTTCPX_PROGRAM_FLOW_STEERING_WAIT_MICROS": "1000000",
        "NCCL_GPUDIRECTTCPX_FORCE_ACK": "0",
        "NCCL_GPUDIRECTTCPX_TX_COMPLETION_NANOSLEEP": "1000",
    },
    prepend={"LD_LIBRARY_PATH": _TCPX_LIBRARIES},
    mounts=(Mount(_TCPX_LIBRARIES, _TCPX_LIBRARIES), Mount(_TCPX_SOCKETS, _TCPX_SOCKETS)),
)

FABRICS = {
    "auto": Profile(),
    "infiniband": _VERBS,
    "roce": _VERBS,
    # Current releases of aws-ofi-nccl tune themselves. This only keeps libfabric from settling for TCP.
    "efa": Profile({"FI_PROVIDER": "efa", **_NO_NVLINK}),
    "tcpx": _TCPX,
    # For nodes whose RDMA ports are not meant for NCCL.
    "sockets": Profile({"NCCL_NET": "Socket", **_NO_NVLINK}),
}


def profile(fabric: str, nodes: int, gpus_per_node: int) -> Profile:
    if fabric != "tcpx":
        return FABRICS[fabric] if nodes > 1 else Profile()
    scratch = (Mount("/var/tmp", "/var/tmp"),)
    if nodes == 1:
        # No RxDM runs for one node, and images made for these machines may name the plugin themselves.
        return Profile({"USE_TCPX": "no", "NCCL_NET": None}, mounts=scratch)
    # Only for the whole machine: with fewer GPUs, Slurm's own value is the one that names those granted.
    visible = {"CUDA_VISIBLE_DEVICES": "0,1,2,3,4,5,6,7"} if gpus_per_node == 8 else {}
    return Profile({**_TCPX.environment, **visible}, _TCPX.prepend, scratch + _TCPX.mounts)
