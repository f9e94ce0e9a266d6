"""Every backend, by the name that --backend takes."""

from collections.abc import Callable

from gpuyard.backends.base import Backend
from gpuyard.backends.slurm.backend import Slurm
from gpuyard.core.run import Target
from gpuyard.target.transports import Transport


def _docker(transport: Transport, target: Target) -> Backend:
    # Imported here, so that a submission to Slurm does not wait for it to load.
    from gpuyard.backends.docker.backend import Docker

    return Docker(transport)


def _local(transport: Transport, target: Target) -> Backend:
    from gpuyard.backends.local.backend import LocalProcesses

    return LocalProcesses(transport)


def _grid_engine(transport: Transport, target: Target) -> Backend:
    from gpuyard.backends.sge.backend import GridEngine

    return GridEngine(transport)


def _gce(transport: Transport, target: Target) -> Backend:
    from gpuyard.backends.gce.backend import Gce

    return Gce(target)


def _argo(transport: Transport, target: Target) -> Backend:
    from gpuyard.backends.argo.backend import Argo

    return Argo(target)


def _kubernetes(transport: Transport, target: Target) -> Backend:
    from gpuyard.backends.kubernetes.backend import Kubernetes

    return Kubernetes(transport, target)


# These are reached through a kubeconfig, and their work folder is on this machine.
ON_KUBERNETES = ("k8s", "argo")
# Their jobs write straight to the work folder.
WITH_WORK_FOLDER = ("slurm", "docker", "local", "sge")

BACKENDS: dict[str, Callable[[Transport, Target], Backend]] = {
    "slurm": lambda transport, target: Slurm(transport, target.cluster),
    "sge": _grid_engine,
    "docker": _docker,
    "local": _local,
    "k8s": _kubernetes,
    "argo": _argo,
    "gce": _gce,
}
