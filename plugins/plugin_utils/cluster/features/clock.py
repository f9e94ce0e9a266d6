"""One time on all hosts: they follow the controller, which follows the site's servers."""

from typing import Any

from ....module_utils.common.errors import GpuyardError
from .feature import Place, Variables
from .host_names import address_of, is_ip, is_name, members

_WATCHED = ["/etc/chrony/chrony.conf", "/etc/chrony.conf", "/etc/systemd/system/gpuyard-clock.service", "/run/chrony"]


def for_host(variables: Variables, place: Place) -> dict[str, Any] | None:
    servers = variables["gpuyard_clock_servers"] or []
    if not variables["gpuyard_clock"]:
        if servers:
            raise GpuyardError("gpuyard_clock_servers is set, but gpuyard_clock is not. Set gpuyard_clock: true.")
        return None
    for server in servers:
        if not (is_name(server) or is_ip(server)):
            raise GpuyardError(f'gpuyard_clock_servers: found "{server}". Give a host name or an IP address.')
    serves = place.baking or "controller" in place.host_groups
    others = [host for host in members(place) if host != place.host] if serves else []
    return {
        "controller": "" if serves else address_of(place.groups["slurm_controller"][0], place),
        "servers": servers,
        "clients": [address_of(host, place) for host in others],
        "watched": _WATCHED,
    }
