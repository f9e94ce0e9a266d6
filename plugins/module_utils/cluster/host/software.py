"""Which system a host runs, and which Slurm it has or would get."""

from __future__ import annotations

import glob
import os
import re
import shutil
from pathlib import Path

from ...common.process import run
from .files import read_text, staged

# For a bare host whose package lists have never been fetched.
_SHIPPED = {"debian 11": "20.11", "debian 12": "22.05", "debian 13": "24.11", "ubuntu 20.04": "19.05"}
_SHIPPED.update({"ubuntu 22.04": "21.08", "ubuntu 24.04": "23.11", "el 8": "20.11", "el 9": "22.05"})

SLURM_PROGRAMS = ("slurmd", "slurmctld", "slurmdbd", "sinfo")
# The PATH of a systemd service, which is all that our programs on a host can count on. EL has MariaDB in the last.
_PROGRAM_DIRS = ("/usr/local/sbin", "/usr/local/bin", "/usr/sbin", "/usr/bin", "/usr/libexec")
_OTHER_PREFIXES = ("/opt/slurm*", "/opt/slurm*/*", "/usr/local/slurm*", "/usr/local/slurm*/*")
_UNIT_DIRS = ("/etc", "/run", "/usr/local/lib", "/usr/lib", "/lib")
_PAM_DIRS = ("/usr/lib/*/security", "/usr/lib*/security", "/lib/*/security", "/lib*/security")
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


def find(program: str) -> str | None:
    return next(iter(find_all(program)), None)


def find_all(program: str) -> list[str]:
    return [path for folder in _PROGRAM_DIRS if os.path.isfile(path := f"{folder}/{program}")]


def has_unit(name: str) -> bool:
    """Look for the unit's file, since an image is baked without systemd."""
    return any(os.path.exists(f"{folder}/systemd/system/{name}.service") for folder in _UNIT_DIRS)


def has_pam_slurm_adopt() -> bool:
    return any(glob.glob(f"{folder}/pam_slurm_adopt.so") for folder in _PAM_DIRS)


def installed_slurm() -> str | None:
    programs = filter(None, (find(name) or shutil.which(name) for name in SLURM_PROGRAMS))
    return next(filter(None, map(slurm_version, programs)), None)


def slurm_version(program: str) -> str | None:
    if program.endswith("sinfo"):
        # The daemons print their version without a slurm.conf, but the clients read one first.
        with staged({"slurm.conf": "ClusterName=none\nSlurmctldHost=localhost\n"}) as env:
            shown = run([program, "-V"], env=env)
    else:
        shown = run([program, "-V"], env={"SLURM_CONF": "/dev/null"})
    match = re.search(r"[0-9]+\.[0-9]+\.[0-9]+", shown.stdout)
    return match[0] if match else None


def loads_pmix() -> bool | None:
    """Return whether Slurm's plugin for PMIx finds its library here, or None if there is no srun to tell."""
    if not (srun := find("srun")):
        return None
    # srun loads the plugin before it looks for the controller, which this port of the host's own is not.
    nowhere = "ClusterName=none\nSlurmctldHost=localhost(127.0.0.1)\nSlurmctldPort=1\nMessageTimeout=1\n"
    with staged({"slurm.conf": nowhere}) as env:
        said = run([srun, "--mpi=pmix", "--test-only", "true"], timeout=10, env=env).stderr
    return False if "--mpi=list" in said else True if "Unable to contact slurm controller" in said else None


def slurm_elsewhere() -> str | None:
    """Return a program of a Slurm in a place of its own: on this PATH, named by a unit, or below a common prefix."""
    started = run(["systemctl", "show", "--property=ExecStart", "slurmd", "slurmctld", "slurmdbd"]).stdout
    paths = [*map(shutil.which, SLURM_PROGRAMS), *re.findall(r"path=(\S+/slurm(?:ctl|db)?d) ", started)]
    paths += [path for prefix in _OTHER_PREFIXES for path in sorted(glob.glob(f"{prefix}/bin/sinfo"))]
    return next((path for path in paths if path and os.path.isfile(path)), None)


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
    elif system()[0] == "debian" and _takes_debians_plugins() and candidate(f"slurm-wlm-{plugin}-plugin"):
        found.append("package")
    return found


def _takes_debians_plugins() -> bool:
    state = run(["dpkg-query", "--show", "--showformat=${db:Status-Status}", "slurm-wlm-basic-plugins"]).stdout
    return state == "installed" or not any(map(find, SLURM_PROGRAMS))


def is_package_sample(path: Path) -> bool:
    """EPEL's packages bring sample files, which are nobody's configuration while they are untouched."""
    if system()[0] != "el" or not run(["rpm", "--query", "--file", str(path)]).ok:
        return False
    return str(path) not in run(["rpm", "--verify", "--nomtime", "--file", str(path)]).stdout
