"""How people and Ansible reach a lab: its own SSH keys, and its inventory."""

import contextlib
import shlex
from pathlib import Path
from typing import Any

import yaml
from ansible_collections.gpuyard.cluster.plugins.module_utils.common.errors import GpuyardError
from ansible_collections.gpuyard.cluster.plugins.module_utils.common.process import output_of

from gpuyard.lab.node_files import HARDWARE_ROOT
from gpuyard.lab.record import Record

USER = "alice"
# Ansible reads every other file in an inventory folder as hosts.
SSH_CONFIG = "ssh.cfg"

_HEADER = "# Written by `gpuyard lab up`, and rewritten whenever the lab changes. Lab: "
_HOST_ALIAS = "gpuyard-lab"


def make_keys(folder: Path) -> None:
    for key in (folder / "client_key", folder / "host_key"):
        if not key.exists():
            output_of(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-C", "gpuyard-lab", "-f", str(key)])
    (folder / "known_hosts").write_text(f"{_HOST_ALIAS} {(folder / 'host_key.pub').read_text()}")


def _ssh_settings(folder: Path) -> dict[str, str]:
    """Trust only this lab's host key, offer only its key, and leave the user's ~/.ssh out of it."""

    def quoted(name: str) -> str:
        return '"' + str(folder / name).replace("\\", "\\\\").replace('"', '\\"').replace("%", "%%") + '"'

    return {
        "HostKeyAlias": _HOST_ALIAS,
        "UserKnownHostsFile": quoted("known_hosts"),
        "IdentityFile": quoted("client_key"),
        "IdentitiesOnly": "yes",
        "BatchMode": "yes",
        "LogLevel": "ERROR",
    }


def ssh_options(folder: Path) -> list[str]:
    settings = _ssh_settings(folder)
    return ["-F", "/dev/null", *(word for key, value in settings.items() for word in ("-o", f"{key}={value}"))]


def ssh_config(folder: Path, record: Record) -> str:
    """The text for `ssh -F`, with which a node's name logs in as the ordinary user."""
    lines = [f"{_HEADER}{folder.name}"]
    for name, node in record.nodes.items():
        address, port = node.ssh_endpoint
        lines += [f"Host {name}", f"    HostName {address}", f"    Port {port}"]
    shared = {"User": USER, **_ssh_settings(folder)}
    return "\n".join([*lines, "Host *", *(f"    {key} {value}" for key, value in shared.items()), ""])


def access_variables(folder: Path) -> dict[str, Any]:
    return {
        "ansible_user": "root",
        "ansible_ssh_common_args": shlex.join(ssh_options(folder)),
        "ansible_pipelining": True,
        "ansible_python_interpreter": "/usr/bin/python3",
        "gpuyard_hardware_root": HARDWARE_ROOT,
        # Simulated cores cannot be bound to.
        "slurm_bind_cpus": False,
    }


def inventory_owner(directory: Path, name: str = "hosts.yml") -> str | None:
    """The name of the lab whose inventory lies in `directory`."""
    with contextlib.suppress(OSError), (directory / name).open(encoding="utf-8", errors="replace") as file:
        first = file.readline(200)
        return first.removeprefix(_HEADER).strip() if first.startswith(_HEADER) else None
    return None


def check_replaceable(directory: Path) -> None:
    for name in ("hosts.yml", SSH_CONFIG):
        if (directory / name).exists() and inventory_owner(directory, name) is None:
            raise GpuyardError(
                f"{directory / name}: exists, and no lab wrote it. Move it, or choose a folder with --inventory."
            )


def write_inventory(folder: Path, record: Record) -> None:
    hosts = {}
    groups: dict[str, Any] = {"slurm_controller": {"hosts": {}}, "slurm_compute": {"hosts": {}}}
    for name, node in record.nodes.items():
        address, port = node.ssh_endpoint
        hosts[name] = {"ansible_host": address, "ansible_port": port, **node.vars}
        for group in node.groups:
            groups.setdefault(group, {"hosts": {}})["hosts"][name] = None
    inventory = {"all": {"vars": access_variables(folder) | record.vars, "hosts": hosts, "children": groups}}
    check_replaceable(record.inventory)
    record.inventory.mkdir(parents=True, exist_ok=True)
    text = yaml.safe_dump(inventory, sort_keys=False, width=1000)
    (record.inventory / "hosts.yml").write_text(f"{_HEADER}{folder.name}\n{text}")
    (record.inventory / SSH_CONFIG).write_text(ssh_config(folder, record))


def remove_inventory(name: str, directory: Path) -> None:
    for file in ("hosts.yml", SSH_CONFIG):
        if inventory_owner(directory, file) == name:
            (directory / file).unlink()
