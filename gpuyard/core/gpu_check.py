"""The check that stops a job without its GPUs, ahead of its command. Pure."""

import re
from collections.abc import Sequence

from gpuyard.core import shell
from gpuyard.core.run import Job

# Of Kubernetes's resources, those that bring NVIDIA's or AMD's devices. Others, such as TPUs, are not checked.
_VENDORS = {
    "nvidia": re.compile(r"nvidia\.com/(gpu|mig-.*)(\.shared)?"),
    "amd": re.compile(r"amd\.com/gpu"),
}
# The line that a failed check prints, and leaves as its pod's termination message.
_REASON = re.compile(r"gpuyard: (\S+ (?:has no|cannot) .*)")
# NGC's images turn on CUDA's forward compatibility here. Their entrypoint or a login shell would, but neither is run.
_NGC = "[ ! -r /etc/shinit_v2 ] || command . /etc/shinit_v2 < /dev/null"

_fragment = shell.fragments_beside(__file__)


def lines(job: Job, in_pod: bool = False) -> list[str]:
    """POSIX sh, for after the job's variables. In a pod, the resource's name says whose devices must be there."""
    if not job.resources.gpus_per_node:
        return []
    resource = job.resources.gpu_resource or ""
    vendor = next((name for name, pattern in _VENDORS.items() if pattern.fullmatch(resource)), "")
    if "/" in resource and not vendor and not resource.startswith(("nvidia.com/", "amd.com/")):
        return []
    code = [line for line in _fragment("gpu_check.sh").splitlines() if not line.lstrip().startswith("#")]
    compatibility = [_NGC] if job.image else []
    return [*compatibility, *code, f"_check_gpus {shell.word(vendor if in_pod else '')}"]


def checked(job: Job, command: Sequence[str]) -> list[str]:
    """A pod's `command` behind the check, for a backend that has no task script."""
    check = lines(job, in_pod=True)
    return ["/bin/sh", "-c", "\n".join([*check, 'exec "$@"']), "sh", *command] if check else list(command)


def reason(said: str) -> str:
    """Why a job could not start, from its last output or its pod's termination message. Empty if that does not say."""
    found = _REASON.search(said)
    return found[1].rstrip(".") if found else ""
