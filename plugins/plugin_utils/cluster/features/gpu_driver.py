"""The vendor's packaged GPU driver."""

import re
from typing import Any

from ....module_utils.cluster.gpu_driver.keys import fingerprints
from ....module_utils.cluster.gpu_driver.vendors import Desired
from ....module_utils.common.errors import GpuyardError
from .feature import Place, Variables

_DRIVER = re.compile(r"(nvidia|nvidia-proprietary)-([0-9]{3}\.[0-9]+(?:\.[0-9]+)?)|(amd)-([0-9]+(?:\.[0-9]+){1,3})")
_OLDEST_BRANCH = 570


def for_host(variables: Variables, place: Place) -> dict[str, Any] | None:
    given = variables["gpuyard_driver"]
    if not given or "compute" not in place.host_groups:
        return None
    match = _DRIVER.fullmatch(given)
    if not match:
        raise GpuyardError(
            f'gpuyard_driver: found "{given}". Give the vendor and a whole version, such as nvidia-580.95.05, '
            "nvidia-proprietary-580.95.05 or amd-30.20.1."
        )
    kind, version = filter(None, match.groups())
    if kind != "amd" and int(version[:3]) < _OLDEST_BRANCH:
        raise GpuyardError(f"gpuyard_driver: {version} is older than {_OLDEST_BRANCH}, the first branch that it knows.")
    repository, key = variables["gpuyard_driver_repository"] or "", variables["gpuyard_driver_key"] or ""
    # It is not shown, in case it holds a password.
    if repository and not re.fullmatch(r"https?://[\w.:\[\]-]+(/[\w.~+/-]*)?", repository, re.ASCII):
        raise GpuyardError("gpuyard_driver_repository: give an http or https address, with no login and no query.")
    if key and ("PRIVATE KEY" in key or not fingerprints(key)):
        raise GpuyardError("gpuyard_driver_key: give the text of a public key, as `gpg --armor --export` prints it.")
    desired = Desired(
        vendor=kind.partition("-")[0],
        version=version,
        open_modules=kind != "nvidia-proprietary",
        repository=repository,
        key=key,
        switches=variables["gpuyard_driver_switches"],
        baking=place.baking,
        root="/" if place.baking else variables["gpuyard_hardware_root"],
    )
    return dict(vars(desired))
