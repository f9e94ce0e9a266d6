"""Read a config file, in the spelling of any release of mle-toolbox."""

import os
import re
from pathlib import Path
from urllib.parse import unquote

from ansible_collections.gpuyard.cluster.plugins.module_utils.common.errors import GpuyardError
from ansible_collections.gpuyard.cluster.plugins.plugin_utils.documents import Field, read_bytes, text_of
from ansible_collections.gpuyard.cluster.plugins.plugin_utils.documents.toml_reader import read_toml

from gpuyard.config.settings import Backup, Cloud, Cluster, Settings, Slack
from gpuyard.log import logger

# <so> and xoxb-... are how the templates mark a gap.
_PLACEHOLDER = re.compile(r"<[^<>]{0,200}>|^xox.-\.\.\.$")
_DEFAULTS = ("default_job_arguments", "default_job_args")
# Without its slashes, gs:bucket is a mistake, and no folder.
_SCHEME = re.compile(r"\w+://|(?i:gs|s3):")
_TEMPLATE_KEY = "~/.ssh/id_rsa"

_GENERAL = (
    *("local_protocol_fname", "pkey_path", "use_slack_bot", "remote_env_name", "random_seed"),
    *("use_conda_venv", "use_conda_virtual_env", "use_venv_venv", "use_venv_virtual_env"),
    *("use_gcloud_protocol_sync", "use_gcloud_results_storage", "use_credential_encryption"),
)
# These told mle-toolbox's monitor which nodes there are. Ours asks the scheduler.
_FOR_ITS_MONITOR = ("head_names", "node_reg_exp", "node_extension", "node_ids", "spare", "queue_base")
_INFO = (
    *("partitions", "queues", "queue", "main_server_name", "jump_server_name", "ssh_port"),
    *("http_proxy", "https_proxy", "no_proxy", *_FOR_ITS_MONITOR),
)
_GCP = (
    *("project_name", "bucket_name", "protocol_fname", "use_protocol_sync", "use_results_storage", "zone", "max_vms"),
    *("credentials_path", "slurm_credentials_path", "sge_credentials_path", *_DEFAULTS),
)


def read(path: Path) -> Settings:
    try:
        data = read_bytes(path)
    except GpuyardError as error:
        raise GpuyardError(str(error).replace("JSON or YAML", "TOML")) from None
    return parse(text_of(data, str(path), logger.warning), path)


def parse(text: str, path: Path) -> Settings:
    document = read_toml(text, str(path))
    _drop_gaps(document.value)
    root = Field(document, logger.warning)
    root.expect(["title", "general", "slurm", "sge", "gcp", "backup", "slack"])
    general, gcp = root["general"], root["gcp"]
    general.expect(_GENERAL)
    seed = general["random_seed"].integer()
    settings = Settings(
        path=path,
        protocol_file=_path(general["local_protocol_fname"], path) or Path.home() / "local_mle_protocol.db",
        ssh_key=_key(general["pkey_path"], path),
        use_conda=bool(_either(general["use_conda_venv"], general["use_conda_virtual_env"]).flag()),
        use_venv=bool(_either(general["use_venv_venv"], general["use_venv_virtual_env"]).flag()),
        env_name=general["remote_env_name"].text(),
        random_seed=Settings.random_seed if seed is None else seed,
        slurm=_cluster(root["slurm"]),
        sge=_cluster(root["sge"]),
        gcp=(cloud := _cloud(gcp, path)),
        backup=_backup(root, cloud, path),
        slack=_slack(general["use_slack_bot"], root["slack"]),
        secrets=_secrets(root),
    )
    root.check()
    return settings


def _drop_gaps(table: dict[str, object]) -> None:
    def is_gap(value: object) -> bool:
        return isinstance(value, str) and (not value.strip() or bool(_PLACEHOLDER.search(value)))

    for key, value in table.items():
        if isinstance(value, dict):
            _drop_gaps(value)
        elif isinstance(value, list):
            table[key] = [each for each in value if not is_gap(each)] or None
        elif is_gap(value):
            table[key] = None


def _either(*spellings: Field) -> Field:
    first, *others = [each for each in spellings if each.given] or spellings
    for other in others:
        if other.given and other.value != first.value:
            other.warn(f"ignored, since it is another spelling of {first.place[-1]}. Keep one.")
    return first


def _name(field: Field) -> str | None:
    return (field.text() or "").strip() or None


def _path(field: Field, config: Path) -> Path | None:
    text = _name(field)
    return config.absolute().parent / os.path.expanduser(text) if text else None


def _key(field: Field, config: Path) -> Path | None:
    key = _path(field, config)
    if key is None or os.path.exists(key):
        return key
    if field.value != _TEMPLATE_KEY:
        field.warn(f"there is no {key}, so ssh chooses the key.")
    return None


def _cluster(table: Field) -> Cluster:
    table.expect(["credentials", "info", *_DEFAULTS])
    login, info = table["credentials"], table["info"]
    login.expect(["user_name", "password", "aes_key"])
    if login["password"].given:
        login["password"].warn("ignored, since ssh asks for a password itself. Remove it, and set general.pkey_path.")
    info.expect(_INFO)
    port = info["ssh_port"].integer(least=1, most=65535)
    return Cluster(
        user=_name(login["user_name"]),
        server=_name(info["main_server_name"]),
        jump_server=_name(info["jump_server_name"]),
        # Every template says 22, which must not undo a Port in ~/.ssh/config.
        ssh_port=None if port == 22 else port,
        partitions=tuple(_either(info["partitions"], info["queues"], info["queue"]).words()),
        proxies={name: url for name in ("http_proxy", "https_proxy", "no_proxy") if (url := _name(info[name]))},
        job_defaults=_job_defaults(table),
    )


def _job_defaults(table: Field) -> dict[str, object]:
    """Pass the defaults on unchecked. The experiment's reader checks them, as it does single_job_args."""
    block = _either(*(table[name] for name in _DEFAULTS))
    given = {key: entry for key, entry in block.entries().items() if entry.given}
    if given.pop("gpu_tpye", None):
        given["gpu_type"] = _either(block["gpu_type"], block["gpu_tpye"])
    return {key: entry.value for key, entry in given.items()}


def _cloud(gcp: Field, config: Path) -> Cloud:
    gcp.expect(_GCP)
    # An older file has one path for each machine that it was copied to.
    keys = [_path(gcp[f"{prefix}credentials_path"], config) for prefix in ("", "slurm_", "sge_")]
    bucket = _name(gcp["bucket_name"])
    return Cloud(
        project=_name(gcp["project_name"]),
        bucket=bucket and bucket.removeprefix("gs://").strip("/"),
        zone=_name(gcp["zone"]),
        max_vms=gcp["max_vms"].integer(least=1),
        credentials=keys[0] or next((key for key in keys if key and os.path.exists(key)), None),
        job_defaults=_job_defaults(gcp),
    )


def _backup(root: Field, cloud: Cloud, config: Path) -> Backup:
    general, gcp, table = root["general"], root["gcp"], root["backup"]
    table.expect(["url", "use_protocol_sync", "use_results_storage"])
    url = _name(table["url"]) or (cloud.bucket and f"gs://{cloud.bucket}")
    if url and not _SCHEME.match(url):
        url = str(_path(table["url"], config))

    def is_on(what: str) -> bool:
        switch = _either(table[f"use_{what}"], gcp[f"use_{what}"], general[f"use_gcloud_{what}"])
        if switch.flag() and not url:
            switch.warn("is on, but nothing is backed up. Fill in gcp.bucket_name or backup.url.")
        return bool(switch.flag() and url)

    return Backup(url, is_on("protocol_sync"), is_on("results_storage"), _name(gcp["protocol_fname"]))


def _slack(switch: Field, table: Field) -> Slack | None:
    table.expect(["slack_token", "user_name", "channel"])
    token, user, channel = (_name(table[key]) for key in ("slack_token", "user_name", "channel"))
    if switch.flag() and token and (user or channel):
        return Slack(token, user, channel)
    if switch.flag():
        switch.warn("is on, but nothing is posted. Fill in slack.slack_token, and slack.user_name or slack.channel.")
    return None


def _secrets(root: Field) -> tuple[str, ...]:
    found = [root["slack"]["slack_token"].value]
    for cluster in (root["slurm"], root["sge"]):
        found += [cluster["credentials"][key].value for key in ("password", "aes_key")]
        for name in ("http_proxy", "https_proxy"):
            if password := re.search(r"^(?:\w+://)?[^/:@]*:(.+)@", str(cluster["info"][name].value)):
                found += [password[1], unquote(password[1])]
    return tuple(dict.fromkeys(each.strip() for each in found if isinstance(each, str)))
