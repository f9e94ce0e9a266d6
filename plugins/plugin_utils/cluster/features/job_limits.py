"""Unlimited locked memory, which RDMA needs, and shared memory that outlives its owner's logout."""

from typing import Any

from ....module_utils.common.errors import GpuyardError
from ..values import conf_values
from .feature import Groups, Place, SlurmNeeds, Variables

_EVERYWHERE = {
    "/etc/security/limits.d/90-gpuyard.conf": "* - memlock unlimited\nroot - memlock unlimited",
    "/etc/systemd/logind.conf.d/90-gpuyard.conf": "[Login]\nRemoveIPC=no",
}
_ON_COMPUTE = {"/etc/systemd/system/slurmd.service.d/gpuyard-limits.conf": "[Service]\nLimitMEMLOCK=infinity"}


def for_host(variables: Variables, place: Place) -> dict[str, Any] | None:
    if not variables["gpuyard_job_limits"] or place.baking or not (place.is_login or "compute" in place.host_groups):
        return None
    files = _EVERYWHERE | (_ON_COMPUTE if "compute" in place.host_groups else {})
    return {"files": files, "watched": list(files)}


def for_slurm(variables: Variables, groups: Groups) -> SlurmNeeds | None:
    if not variables["gpuyard_job_limits"]:
        return None
    own = {key.lower(): values for key, values in conf_values("", variables["slurm_conf_extra"], []).items()}
    # Slurm heeds only one of the two keys.
    passed_on = {name.strip() for value in own.get("propagateresourcelimits", ()) for name in value.upper().split(",")}
    if passed_on & {"ALL", "MEMLOCK", "RLIMIT_MEMLOCK"}:
        raise GpuyardError(
            "slurm_conf_extra: PropagateResourceLimits would give jobs the submitter's MEMLOCK, against "
            "gpuyard_job_limits. List the limits to pass on without it, or remove the key."
        )
    excepted = [value.upper() for value in own.get("propagateresourcelimitsexcept", ())]
    if passed_on or "ALL" in excepted:
        return None
    return SlurmNeeds(flags={"PropagateResourceLimitsExcept": ["MEMLOCK"]})
