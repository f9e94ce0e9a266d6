"""What would make a cluster fail, found before anything changes. Pure."""

import functools
import ipaddress
import re
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping

from ...module_utils.cluster.proof.settings import PROOF_USER
from ...module_utils.slurm.config import Config
from ...module_utils.slurm.gres import AUTODETECT_PLUGINS
from ...module_utils.slurm.hostlist import compress
from ...module_utils.slurm.release import NEWEST, OLDEST, RELEASES, Release
from .describe import Description
from .situation import Situation
from .values import check_name

# Munge refuses at 300 s, and a clock that is this far out is not being kept.
_MAX_SKEW_SECONDS = 60

_Faults = Iterator[tuple[str, str]]


def errors_of(situation: Situation, description: Description) -> list[str]:
    rules: tuple[Callable[[Situation], _Faults], ...] = (_systems, _names, _clocks, _versions, _uids, _owners, _shared)
    faults = [fault for rule in rules for fault in rule(situation)]
    return [*grouped([*faults, *_hooks(situation), *_autodetect(situation, description)]), *description.errors]


def warnings_of(situation: Situation) -> list[str]:
    faults = [
        (host, f"Slurm {release} is newer than {NEWEST}, the last that gpuyard knows.")
        for host, release in situation.releases.items()
        if release > NEWEST
    ]
    uids: dict[str, dict[str, int]] = {}
    for host, survey in situation.surveys.items():
        if survey.firewalld:
            faults.append((host, "firewalld is running. Let the cluster's hosts reach each other on all TCP ports."))
        named = situation.hosts[host].settings.features.get("host_names") if host in situation.hosts else None
        if named and named["name"].partition(".")[0] != survey.hostname and not survey.in_container:
            faults.append(
                (host, "not renamed while Slurm runs on it. Let its jobs end, stop Slurm there, and run again.")
            )
        faults += [(host, warning) for warning in (survey.hardware or {}).get("warnings", [])]
        faults += [(host, warning) for warning in survey.warnings]
        if survey.driver_note:
            faults.append((host, f"gpuyard_driver: {survey.driver_note}"))
        if survey.driver_pending:
            roll = "site.yml changes no driver that may be in use: run `ansible-playbook gpuyard.cluster.driver`."
            faults.append((host, f"a driver change is pending ({survey.driver_pending}). {roll}"))
        for user, uid in survey.local_users.items():
            uids.setdefault(user, {})[host] = uid
    return [
        *grouped(faults),
        *(
            f'The user "{user}" has differing uids ({_by_value(found)}), so that user\'s jobs would fail or lose files.'
            for user, found in uids.items()
            if len(set(found.values())) > 1
        ),
    ]


def _systems(situation: Situation) -> _Faults:
    for host, survey in situation.surveys.items():
        if not survey.family:
            yield host, f"{survey.system} is not a system that gpuyard installs on. Use Debian, Ubuntu or EL9."
        yield from ((host, fault) for fault in survey.faults)
        if not survey.has_systemd:
            yield host, "systemd is not running. To bake an image, set packer_build=true."
    if situation.inventory.controller not in situation.hosts and not situation.view.survey.slurm_version:
        yield situation.inventory.controller, "the controller has no Slurm yet, so it has to be part of the run."


def _names(situation: Situation) -> _Faults:
    inventory = situation.inventory
    owners = {inventory.address_of(host): host for host in inventory.hosts}
    fix = "Add it to DNS or /etc/hosts, or set slurm_host_address for that host."
    # The controller looks up every node when it is read, and only the servers when it is inspected as a host.
    for host, survey in [(inventory.controller, situation.view.survey), *situation.surveys.items()]:
        for name, address in survey.resolved.items():
            owner = owners.get(name)
            # A dead node may be gone from DNS too, and must not hold up the others.
            if owner not in situation.surveys and owner != inventory.database:
                continue
            if address is None:
                yield host, f'the name "{name}" does not resolve. {fix}'
            elif owner != host and is_unusable(address):
                yield host, f'the name "{name}" resolves to {address}, which is not that host. {fix}'
    taken: dict[tuple[str, str], str] = {}
    for host in sorted(inventory.members["compute"]):
        name, errors = inventory.node_name_of(host), list[str]()
        check_name("slurm_compute_node_name", name, errors)
        yield from ((host, error) for error in errors)
        if name.upper() in ("ALL", "DEFAULT"):
            yield host, f'Slurm reserves the name "{name}". Set slurm_compute_node_name.'
        hostname = situation.hosts[host].survey.hostname if host in situation.hosts else None
        for kind, value in (("node name", name), ("host name", hostname)):
            if value and taken.setdefault((kind, value), host) != host:
                yield host, f'the {kind} "{value}" is also that of {taken[kind, value]}. Give each node its own.'
    for host, address in inventory.addresses.items():
        if not re.fullmatch(r"[A-Za-z0-9_.:-]+", address):
            yield host, f'slurm_host_address: "{address}" is no host name or IP address.'


@functools.cache
def is_unusable(address: str | None) -> bool:
    return address is None or ipaddress.ip_address(address).is_loopback


def skews(situation: Situation) -> Iterator[tuple[str, float, str]]:
    least, most = situation.controller_ahead
    for name, host in situation.hosts.items():
        for skew, side in ((host.ahead[0] - most, "ahead of"), (least - host.ahead[1], "behind")):
            if skew > _MAX_SKEW_SECONDS:
                yield name, skew, side


def _clocks(situation: Situation) -> _Faults:
    for name, skew, side in skews(situation):
        host, fix = situation.hosts[name], "Run chrony on both, or set gpuyard_clock: true."
        if "clock" in host.settings.features:
            stop = "It is not stepped while Slurm runs: let its jobs end, stop Slurm's daemons on it, and run again."
            fix = stop if host.survey.runs_slurm else "See why its time daemon does not correct it."
        yield name, f"its clock is {skew:.0f} s {side} the controller's, which breaks munge. {fix}"


def _versions(situation: Situation) -> _Faults:
    releases = situation.releases
    for host, release in releases.items():
        if release < OLDEST:
            yield host, f"Slurm {release} is too old: gpuyard needs {OLDEST}. Name newer packages in slurm_packages."
    inventory = situation.inventory
    ours = releases.get(inventory.controller)
    if ours is None:
        return
    for host, release in releases.items():
        bare = host in situation.surveys and not situation.surveys[host].slurm_version
        if release == ours or release < OLDEST:
            continue
        if bare or not situation.view.survey.slurm_version:
            fix = "Give them one release, by slurm_packages or by installing it first."
            yield "", f"The hosts would get differing Slurm releases ({_by_value(releases)}). {fix}"
        # Slurm is upgraded in this order: slurmdbd, slurmctld, all else.
        elif host == inventory.database and release < ours:
            yield host, f"slurmdbd {release} does not serve the controller's Slurm {ours}. Upgrade it first."
        elif release > ours and inventory.groups_of(host) != ["database"]:
            fix = "Upgrade that first."
            yield host, f"its Slurm {release} is ahead of the controller's {ours}, which does not work. {fix}"
        elif not _work_together(*sorted((release, ours))):
            yield host, f"its Slurm {release} is too far from the controller's {ours} to work with it."


def _work_together(older: Release, newer: Release) -> bool:
    """A daemon serves the two releases before its own, and from 24.11 three."""
    return sum(older < each <= newer for each in RELEASES) <= (3 if newer >= Release(24, 11) else 2)


def backup_faults(situation: Situation, config: Config) -> _Faults:
    """gpuyard runs one slurmctld, so a second SlurmctldHost has to be the site's own work."""
    for entry in config.settings.get("slurmctldhost", "").split("\n")[1:]:
        name = entry.partition("(")[0]
        for host, survey in situation.surveys.items():
            if name in (host, survey.hostname) and not survey.runs("slurmctld"):
                fix = "gpuyard sets up no failover: run one there yourself, or remove it from slurm_conf_extra."
                yield host, f"SlurmctldHost names it as a backup controller, but it runs no slurmctld. {fix}"


def _uids(situation: Situation) -> _Faults:
    surveys = situation.surveys.items()
    for user, uids in (
        ("slurm", {host: survey.slurm_ids[0] for host, survey in surveys if survey.slurm_ids}),
        (PROOF_USER, {host: survey.proof_ids[0] for host, survey in surveys if survey.proof_ids}),
    ):
        if len(set(uids.values())) > 1:
            yield "", f'The user "{user}" has differing uids ({_by_value(uids)}). Give it the same one everywhere.'


def _owners(situation: Situation) -> _Faults:
    view, inventory = situation.view, situation.inventory
    ours = {node["host"] for node in view.stored.nodes.values()}
    name = view.survey.cluster_name
    takeover = "To replace it, keeping a backup and the cluster's name and state, set slurm_takeover=true."
    for host, survey in situation.surveys.items():
        if "slurmdbd.conf" in survey.foreign and host == inventory.database:
            yield host, "slurmdbd.conf was not written by gpuyard. Leave this host out of slurm_database to keep it."
        if situation.settings.takeover:
            continue
        if "slurm.conf" in survey.foreign:
            yield host, f"/etc/slurm/slurm.conf was not written by gpuyard. {takeover}"
        elif host not in ours and not view.stored.pending and len({survey.cluster_name, name} - {None}) > 1:
            yield host, f'its slurm.conf is that of the cluster "{survey.cluster_name}". {takeover}'
    for host, seen in situation.hosts.items():
        known = host in ours or inventory.node_name_of(host) in view.nodes
        # A slurmctld that is stopped and has no saved queue would start with an empty one, and kill them.
        if seen.survey.runs_jobs and view.jobs is not None and not (known and view.answers):
            yield host, "it runs jobs that this controller knows nothing of. Run restore.yml, or let them end."
    if inventory.limited and view.jobs is not None and not view.answers:
        for host in sorted(ours.intersection(inventory.hosts) - situation.hosts.keys()):
            yield host, "the controller has lost its queue, and would kill any job there. Run without --limit."


def _shared(situation: Situation) -> _Faults:
    for name, host in situation.hosts.items():
        for variable, value in host.shared.items():
            if situation.shared.get(variable) != value:
                yield name, f"{variable} is for the whole cluster, but differs from the controller's. Set it under all."


def _hooks(situation: Situation) -> _Faults:
    """A configless node fetches slurm.conf by itself, and is drained for a prolog that the roles have not brought."""
    settings, inventory, stored = situation.settings, situation.inventory, situation.view.stored
    programs = [path for needs in settings.feature_needs for path in needs.fixed.get("Prolog", ())]
    is_new = any(path not in (stored.good or {}).get("slurm.conf", "") for path in programs)
    if settings.configless and inventory.limited and is_new:
        ours = {node["host"] for node in stored.nodes.values()}
        for host in sorted((ours & inventory.members["compute"]) - situation.hosts.keys()):
            yield host, "it would fetch a slurm.conf that names a prolog which it lacks. Run without --limit."


def _autodetect(situation: Situation, description: Description) -> _Faults:
    way_out = "or unset slurm_gres_autodetect: gpuyard's own detection needs neither"
    for node in description.nodes.values():
        if not node.gres["autodetect"] or node.host not in situation.hosts:
            continue
        seen, vendors = situation.hosts[node.host], {gpu.vendor for gpu in node.gpus()}
        if seen.survey.driver_awaited:
            continue
        if len(vendors) > 1:
            yield node.host, "AutoDetect serves one vendor, and this node has two. Unset slurm_gres_autodetect."
        for plugin in map(AUTODETECT_PLUGINS.__getitem__, vendors):
            found = seen.survey.autodetect.get(plugin, [])
            unknown_yet = not seen.survey.slurm_version and "compute" in seen.settings.packages
            if "library" not in found:
                absent = f"AutoDetect={plugin} needs the vendor's library, which is absent."
                yield node.host, f"{absent} Install it, {way_out}."
            elif not ({"plugin", "package"} & set(found) or unknown_yet):
                absent = f"AutoDetect={plugin} needs Slurm's gpu_{plugin}.so, which is absent and in no known package."
                yield node.host, f"{absent} Install it (Debian has it in contrib), {way_out}."


def _by_value(values: Mapping[str, Hashable]) -> str:
    return "; ".join(f"{value} on {names}" for value, names in hosts_by_value(values).items())


def hosts_by_value(values: Mapping[str, Hashable]) -> dict[Hashable, str]:
    """Return each distinct value, with the hosts that have it as one host list."""
    hosts: dict[Hashable, list[str]] = {}
    for host, value in values.items():
        hosts.setdefault(value, []).append(host)
    return {value: compress(names) for value, names in hosts.items()}


def grouped(faults: Iterable[tuple[str, str]]) -> list[str]:
    """One line for all the hosts that have the same fault."""
    hosts: dict[str, list[str]] = {}
    for host, message in faults:
        hosts.setdefault(message, []).append(host)
    return [f"{compress(names)}: {message}" if names[0] else message for message, names in hosts.items()]
