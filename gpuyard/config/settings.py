"""What ~/mle_config.toml says. None is unset, which an unfilled <placeholder> is too."""

from collections.abc import Mapping
from dataclasses import field
from pathlib import Path

from gpuyard.frozen import frozen


@frozen
class Cluster:
    user: str | None = None
    server: str | None = None
    jump_server: str | None = None
    ssh_port: int | None = None
    # Grid Engine's queues too.
    partitions: tuple[str, ...] = ()
    # http_proxy and https_proxy. A URL may hold a password.
    proxies: Mapping[str, str] = field(default_factory=dict, repr=False)
    # Fill the gaps in an experiment's single_job_args, by the same keys.
    job_defaults: Mapping[str, object] = field(default_factory=dict)


@frozen
class Cloud:
    project: str | None = None
    bucket: str | None = None
    zone: str | None = None
    max_vms: int | None = None
    credentials: Path | None = None
    job_defaults: Mapping[str, object] = field(default_factory=dict)


@frozen
class Backup:
    # gs://BUCKET[/PREFIX], s3://BUCKET[/PREFIX], or a folder.
    url: str | None = None
    sync_records: bool = False
    store_results: bool = False
    # The name of mle-toolbox's own protocol in the bucket.
    protocol_name: str | None = None


@frozen
class Slack:
    token: str = field(repr=False)
    # Who gets a direct message, unless there is a channel.
    user: str | None = None
    channel: str | None = None


@frozen
class Settings:
    # None where there is no file.
    path: Path | None = None
    protocol_file: Path | None = None
    ssh_key: Path | None = None
    use_conda: bool = False
    use_venv: bool = False
    env_name: str | None = None
    random_seed: int = 42
    slurm: Cluster = Cluster()
    sge: Cluster = Cluster()
    gcp: Cloud = Cloud()
    backup: Backup = Backup()
    # None unless it is turned on and has a token.
    slack: Slack | None = None
    # Every password and token in the file, which no snapshot or backup may hold.
    secrets: tuple[str, ...] = field(default=(), repr=False)
