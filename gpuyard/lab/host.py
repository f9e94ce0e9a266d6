"""What the lab reads from the machine that it runs on. Nothing here changes that machine."""

import os
import shlex
from pathlib import Path

from ansible_collections.gpuyard.cluster.plugins.module_utils.common.errors import GpuyardError
from ansible_collections.gpuyard.cluster.plugins.module_utils.common.process import run

# The kernel's list of devices keeps these for local use, so no driver claims them later either.
_LOCAL_MAJORS: tuple[int, ...] = (*range(120, 128), *range(60, 64))


def _apt_setting(key: str) -> str | None:
    printed = run(["apt-config", "shell", "VALUE", key]).stdout
    return shlex.split(printed)[0].partition("=")[2] if printed.strip() else None


def apt_options() -> list[str]:
    """This machine's rules on the age of package lists, which a snapshot mirror depends on."""
    settings = {key: _apt_setting(key) for key in ("Acquire::Check-Valid-Until", "Acquire::Check-Date")}
    return [f'{key} "{value}";' for key, value in settings.items() if value]


def proxies() -> dict[str, str]:
    """The proxy variables that make apt behave elsewhere as it does here."""
    found = {
        f"{scheme}_proxy": _apt_setting(f"Acquire::{scheme}::Proxy") or os.environ.get(f"{scheme}_proxy", "")
        for scheme in ("http", "https")
    }
    return {name: url for name, url in found.items() if "://" in url}


def debian_mirror() -> str | None:
    """This machine's Debian mirror, if it is one that a new system can use without certificates or a password."""
    listed = run(["apt-get", "indextargets", "--format", "$(REPO_URI)", "Origin: Debian", "Label: Debian"]).stdout
    return next((uri for uri in listed.split() if uri.startswith("http://") and "@" not in uri), None)


def mtu(root: Path = Path("/")) -> int:
    """The largest packet that every default route carries. Docker assumes 1500, and downloads hang behind less."""
    routes = [line.split() for line in (root / "proc/net/route").read_text().splitlines()[1:]]
    interfaces = {route[0] for route in routes if route[1] == "00000000"}
    sizes = [root / "sys/class/net" / name / "mtu" for name in interfaces]
    return min([1500, *(int(size.read_text()) for size in sizes if size.exists())])


def free_major(root: Path = Path("/")) -> int:
    """A device number with no driver behind it, so that a simulated GPU can never be a real device."""
    characters = (root / "proc/devices").read_text().partition("Block devices:")[0]
    taken = {int(line.split()[0]) for line in characters.splitlines() if line.strip()[:1].isdigit()}
    for major in _LOCAL_MAJORS:
        if major not in taken:
            return major
    raise GpuyardError(
        "/proc/devices: drivers hold all character majors kept for local use (60-63, 120-127), and the lab's "
        "simulated GPUs need a free one. Run the lab on another machine."
    )
