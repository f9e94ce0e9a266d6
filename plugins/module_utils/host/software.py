"""Which system a host runs, and which Slurm it has or would get."""

from __future__ import annotations

import glob
import re
import shutil
from pathlib import Path

from ..process import run
from .files import read_text

# For a bare host whose package lists have never been fetched.
_SHIPPED = {"debian 11": "20.11", "debian 12": "22.05", "debian 13": "24.11", "ubuntu 20.04": "19.05"}
_SHIPPED.update({"ubuntu 22.04": "21.08", "ubuntu 24.04": "23.11", "el 8": "20.11", "el 9": "22.05"})

_LIBRARY_DIRS = ("/usr/lib/*-linux-gnu", "/usr/lib64", "/usr/lib", "/usr/local/lib", "/usr/local/lib64")
_VENDOR_LIBRARIES = {"nvml": "libnvidia-ml.so*", "rsmi": "librocm_smi64.so*"}


def system() -> tuple[str, str]:
    """Return the package family ("debian", "el" or "") and the system, such as "ubuntu 24.04"."""
    values = dict(re.findall(r'^(\w+)="?([^"\n]*)', read_text(Path("/etc/os-release")) or "", flags=re.MULTILINE))
    kin = {values.get("ID"), *values.get("ID_LIKE", "").split()}
    version = values.get("VERSION_ID", "")
    if kin & {"rhel", "centos"}:
        return "el", f"el {version.partition('.')[0]}"
    return ("debian" if kin & {"debian", "ubuntu"} else ""), f"{values.get('ID', 'unknown')} {version}".strip()


def installed_slurm() -> str | None:
    # The daemons print their version without a slurm.conf; some clients look for one first.
    for program in ("slurmd", "slurmctld", "slurmdbd", "sinfo"):
        if shutil.which(program):
            match = re.search(r"[0-9]+\.[0-9]+\.[0-9]+", run([program, "-V"], env={"SLURM_CONF": "/dev/null"}).stdout)
            if match:
                return match[0]
    family = system()[0]
    query = ["dpkg-query", "-W", "-f=${Version}", "slurm-client"] if family == "debian" else ["rpm", "-q", "slurm"]
    match = re.search(r"[0-9]+\.[0-9]+\.[0-9]+", run(query).stdout) if shutil.which("sinfo") else None
    return match[0] if match else None


def offered_slurm() -> str | None:
    family, name = system()
    return candidate("slurm-client" if family == "debian" else "slurm") or _SHIPPED.get(name)


def candidate(package: str) -> str | None:
    """Return the version that the package manager would install, from the lists that it already has."""
    if system()[0] == "debian":
        match = re.search(r"Candidate: (?:[0-9]+:)?([0-9]\S*)", run(["apt-cache", "policy", package]).stdout)
    else:
        query = ["dnf", "--cacheonly", "--quiet", "repoquery", "--latest-limit=1", "--qf=%{version}", package]
        match = re.match(r"([0-9]\S*)", run(query).stdout)
    return match[1] if match else None


def autodetect_support(plugin: str) -> list[str]:
    """Return which of "library", "plugin" and "package" (one that holds the plugin) are at hand."""
    found = []
    folders = (*_LIBRARY_DIRS, "/opt/rocm*/lib")
    if any(glob.glob(f"{folder}/{_VENDOR_LIBRARIES[plugin]}") for folder in folders):
        found.append("library")
    if any(glob.glob(f"{folder}/slurm*/gpu_{plugin}.so") for folder in _LIBRARY_DIRS):
        found.append("plugin")
    elif system()[0] == "debian" and candidate(f"slurm-wlm-{plugin}-plugin"):
        found.append("package")
    return found


def is_package_sample(path: Path) -> bool:
    """EPEL's packages bring sample files, which are nobody's configuration while they are untouched."""
    if system()[0] != "el" or not run(["rpm", "--query", "--file", str(path)]).ok:
        return False
    return str(path) not in run(["rpm", "--verify", "--nomtime", "--file", str(path)]).stdout
