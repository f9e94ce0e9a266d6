"""The RDMA packages, and the health check of a node's ports."""

import re
from typing import Any

from ....module_utils.common.errors import GpuyardError
from .feature import Place, Variables

_PACKAGES = {
    "debian": ["rdma-core", "ibverbs-providers", "ibverbs-utils", "infiniband-diags"],
    "el": ["rdma-core", "libibverbs", "libibverbs-utils", "infiniband-diags"],
}


def for_host(variables: Variables, place: Place) -> dict[str, Any] | None:
    if not variables["gpuyard_fabric"] or "compute" not in place.host_groups:
        return None
    ignored = [name.strip() for name in variables["gpuyard_fabric_ignore"] or []]
    for name in ignored:
        if not re.fullmatch(r"[\w.:*?-]+", name):
            raise GpuyardError(
                f'gpuyard_fabric_ignore: found "{name}". Give an adapter, a port or a PCI address as `gpuyard detect` '
                "prints it, such as mlx5_2, mlx5_2:1 or 0000:29:00.*."
            )
    return {"packages": _PACKAGES, "ignore": ignored}
