"""Around each job: the check of its GPUs, local scratch, and folders for the site's own prologs and epilogs."""

import re
from typing import Any

from ....module_utils.cluster.containers.layout import DROP_IN, TESTED_COPY
from ....module_utils.cluster.host.scripts import CHAINED
from ....module_utils.cluster.node.amd_access import RULE
from ....module_utils.common.errors import GpuyardError
from ..values import conf_values
from .feature import Groups, Place, SlurmNeeds, Variables

# No TaskProlog to name the scratch folder: Slurm would look for it inside a pyxis container, and fail the job.
_PROGRAMS = {
    "Prolog": "/usr/local/libexec/gpuyard-job-prolog",
    "Epilog": "/usr/local/libexec/gpuyard-job-epilog",
}
_FOLDERS = {"Prolog": "/etc/slurm/prolog.d", "Epilog": "/etc/slurm/epilog.d"}
_FOR_SCRATCH = [
    "/usr/local/libexec/gpuyard-scratch",
    "/etc/systemd/system/multi-user.target.wants/gpuyard-scratch.service",
    "/etc/tmpfiles.d/gpuyard-scratch.conf",
]


def for_host(variables: Variables, place: Place) -> dict[str, Any] | None:
    keys = _keys(variables)
    if not keys or "compute" not in place.host_groups:
        return None
    scratch = _scratch(variables)
    folders = _FOLDERS if variables["slurm_job_hooks"] else {}
    return {
        "checks": _checks(variables),
        "scratch": scratch,
        "folders": folders,
        "programs": {key: _PROGRAMS[key] for key in keys},
        "chained": CHAINED,
        "pyxis_copy": TESTED_COPY,
        "pyxis_line": DROP_IN,
        "amd_rule": str(RULE),
        "watched": [
            *(_PROGRAMS[key] for key in keys),
            *folders.values(),
            str(RULE),
            *([scratch, *_FOR_SCRATCH] if scratch else []),
        ],
    }


def for_slurm(variables: Variables, groups: Groups) -> SlurmNeeds:
    own = {key.lower(): values for key, values in conf_values("", variables["slurm_conf_extra"], []).items()}
    return SlurmNeeds(
        fixed={key: [_PROGRAMS[key]] for key in _keys(variables)},
        comments=[f"{CHAINED}{key}={value}" for key in _keys(variables) for value in own.get(key.lower(), ())],
    )


def _keys(variables: Variables) -> list[str]:
    # The prolog keeps jobs off a node that has lost pyxis.
    has_pyxis = "pyxis" in (variables["gpuyard_container_runtimes"] or ())
    is_on = _scratch(variables) or variables["slurm_job_hooks"] or _checks(variables) or has_pyxis
    return list(_PROGRAMS) if is_on else []


def _checks(variables: Variables) -> bool:
    return bool(variables["slurm_health_check_interval"])


def _scratch(variables: Variables) -> str:
    path: str = variables["slurm_job_scratch"] or ""
    if path and (not re.fullmatch(r"(/[A-Za-z0-9_][A-Za-z0-9_.+-]*)+/?", path)):
        raise GpuyardError(f'slurm_job_scratch: found "{path}". Give a full path with no spaces, such as /scratch.')
    # A folder of our own, so that nothing of the site's is ever removed or has its mode changed.
    return path and f"{path.rstrip('/')}/gpuyard-jobs"
