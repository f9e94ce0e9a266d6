"""What the user's config file adds to a target, and to the jobs that go there."""

import shutil
from collections.abc import Mapping
from dataclasses import replace

from ansible_collections.gpuyard.cluster.plugins.module_utils.common.errors import GpuyardError

from gpuyard.backends.registry import BACKENDS, DEFAULT_BACKEND, THIS_MACHINE, capabilities
from gpuyard.config.settings import Cluster, Settings
from gpuyard.core.capabilities import FOR_SSH
from gpuyard.core.run import Job, Run, Target


def default_backend(settings: Settings, host: str | None) -> str:
    """The one cluster that the file describes, else this machine's own processes."""
    # Of the backends that share a table, the first stands for it.
    tables = {each.config_table: name for name, each in reversed(BACKENDS.items()) if each.is_batch}
    clusters = {name: _cluster(settings, name) for name in BACKENDS if name in tables.values()}
    if host:
        return next((name for name, cluster in clusters.items() if _is_server(cluster, host)), DEFAULT_BACKEND)
    filled = [name for name, cluster in clusters.items() if cluster.server or cluster.partitions or cluster.user]
    # Slurm comes first, since it may bring a qsub of its own.
    if here := [name for name in filled if is_login_node(name)]:
        return here[0]
    remote = [name for name in filled if clusters[name].server]
    if len(remote) > 1:
        choice = " or ".join(f"--backend {name}" for name in remote)
        raise GpuyardError(f"{settings.path} names two clusters. Choose with {choice}.")
    return remote[0] if remote else THIS_MACHINE


def is_login_node(backend: str) -> bool:
    """Whether this machine has the program that submits to that batch scheduler."""
    program = capabilities(backend).submits_with
    return bool(program and shutil.which(program))


def filled_in(target: Target, settings: Settings) -> Target:
    """What the target says itself comes first."""
    target = _filled_in(target, settings)
    if given := [f"--{name.replace('_', '-')}" for name in FOR_SSH if getattr(target, name) and not target.host]:
        raise GpuyardError(f"{' and '.join(given)} would have no effect. Leave that out, or add --host.")
    return target


def _filled_in(target: Target, settings: Settings) -> Target:
    if capabilities(target.backend).config_table == "gcp":
        cloud = settings.gcp
        return replace(
            target,
            project=target.project or cloud.project,
            zone=target.zone or cloud.zone,
            bucket=target.bucket or cloud.bucket,
            max_vms=target.max_vms or cloud.max_vms,
        )
    cluster = _cluster(settings, target.backend)
    if not cluster.server or not _is_meant(cluster, target):
        return target
    if not target.host and is_login_node(target.backend):
        return target
    jump = cluster.jump_server and _with_user(cluster.jump_server, cluster.user)
    if jump and cluster.ssh_port and ":" not in jump:
        # mle-toolbox has one port for both hosts.
        jump += f":{cluster.ssh_port}"
    return replace(
        target,
        host=_with_user(target.host or cluster.server, cluster.user),
        jump_host=target.jump_host or jump,
        ssh_port=target.ssh_port or cluster.ssh_port,
        ssh_key=target.ssh_key or (str(settings.ssh_key) if settings.ssh_key else None),
    )


def default_partition(target: Target, settings: Settings) -> str | None:
    """The file's partitions are those of its own cluster."""
    cluster = _cluster(settings, target.backend)
    is_meant = not target.cluster and (not cluster.server or _is_meant(cluster, target))
    return ",".join(cluster.partitions) or None if is_meant else None


def proxies(target: Target, settings: Settings) -> Mapping[str, str]:
    cluster = _cluster(settings, target.backend)
    return cluster.proxies if _is_meant(cluster, target) else {}


def with_proxies(run: Run, variables: Mapping[str, str]) -> Run:
    """A job's own value stays. A URL with a login is a secret, whose value the submission has to be given."""

    def changed(job: Job) -> Job:
        taken = {name.lower() for name in (*job.environment, *job.secrets)}
        new = {name: value for name, value in variables.items() if name not in taken}
        hidden = [name for name, value in new.items() if "@" in value]
        plain = {name: value for name, value in new.items() if name not in hidden}
        return replace(job, environment={**plain, **job.environment}, secrets=(*job.secrets, *hidden))

    return replace(run, jobs=tuple(map(changed, run.jobs))) if variables else run


def _cluster(settings: Settings, backend: str) -> Cluster:
    table = backend in BACKENDS and BACKENDS[backend].is_batch and BACKENDS[backend].config_table
    return getattr(settings, table) if table else Cluster()


def _is_meant(cluster: Cluster, target: Target) -> bool:
    """Another cluster's jump host and proxy would not work."""
    return not target.host or _is_server(cluster, target.host)


def _is_server(cluster: Cluster, host: str) -> bool:
    return host.rpartition("@")[2].lower() == (cluster.server or "").rpartition("@")[2].lower()


def _with_user(host: str, user: str | None) -> str:
    return f"{user}@{host}" if user and "@" not in host and "://" not in host else host
