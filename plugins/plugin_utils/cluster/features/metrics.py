"""An exporter on each node and on the controller, and the files for the site's own Prometheus."""

import re
from typing import Any

from ....module_utils.cluster.metrics.access import network_of
from ....module_utils.cluster.metrics.polling import FORMAT
from ....module_utils.common.errors import raise_if_any
from ..settings import host_settings
from .feature import Place, Variables

_UNIT = [
    "/etc/systemd/system/gpuyard-metrics.service",
    "/etc/systemd/system/multi-user.target.wants/gpuyard-metrics.service",
]
_FOR_PROMETHEUS = ["/etc/gpuyard/prometheus/scrape.yml", "/etc/gpuyard/prometheus/rules.yml"]
# Its last part is no number, or a mistyped address would pass for a name.
_NAME = re.compile(r"([\w-]{1,63}\.)*(?![0-9]+\.?$)[\w-]{1,63}\.?", re.ASCII)


def for_host(variables: Variables, place: Place) -> dict[str, Any] | None:
    served = [group for group in ("controller", "compute") if group in place.host_groups]
    if not variables["gpuyard_metrics"] or place.baking or not (served or place.is_login):
        return None
    limits = {"gpuyard_metrics_port": (1024, 65535), "gpuyard_metrics_idle_after": (10, 10**6)}
    errors = [
        f"{name}: found {variables[name]}. Give a number from {low} to {high}."
        for name, (low, high) in limits.items()
        if not low <= variables[name] <= high
    ]
    named = [entry.strip() for entry in variables["gpuyard_metrics_allow"] or ()]
    errors += [
        f'gpuyard_metrics_allow: found "{entry}". Give a host\'s name, an address, or a network such as 10.1.0.0/16.'
        for entry in named
        if not (network_of(entry) or _NAME.fullmatch(entry))
    ]
    raise_if_any(errors)
    port, controller = variables["gpuyard_metrics_port"], _address(place, place.groups["slurm_controller"][0])
    # Only hosts where people watch know of every node, so that a new node sends no run to the others.
    watchers = "controller" in served or place.is_login
    hosts = place.groups.get("slurm_compute", ()) if watchers else ()
    nodes = {place.node_names.get(host, host): _address(place, host) for host in hosts}
    targets = dict.fromkeys([controller, *nodes.values()]) if "controller" in served else {}
    return {
        "config": {
            "format": FORMAT,
            "parts": served,
            "name": place.node_names.get(place.host, place.host),
            "port": port,
            "controller": controller,
            "nodes": nodes,
            "allow": list(dict.fromkeys([*_readers(place), *named])) if served else [],
            "gres": vars(host_settings(variables).gres),
            "health_interval": variables["slurm_health_check_interval"],
            "idle_after": variables["gpuyard_metrics_idle_after"],
        },
        "targets": [f"[{address}]:{port}" if ":" in address else f"{address}:{port}" for address in targets],
        "watched": [
            "/usr/local/libexec/gpuyard-metrics",
            "/etc/gpuyard/metrics.json",
            *(_UNIT if served else ()),
            *(_FOR_PROMETHEUS if targets else ()),
        ],
    }


def _readers(place: Place) -> list[str]:
    """Return the names and addresses of the cluster's hosts that may read this exporter.

    Compute nodes ask only the controller, so the others need not know of them.
    """
    groups = ["slurm_controller", "slurm_login", "slurm_database"]
    if "controller" in place.host_groups:
        groups.append("slurm_compute")
    hosts = [place.host, *(host for group in groups for host in place.groups.get(group, ()))]
    return [name for host in hosts for name in (_address(place, host), host)]


def _address(place: Place, host: str) -> str:
    return place.addresses.get(host, host)
