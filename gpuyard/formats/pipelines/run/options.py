"""The options of `pipeline start` and of the role, and which backend takes which."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

from ansible_collections.gpuyard.cluster.plugins.module_utils.common.errors import GpuyardError

from gpuyard.client.backends import (
    BACKENDS,
    DEFAULT_ENGINE,
    Needs,
    backends_for,
    backends_taking,
    capabilities,
    require,
)
from gpuyard.core.pod_patch import read_patch
from gpuyard.core.run import Placement, Pod, Target
from gpuyard.formats.pipelines.run.as_run import Everywhere

NEEDS = Needs("a pipeline", ("after", "artifacts"))
# A service that takes the whole pipeline. It is chosen with --backend, but is no backend of ours.
MODELHUB = "modelhub"

_FOR_MODELHUB = ("insecure", "ca_file", "request_timeout")
_TARGET_FIELDS = [each.name for each in fields(Target)]
_JOB_OPTIONS = {
    **{name: f"placement.{name}" for name in ("partition", "account", "qos")},
    **{name: f"pod.{name}" for name in ("service_account", "pull_secrets")},
    "pod_patch": "pod.patch",
}


def backends() -> list[str]:
    """Return the choices for --backend. The first, a container engine, is the default."""
    return [*sorted(backends_for(NEEDS), key=lambda name: name != DEFAULT_ENGINE), MODELHUB]


def taking(option: str) -> list[str]:
    """Return the backends on which a field of Options, or of its target, has an effect."""
    ours = backends()[:-1]
    if option in _JOB_OPTIONS:
        return [name for name in ours if capabilities(name).has(_JOB_OPTIONS[option])]
    if option == "user" or (option in _TARGET_FIELDS and option not in ("backend", "folder")):
        return backends_taking("host" if option == "user" else option, ours)
    return [MODELHUB] if option in _FOR_MODELHUB else backends() if option in ("backend", "pyproject") else ours


@dataclass(frozen=True, kw_only=True)
class Options:
    target: Target
    user: str | None = None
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
    service_account: str | None = None
    pull_secrets: Sequence[str] = ()
    pod_patch: Path | None = None
    pyproject: Path | None = None
    insecure: bool = False
    ca_file: Path | None = None
    request_timeout: float | None = None

    @classmethod
    def read(cls, spell: Callable[[str], str], **given: Any) -> "Options":
        """Check and gather the fields of Options and of Target. `spell` gives the flag or variable that sets one."""
        backend = given["backend"]
        if backend in BACKENDS:
            require(NEEDS, backend)
        elif backend != MODELHUB:
            raise GpuyardError(f'{spell("backend")} is "{backend}". Choose from: {", ".join(backends())}.')
        faults = [
            f"{spell(name)} is for {' or '.join(taking(name))}, and {spell('backend')} is {backend}. Change one."
            for name, value in given.items()
            if (value or (name, value) == ("resume", "")) and backend not in taking(name)
        ]
        if given.get("insecure") and given.get("ca_file"):
            faults.append(f"{spell('insecure')} would make {spell('ca_file')} pointless. Keep one.")
        if faults:
            raise GpuyardError("\n".join(faults))
        target = Target(**{name: value for name in _TARGET_FIELDS if (value := given.pop(name, None))})
        return cls(target=target, **given)

    @property
    def everywhere(self) -> Everywhere:
        patch = read_patch(self.pod_patch) if self.pod_patch else {}
        pod = Pod(self.service_account, pull_secrets=tuple(self.pull_secrets), patch=patch)
        return Everywhere(Placement(self.partition, self.account, self.qos), self.time, pod, tuple(self.secrets))
