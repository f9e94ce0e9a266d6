"""What a run would take away, which it does only after the admin has said yes. Pure."""

from collections.abc import Collection, Iterator

from ...module_utils.cluster.control import transition
from ...module_utils.cluster.host.files import CONF_DIR, NODE_FILE, digest
from ...module_utils.cluster.host.scripts import OURS
from ...module_utils.slurm.config import MAIN_FILES, Config
from ...module_utils.slurm.hostlist import compress
from ...module_utils.slurm.live import has_database
from .dropped import dropped
from .features.registry import FEATURES
from .plan import Plan
from .preflight import grouped

_PROGRAMS = {"health": "The health check (slurm_health_check_interval)", "tcpx": "TCPX (gpuyard_tcpx)"}
_FEATURE_EFFECTS = {
    "ssh_guard": "users can then log in to any node and use all of its GPUs (gpuyard_ssh_guard: true keeps it)",
    "alerts": "nobody then hears of a drain or a failed proof",
    "gpu_driver": "its packages and the kernel are then no longer held, and an upgrade of it breaks running jobs",
    "metrics": "the exporters stop",
    "job_hooks": "jobs then get no check of their GPUs, no scratch and none of the site's hooks",
    "users": "gpuyard then no longer keeps the users and their keys",
}


def removals_of(plan: Plan, prepare: Collection[str]) -> list[str]:
    """`prepare` has the hosts that the roles are to visit."""
    hosts = plan.situation.hosts
    by_host = [*_host_features(plan), *((name, each) for name in prepare for each in hosts[name].survey.removals)]
    return [*_accounting(plan), *_features(plan), *_members(plan), *_files(plan), *grouped(by_host), *_keys(plan)]


def refusal(removals: Collection[str]) -> str:
    return "\n".join(
        [
            "Nothing was changed, because this run would take away:",
            *(f"  - {each}" for each in removals),
            "If all of that is meant, run again with -e gpuyard_confirm=true. "
            "If not, see whether a file of the inventory, such as a vault, is missing.",
        ]
    )


def _accounting(plan: Plan) -> Iterator[str]:
    if plan.drafter.current is None:
        return
    old, new = plan.drafter.current.config.settings, plan.goal.files.config.settings
    had, has = has_database(old), has_database(new)
    before, after = (each.get("accountingstoragehost", "localhost") for each in (old, new))
    if had and not has:
        yield "Accounting (the group slurm_database): jobs are then no longer recorded, and sacct stops working."
    elif had and before != after:
        yield f"The accounting database on {before}: jobs are then recorded on {after}, without their history."
    if old.get("accountingstorageenforce") and not new.get("accountingstorageenforce"):
        yield "Accounts' limits (slurm_fair_use): anybody can then run any number of jobs, in the order of arrival."


def _features(plan: Plan) -> Iterator[str]:
    """Yield the cluster-wide options that go, of those that neither a host's features nor slurm.conf show."""
    situation, current = plan.situation, plan.drafter.current
    for name in situation.view.stored.features:
        if name not in situation.settings.features:
            yield f"The feature {name}, which is on now and which this run's variables turn off."
    if current is None:
        return
    if "shard" in _gres_types(current.config) - _gres_types(plan.goal.files.config) and not situation.original:
        yield "Shared GPUs (slurm_gres_shared): jobs that ask for a shard are then refused."
    flags = (each.settings.get("prologflags", "").lower() for each in (current.config, plan.goal.files.config))
    if ["contain" in each for each in flags] == [True, False] and not situation.original:
        yield "PrologFlags=Contain: a node that still has an SSH guard then locks its users out."
    for program, what in _PROGRAMS.items():
        path = OURS + program
        if f"={path}\n" in current.texts["slurm.conf"] and path not in plan.goal.files.texts["slurm.conf"]:
            yield f"{what}."


def _gres_types(config: Config) -> set[str]:
    return set(config.settings.get("grestypes", "").split(","))


def _members(plan: Plan) -> Iterator[str]:
    view, goal, current = plan.situation.view, plan.goal.files.config, plan.drafter.current
    nodes = {name for name in plan.goal.needs.idle if name not in goal.nodes and name not in plan.renamed}
    partitions = set(current.config.partitions if current else ())
    if view.answers:
        # What a run that did not finish has removed is gone, and a partition made with scontrol goes as files are read.
        nodes &= view.nodes.keys()
        partitions = set(view.partitions) if plan.whole.transition.slurmctld != transition.KEEP else set()
    if nodes:
        yield f"The node{'s' * (len(nodes) > 1)} {compress(nodes)}, which slurm_compute no longer lists."
    for name in sorted(partitions - goal.partitions.keys()):
        yield f"The partition {name}: jobs that ask for it are then refused."


def _files(plan: Plan) -> Iterator[str]:
    situation, goal = plan.situation, plan.goal.files.texts
    stored = situation.view.stored
    ours = {*MAIN_FILES, *(name for texts in (stored.good or {}, *stored.pending) for name in texts)}
    for name in sorted((stored.good or {}).keys() - goal.keys()):
        yield f"The file {CONF_DIR / name} on every host, which slurm_extra_files no longer has."
    for name in sorted(goal.keys() - ours - set(plan.drafter.kept.files)):
        path, new = str(CONF_DIR / name), digest(goal[name])
        if hosts := [
            host for host, each in situation.surveys.items() if not each.signatures.get(path, new).startswith(new)
        ]:
            yield f"The present text of {path} on {compress(hosts)}, which slurm_extra_files replaces."


def _host_features(plan: Plan) -> Iterator[tuple[str, str]]:
    situation = plan.situation
    hosts = situation.hosts
    in_use = plan.drafter.current is not None
    # The guard comes by default with users' keys. On a cluster in use, it ends logins that people may rely on.
    asks_for_guard = in_use and not any("ssh_guard" in host.features_had for host in hosts.values())
    for name, host in hosts.items():
        # An image brings the features of every kind of host, and they have served nobody yet.
        has_served = host.survey.cluster_name is not None or str(NODE_FILE) in host.survey.signatures
        for feature in FEATURES:
            if has_served and feature in host.features_had and feature not in host.settings.features:
                effect = f": {_FEATURE_EFFECTS[feature]}" if feature in _FEATURE_EFFECTS else ""
                yield name, f"the feature {feature}{effect}."
        runtimes = (host.settings.containers or {}).get("runtimes", ())
        for runtime in set(host.runtimes_had if has_served else ()) - set(runtimes):
            yield name, f"the container runtime {runtime} (gpuyard_container_runtimes)."
        if asks_for_guard and host.settings.features.get("ssh_guard", {}).get("by_default"):
            way = "To leave those open, set gpuyard_ssh_guard: false."
            yield name, f"users' logins while they have no job there, since the SSH guard comes with their keys. {way}"


def _keys(plan: Plan) -> list[str]:
    current = plan.drafter.current
    if current is None or current.texts == plan.goal.files.texts:
        return []
    return dropped(current, plan.goal.files, plan.drafter.release, everything=plan.situation.original is not None)
