"""The series of packages that Slurm comes in. Those of two series cannot be mixed on a host. Pure."""

from __future__ import annotations

import re

# For each series, the package that holds each piece of Slurm.
SERIES = {
    "Debian's": {
        "sinfo": "slurm-client",
        "slurmctld": "slurmctld",
        "slurmd": "slurmd",
        "slurmdbd": "slurmdbd",
        "pam_slurm_adopt.so": "libpam-slurm-adopt",
        "gpu_nvml.so": "slurm-wlm-nvml-plugin",
        "gpu_rsmi.so": "slurm-wlm-rsmi-plugin",
    },
    "SchedMD's": {
        "sinfo": "slurm-smd-client",
        "slurmctld": "slurm-smd-slurmctld",
        "slurmd": "slurm-smd-slurmd",
        "slurmdbd": "slurm-smd-slurmdbd",
        "pam_slurm_adopt.so": "slurm-smd-libpam-slurm-adopt",
    },
    # EPEL's and SchedMD's have the same names. Each requires its own build of `slurm`, which keeps them apart.
    "RPM": {
        "sinfo": "slurm",
        "slurmctld": "slurm-slurmctld",
        "slurmd": "slurm-slurmd",
        "slurmdbd": "slurm-slurmdbd",
        "pam_slurm_adopt.so": "slurm-pam_slurm",
    },
    "OpenHPC's": {
        "sinfo": "slurm-ohpc",
        "slurmctld": "slurm-slurmctld-ohpc",
        "slurmd": "slurm-slurmd-ohpc",
        "slurmdbd": "slurm-slurmdbd-ohpc",
        "pam_slurm_adopt.so": "slurm-pam_slurm-ohpc",
    },
}
OF_DISTRIBUTION = {"debian": "Debian's", "el": "RPM"}

_NAMES = {
    "debian": {
        "SchedMD's": r"slurm-smd(-.*)?",
        "Debian's": r"slurm(-client|ctld|d|dbd|restd)|slurm-wlm.*|lib(pam-)?slurm.*",
    },
    "el": {"OpenHPC's": r"slurm(-.*)?-ohpc", "RPM": r"slurm(-[a-z_-]*)?"},
}


def series_of(package: str, family: str) -> str | None:
    return next((series for series, names in _NAMES[family].items() if re.fullmatch(names, package)), None)


def slurm_in(package: str, version: str) -> str | None:
    """Return Slurm's version if this is a package of Slurm itself, and not of an add-on such as pyxis."""
    found = re.match(r"(?:[0-9]+:)?([0-9]{2}\.(?:0?[258]|11)\.[0-9]+)", version)
    return found[1] if found and "slurm" in package else None
