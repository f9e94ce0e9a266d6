"""Every backend, by the name that --backend takes. To add one, add its line to BACKENDS."""

import importlib
from collections.abc import Iterable

from ansible_collections.gpuyard.cluster.plugins.module_utils.common.errors import GpuyardError

from gpuyard.backends import argo, docker, gce, kubernetes, local, sge, slurm
from gpuyard.backends.base import Backend
from gpuyard.core.capabilities import Capabilities, Needs, describe
from gpuyard.core.run import Target
from gpuyard.target.transports import Transport

BACKENDS: dict[str, Capabilities] = {
    "slurm": slurm.CAPABILITIES,
    "sge": sge.CAPABILITIES,
    "docker": docker.CAPABILITIES,
    "local": local.CAPABILITIES,
    "k8s": kubernetes.CAPABILITIES,
    "argo": argo.CAPABILITIES,
    "gce": gce.CAPABILITIES,
}
# Where a command goes by default, which backend runs this machine's own processes, and which its containers.
DEFAULT_BACKEND, THIS_MACHINE, DEFAULT_ENGINE = Target.backend, "local", "docker"


def capabilities(backend: str) -> Capabilities:
    if backend not in BACKENDS:
        raise GpuyardError(f'There is no backend "{backend}". Choose from: {", ".join(BACKENDS)}.')
    return BACKENDS[backend]


def has(backend: str, name: str) -> bool:
    """Capabilities.has for a record's backend, which may be none of ours, as that of an imported run is."""
    return backend in BACKENDS and BACKENDS[backend].has(name)


def load(transport: Transport, target: Target) -> Backend:
    """Import the target's backend, and build it. A submission to one backend never waits for another to load."""
    module, _, name = capabilities(target.backend).implementation.partition(":")
    backend: Backend = getattr(importlib.import_module(module), name)(transport, target)
    return backend


def backends_for(needs: Needs) -> list[str]:
    return [name for name, each in BACKENDS.items() if not needs.lacking(each)]


def backends_taking(target_field: str, among: Iterable[str] | None = None) -> list[str]:
    return [name for name in among or BACKENDS if target_field in BACKENDS[name].target_fields]


def require(needs: Needs, backend: str) -> None:
    """Refuse a backend that lacks what a format needs, and name only those that have all of it."""
    choice = f"Choose from: {', '.join(backends_for(needs))}."
    if backend not in BACKENDS:
        raise GpuyardError(f'There is no backend "{backend}". {choice}')
    if lacking := needs.lacking(BACKENDS[backend]):
        needed = " and ".join(map(describe, lacking))
        raise GpuyardError(f"{BACKENDS[backend].title} cannot run {needs.what}, which needs {needed}. {choice}")
