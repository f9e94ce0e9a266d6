"""How people and Ansible reach a lab: its own SSH keys, and its inventory."""

import contextlib
import shlex
from pathlib import Path
from typing import Any

import yaml
from ansible_collections.gpuyard.cluster.plugins.module_utils.errors import GpuyardError
from ansible_collections.gpuyard.cluster.plugins.module_utils.process import output_of

from gpuyard.lab.node_files import HARDWARE_ROOT
from gpuyard.lab.record import Record

_HEADER = "# Written by `gpuyard lab up`, and rewritten whenever the lab changes. Lab: "
_HOST_ALIAS = "gpuyard-lab"


def make_keys(folder: Path) -> None:
    for key in (folder / "client_key", folder / "host_key"):
        if not key.exists():
            output_of(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-C", "gpuyard-lab", "-f", str(key)])
    (folder / "known_hosts").write_text(f"{_HOST_ALIAS} {(folder / 'host_key.pub').read_text()}")


def ssh_options(folder: Path) -> list[str]:
    """Trust only this lab's host key, offer only its key, and leave the user's ~/.ssh out of it."""

    def quoted(name: str) -> str:
        return '"' + str(folder / name).replace("\\", "\\\\").replace('"', '\\"').replace("%", "%%") + '"'

    settings = {
        "HostKeyAlias": _HOST_ALIAS,
        "UserKnownHostsFile": quoted("known_hosts"),
        "IdentityFile": quoted("client_key"),
        "IdentitiesOnly": "yes",
        "BatchMode": "yes",
        "LogLevel": "ERROR",
    }
    return ["-F", "/dev/null", *(word for key, value in settings.items() for word in ("-o", f"{key}={value}"))]


def access_variables(folder: Path) -> dict[str, Any]:
    return {
        "ansible_user": "root",
        "ansible_ssh_common_args": shlex.join(ssh_options(folder)),
        "ansible_pipelining": True,
        "ansible_python_interpreter": "/usr/bin/python3",
        "gpuyard_hardware_root": HARDWARE_ROOT,
    }


def inventory_owner(directory: Path) -> str | None:
    """The name of the lab whose inventory lies in `directory`."""
    with contextlib.suppress(OSError), (directory / "hosts.yml").open(encoding="utf-8", errors="replace") as file:
        first = file.readline(200)
        return first.removeprefix(_HEADER).strip() if first.startswith(_HEADER) else None
    return None


def check_replaceable(directory: Path) -> None:
    if (directory / "hosts.yml").exists() and inventory_owner(directory) is None:
        raise GpuyardError(
            f"{directory / 'hosts.yml'}: exists, and no lab wrote it. Move it, or choose a folder with --inventory."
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


def remove_inventory(name: str, directory: Path) -> None:
    if inventory_owner(directory) == name:
        (directory / "hosts.yml").unlink()
