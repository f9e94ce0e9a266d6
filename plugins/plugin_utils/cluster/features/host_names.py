"""Each host's name, and every host's address in /etc/hosts."""

import ipaddress
import json
import re
from collections.abc import Mapping
from typing import Any

from ....module_utils.cluster.host.files import digest
from ....module_utils.cluster.host.survey import Survey
from ....module_utils.common.errors import GpuyardError
from .feature import Place, Variables

_LABEL = r"[A-Za-z0-9]([A-Za-z0-9-]*[A-Za-z0-9])?"


def for_host(variables: Variables, place: Place) -> dict[str, Any] | None:
    if not variables["gpuyard_host_names"] or place.baking:
        return None
    name = place.node_names.get(place.host, place.host)
    if not is_name(name) or len(name) > 64 or name.partition(".")[0] == "localhost":
        raise GpuyardError(
            f'gpuyard_host_names: "{name}" cannot be a host\'s name. In the inventory, give the host a name of at '
            "most 64 letters, digits and hyphens, and its address as ansible_host."
        )
    given = json.dumps([members(place), place.addresses, place.node_names, place.ssh_addresses], sort_keys=True)
    return {"name": name, "inventory": digest(given), "watched": ["/etc/hosts", "/etc/hostname"]}


def name_after_roles(features: Mapping[str, Any], survey: Survey) -> str:
    """Slurm's daemons know themselves by the host's name, so it stays while one of them runs."""
    if "host_names" not in features or survey.in_container or survey.runs_slurm:
        return survey.hostname
    return str(features["host_names"]["name"]).partition(".")[0]


def table(place: Place) -> dict[str, list[str]]:
    """Return each address with its names, from the inventory alone, so that --limit and dead hosts change nothing."""
    found: dict[str, list[str]] = {}
    for host in members(place):
        if address := ip_of(host, place):
            full = [name for name in (place.node_names.get(host, host), host) if _is_listed(name)]
            found.setdefault(address, []).extend(dict.fromkeys([*full, *(name.partition(".")[0] for name in full)]))
    return found


def members(place: Place) -> list[str]:
    groups = ("controller", "compute", "login", "database")
    return sorted({host for group in groups for host in place.groups.get(f"slurm_{group}", ())})


def ip_of(host: str, place: Place) -> str | None:
    for given in (place.addresses.get(host), place.ssh_addresses.get(host)):
        if given and is_ip(given) and not ipaddress.ip_address(given).is_loopback:
            return given
    return None


def address_of(host: str, place: Place) -> str:
    """The name or address by which the other hosts reach `host`."""
    address = place.addresses.get(host) or ip_of(host, place) or host
    if not re.fullmatch(r"[A-Za-z0-9_:][A-Za-z0-9_.:-]*", address):
        raise GpuyardError(f'{host}: "{address}" is no host name or IP address. Set slurm_host_address.')
    return address


def _is_listed(name: str) -> bool:
    """An inventory may call a host localhost, but that name has to stay on the loopback."""
    return is_name(name) and name.partition(".")[0] != "localhost"


def is_name(text: str) -> bool:
    return bool(re.fullmatch(rf"{_LABEL}(\.{_LABEL})*", text)) and not is_ip(text)


def is_ip(text: str) -> bool:
    try:
        ipaddress.ip_address(text)
    except ValueError:
        return False
    return "%" not in text
