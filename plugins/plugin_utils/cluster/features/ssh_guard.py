"""Users reach a compute node by SSH only while they have a job there, and then as part of that job.

The role only installs the package. The action `_ssh_guard_trial` does the rest, once slurm.conf is in force.
"""

import re
from typing import Any

from ....module_utils.common.errors import GpuyardError
from .feature import Groups, Place, SlurmNeeds, Variables
from .users import declared


def for_host(variables: Variables, place: Place) -> dict[str, Any] | None:
    if not _is_on(variables):
        return None
    groups = variables["gpuyard_ssh_guard_admin_groups"]
    for group in groups:
        if not re.fullmatch(r"\w[\w.@ -]*", group):
            raise GpuyardError(f'gpuyard_ssh_guard_admin_groups: "{group}" is no name of a group. Correct it.')
    # An image may become any kind of host.
    if "compute" not in place.host_groups or (len(place.host_groups) > 1 and not place.baking):
        return None
    data = {"groups": groups, "node": place.node_names.get(place.host, place.host)}
    return {**data, "by_default": True} if variables["gpuyard_ssh_guard"] is None else data


def for_slurm(variables: Variables, groups: Groups) -> SlurmNeeds | None:
    return SlurmNeeds(flags={"PrologFlags": ["Contain"]}) if _is_on(variables) else None


def _is_on(variables: Variables) -> bool:
    """Unset, it is on where gpuyard hands out keys: they would open every node, and all its GPUs, to their users."""
    if variables["gpuyard_ssh_guard"] is not None:
        return bool(variables["gpuyard_ssh_guard"])
    return any(user["state"] == "present" and user["ssh_keys"] for user in declared(variables))
