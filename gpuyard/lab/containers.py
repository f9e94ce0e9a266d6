"""One lab's containers, network and volume. They carry labels, and nothing without those labels is touched."""

import ipaddress
import itertools
import os
import socket
import time
from collections.abc import Collection, Mapping

import docker
from ansible_collections.gpuyard.cluster.plugins.module_utils.cluster.containers.layout import DEFAULT_SCRATCH
from ansible_collections.gpuyard.cluster.plugins.module_utils.common.errors import GpuyardError
from ansible_collections.gpuyard.cluster.plugins.module_utils.common.process import Outcome
from docker.errors import APIError
from docker.models.containers import Container
from docker.types import IPAMConfig, IPAMPool, Mount

from gpuyard.lab import host, node_files, simulation
from gpuyard.lab.record import Record

PROCESS_LIMIT = 2048

_LAB, _OWNER, _NODE = "gpuyard.lab", "gpuyard.owner", "gpuyard.node"
# Below the range that the kernel hands to outgoing connections, so a port is still free after a node's restart.
_PORTS = range(22200, 23200)
_FUSE = "10:229"


def lab_names(client: docker.DockerClient) -> set[str]:
    networks = client.networks.list(filters={"label": f"{_OWNER}={os.getuid()}"})
    return {network.attrs["Labels"][_LAB] for network in networks}


class Containers:
    def __init__(self, client: docker.DockerClient, lab: str) -> None:
        self.client = client
        self._prefix = f"gpuyard-{lab}"
        self._labels = {_LAB: lab, _OWNER: str(os.getuid())}
        self._selector = [f"{key}={value}" for key, value in self._labels.items()]

    def by_node(self) -> dict[str, Container]:
        found = self.client.containers.list(all=True, filters={"label": [*self._selector]}, ignore_removed=True)
        return {container.labels[_NODE]: container for container in found}

    def has_network(self) -> bool:
        return bool(self.client.networks.list(filters={"label": self._selector}))

    def create_shared(self, offline: bool) -> str:
        """Create the network and the home volume, and return the subnet."""
        taken = [each.attrs["Name"] for each in (*self.client.networks.list(), *self.client.volumes.list())]
        if self._prefix in taken:
            raise GpuyardError(f"Docker has a network or volume {self._prefix} that is not yours. Use another --name.")
        # Nodes get fixed addresses only in a subnet that was asked for, so let Docker find a free one first.
        probe = self.client.networks.create(self._prefix, labels=self._labels)
        subnet: str = probe.attrs["IPAM"]["Config"][0]["Subnet"]
        probe.remove()
        self.client.networks.create(
            self._prefix,
            labels=self._labels,
            internal=offline,
            ipam=IPAMConfig(pool_configs=[IPAMPool(subnet=subnet)]),
            options={"com.docker.network.driver.mtu": str(host.mtu())},
        )
        self.client.volumes.create(self._prefix, labels=self._labels)
        return subnet

    def create(self, name: str, record: Record) -> Container:
        node = record.nodes[name]
        memory = f"{node.machine.memory_mib}m"
        # A wildcard for the minor would switch Slurm's fencing off without a word.
        devices = [f"{record.major}:{minor}" for minor in range(simulation.MINORS)]
        return self.client.containers.create(
            record.image,
            name=f"{self._prefix}.{name}",
            hostname=name,
            labels={**self._labels, _NODE: name},
            entrypoint=["/bin/sh", f"{node_files.LAB_FOLDER}/boot.sh"],
            user="root",
            tty=True,
            stop_signal="SIGRTMIN+3",
            environment={"container": "docker", "SYSTEMD_CGROUP_ENABLE_LEGACY_FORCE": "1"},
            cgroupns="private",
            cap_add=["SYS_ADMIN", "SYS_NICE"],
            security_opt=["seccomp=unconfined", "apparmor=unconfined"],
            tmpfs={"/run": "exec,mode=755", "/run/lock": ""},
            volumes={self._prefix: {"bind": "/home", "mode": "rw"}},
            # Images cannot be unpacked on the overlay that is a node's root. The volume goes with the node.
            mounts=[Mount(DEFAULT_SCRATCH, None)] if record.containers else [],
            device_cgroup_rules=[f"c {device} rwm" for device in [*devices, *[_FUSE] * record.containers]],
            mem_limit=memory,
            memswap_limit=memory,
            pids_limit=PROCESS_LIMIT,
            network=self._prefix,
            networking_config={self._prefix: self.client.api.create_endpoint_config(ipv4_address=node.address)},
            ports={"22/tcp": ("127.0.0.1", node.port)} if node.port else {},
            # slurmd waits for name lookups as it starts.
            dns_opt=["timeout:1", "attempts:2"],
        )

    def remove_all(self) -> None:
        for container in self.by_node().values():
            container.remove(force=True, v=True)
        for network in self.client.networks.list(filters={"label": self._selector}):
            network.remove()
        for volume in self.client.volumes.list(filters={"label": self._selector}):
            volume.remove()


def free_address(record: Record) -> str:
    taken = {node.address for node in record.nodes.values()}
    after_gateway = itertools.islice(ipaddress.ip_network(record.subnet).hosts(), 1, None)
    for address in map(str, after_gateway):
        if address not in taken:
            return address
    raise GpuyardError(f"The lab's subnet {record.subnet} is full. Use fewer nodes.")


def promised_ports(client: docker.DockerClient) -> set[int]:
    """Return the SSH ports of every lab's nodes. A stopped node's port looks free, but it needs it again."""
    nodes = client.containers.list(all=True, filters={"label": _LAB}, ignore_removed=True)
    bound = (node.attrs["HostConfig"]["PortBindings"] or {} for node in nodes)
    return {int(each["HostPort"]) for ports in bound for bindings in ports.values() for each in bindings}


def free_port(taken: Collection[int | None]) -> int:
    for port in _PORTS:
        with socket.socket() as probe:
            try:
                probe.bind(("127.0.0.1", port))
            except OSError:
                continue
        if port not in taken:
            return port
    raise GpuyardError(f"No port from {_PORTS[0]} to {_PORTS[-1]} is free on 127.0.0.1. Take another lab down.")


def put(container: Container, files: Mapping[str, node_files.File]) -> None:
    container.put_archive("/", node_files.archive(files))


def execute(
    container: Container, command: str, user: str = "root", timeout: float = 120, env: Mapping[str, str] | None = None
) -> Outcome:
    code, output = container.exec_run(
        ["timeout", "--kill-after=5", str(timeout), "bash", "-c", f"cd; {command}"],
        user=user,
        environment={"USER": user, "LOGNAME": user, **(env or {})},
        demux=True,
    )
    stdout, stderr = (part.decode(errors="replace") if isinstance(part, bytes) else "" for part in output)
    return Outcome(None if code == 124 else code, stdout, stderr)


def await_boot(container: Container) -> None:
    deadline = time.monotonic() + 120
    while time.monotonic() < deadline:
        try:
            if execute(container, "systemctl is-active ssh").ok:
                return
        except APIError:
            pass  # It has stopped, and its console tells why.
        container.reload()
        if container.status != "running":
            break
        time.sleep(0.3)
    console = container.logs(tail=15).decode(errors="replace")
    raise GpuyardError(
        f"The node {container.labels[_NODE]} did not boot as far as SSH. Its image needs systemd, openssh-server "
        f"and python3, and the engine must run as root. The node's last words:\n{console}"
    )
