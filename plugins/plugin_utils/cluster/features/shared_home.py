"""A home folder that all hosts share over NFS."""

import re
from dataclasses import dataclass
from typing import Any

from ....module_utils.cluster.shared_home import unit_name
from ....module_utils.common.errors import GpuyardError
from .feature import Place, Variables
from .host_names import address_of, is_ip, is_name, members

_PATH = r"(/[A-Za-z0-9_][A-Za-z0-9_.-]*)+"
_SYSTEM = r"/(var|var/lib|opt|tmp)|/(bin|boot|dev|etc|lib|lib64|proc|root|run|sbin|sys|usr)(/.*)?"
_WATCHED = [
    "/etc/exports.d/gpuyard.exports",
    "/etc/systemd/system/gpuyard-home.service",
    "/etc/systemd/system/slurmd.service.d/gpuyard-home.conf",
    "/run/gpuyard-home",
]


@dataclass(frozen=True)
class Home:
    # Where every host sees it.
    path: str
    server: str
    export: str
    # The cluster's host that serves it, or None for the site's filer.
    served_by: str | None


def home_of(variables: Variables, place: Place) -> Home | None:
    given = variables["gpuyard_shared_home"]
    if not given:
        return None
    path = variables["gpuyard_shared_home_path"].rstrip("/")
    if not re.fullmatch(_PATH, path) or re.fullmatch(_SYSTEM, path):
        raise GpuyardError(
            f'gpuyard_shared_home_path: found "{path or "/"}". Give a folder for homes alone, with no spaces, '
            "such as /home or /shared/home."
        )
    found = re.fullmatch(rf"\[?([^\[\]/]+?)\]?:(/|{_PATH})/?", given)
    if not found or not (is_name(found[1]) or is_ip(found[1]) or found[1] in members(place)):
        raise GpuyardError(f'gpuyard_shared_home: found "{given}". Give HOST:/FOLDER, such as head:/home.')
    server, export = found[1], found[2]
    named = (
        host for host in members(place) if server in (host, place.addresses.get(host), place.ssh_addresses.get(host))
    )
    host = next(named, None)
    nested = export.startswith(f"{path}/") or path.startswith(f"{export}/")
    if host and (export == "/" or re.fullmatch(_SYSTEM, export) or nested):
        raise GpuyardError(
            f"gpuyard_shared_home: {host} cannot share {export} as {path}. Give {host}:{path}, or a folder for "
            f"homes alone that is neither above nor below {path}."
        )
    return Home(path, address_of(host, place) if host else server, export, host)


def for_host(variables: Variables, place: Place) -> dict[str, Any] | None:
    home = home_of(variables, place)
    if home is None:
        return None
    serves = home.served_by == place.host
    server = f"[{home.server}]" if ":" in home.server else home.server
    return {
        "path": home.path,
        "source": home.export if serves else f"{server}:{home.export}",
        "serves": serves,
        "clients": [address_of(host, place) for host in members(place) if host != place.host] if serves else [],
        # Never the folder itself: looking at it hangs when its server does.
        "watched": [*_WATCHED, f"/etc/systemd/system/{unit_name(home.path)}"],
    }
