"""The choices that the command and the playbook have in common, and which backend takes which."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, fields
from pathlib import Path

from ansible_collections.gpuyard.cluster.plugins.module_utils.common.errors import GpuyardError

from gpuyard.core.pod_patch import read_patch
from gpuyard.core.run import Placement, Pod, Target
from gpuyard.formats.pipelines.run.as_run import Everywhere

BACKENDS = ("docker", "slurm", "sge", "argo", "modelhub")
# These are reached through a shell, and keep their artifacts in the work folder.
ON_A_HOST = ("docker", "slurm", "sge")

_OURS = (*ON_A_HOST, "argo")
_ONLY_ON: Mapping[str, Sequence[str]] = {
    **dict.fromkeys(("host", "user"), ON_A_HOST),
    **dict.fromkeys(("folder", "time", "secrets", "resume", "wait"), _OURS),
    **dict.fromkeys(("partition", "account"), ("slurm", "sge")),
    **dict.fromkeys(("qos", "cluster"), ("slurm",)),
    **dict.fromkeys(("namespace", "kubeconfig", "kube_context", "service_account", "pull_secrets"), ("argo",)),
    "pod_patch": ("argo",),
    **dict.fromkeys(("insecure", "ca_file", "request_timeout"), ("modelhub",)),
}


@dataclass(frozen=True)
class Options:
    backend: str = "docker"
    host: str | None = None
    user: str | None = None
    jump_host: str | None = None
    ssh_port: int | None = None
    ssh_key: str | None = None
    project: str | None = None
    zone: str | None = None
    bucket: str | None = None
    max_vms: int | None = None
    folder: str | None = None
    # For each stage, in seconds.
    time: int | None = None
    secrets: Sequence[str] = ()
    # None starts afresh, and "" goes on from the pipeline's newest run on the target.
    resume: str | None = None
    # None waits wherever that can be done.
    wait: bool | None = None
    partition: str | None = None
    account: str | None = None
    qos: str | None = None
    cluster: str | None = None
    namespace: str | None = None
    kubeconfig: str | None = None
    kube_context: str | None = None
    service_account: str | None = None
    pull_secrets: Sequence[str] = ()
    pod_patch: Path | None = None
    pyproject: Path | None = None
    insecure: bool = False
    ca_file: Path | None = None
    request_timeout: float | None = None

    def check(self, spelt: Callable[[str], str]) -> None:
        """`spelt` gives the flag or variable that sets a field."""
        if self.backend in ("k8s", "kubernetes"):
            raise GpuyardError(
                f"{spelt('backend')}: Kubernetes alone cannot hold a stage back until another has ended. "
                "Choose argo, which runs on it."
            )
        if self.backend in ("local", "gce"):
            raise GpuyardError(
                f"{spelt('backend')}: {self.backend} cannot hand artifacts from one stage's container to the next. "
                f"Choose docker, with {spelt('host')} for another machine."
            )
        if self.backend not in BACKENDS:
            raise GpuyardError(f'{spelt("backend")} is "{self.backend}". Choose from: {", ".join(BACKENDS)}.')
        faults = [
            f"{spelt(name)} is for {' or '.join(backends)}, and {spelt('backend')} is {self.backend}. Change one."
            for name, backends in _ONLY_ON.items()
            if self.backend not in backends and (getattr(self, name) or (name == "resume" and self.resume == ""))
        ]
        if self.insecure and self.ca_file:
            faults.append(f"{spelt('insecure')} would make {spelt('ca_file')} pointless. Keep one.")
        if faults:
            raise GpuyardError("\n".join(faults))

    @property
    def target(self) -> Target:
        return Target(**{each.name: getattr(self, each.name) for each in fields(Target)})

    @property
    def everywhere(self) -> Everywhere:
        patch = read_patch(self.pod_patch) if self.pod_patch else {}
        pod = Pod(self.service_account, pull_secrets=tuple(self.pull_secrets), patch=patch)
        return Everywhere(Placement(self.partition, self.account, self.qos), self.time, pod, tuple(self.secrets))
