"""The cluster as the roles host_names and clock will leave it, since the first check comes before they run."""

from dataclasses import replace

from ....module_utils.cluster.host.survey import Survey
from ..preflight import is_unusable, skews
from ..situation import Host, Situation
from .feature import Place
from .host_names import ip_of, name_after_roles


def after_roles(situation: Situation) -> tuple[Situation, set[str]]:
    """Return the expected situation, and the hosts that the roles must visit for it. A later check verifies it."""
    inventory, hosts, view = situation.inventory, dict(situation.hosts), situation.view
    place = Place("", (), inventory.groups, False, inventory.addresses, ssh_addresses=inventory.ssh_addresses)
    for name, host in situation.hosts.items():
        if "host_names" in host.settings.features:
            hosts[name] = replace(host, survey=_named(name, host, host.survey, place))
            if name == inventory.controller:
                view = replace(view, survey=_named(name, host, view.survey, place))
    for name, _, _ in skews(situation):
        if _can_step(hosts[name]):
            hosts[name] = replace(hosts[name], ahead=situation.controller_ahead)
    due = {name for name, host in hosts.items() if host is not situation.hosts[name] and host != situation.hosts[name]}
    if view.survey != situation.view.survey:
        due.add(inventory.controller)
    return replace(situation, hosts=hosts, view=view), due


def _named(name: str, host: Host, survey: Survey, place: Place) -> Survey:
    resolved = {
        other: (other != name and is_unusable(found) and ip_of(other, place)) or found or ip_of(other, place)
        for other, found in survey.resolved.items()
    }
    return replace(survey, hostname=name_after_roles(host.settings.features, host.survey), resolved=resolved)


def _can_step(host: Host) -> bool:
    return "clock" in host.settings.features and not host.survey.in_container and not host.survey.runs_slurm
