"""A lab as a whole: bring it up, change its nodes, take it down."""

import contextlib
import dataclasses
import logging
import os
import shutil
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from ansible_collections.gpuyard.cluster.plugins.module_utils.common.errors import GpuyardError
from ansible_collections.gpuyard.cluster.plugins.module_utils.common.process import Outcome
from docker.models.containers import Container

from gpuyard.lab import access, containers, host, images, node_files
from gpuyard.lab.description import Description, check_name
from gpuyard.lab.engine import connect, data_folder, explained, locked
from gpuyard.lab.record import NodeRecord, Record, read_record
from gpuyard.lab.simulation import Machine

log = logging.getLogger(__name__)
# Held from finding a subnet or port free until it is in use, so that labs which start at once get different ones.
_ADDRESSES = "addresses"

USER = access.USER


def lab_names() -> list[str]:
    with explained("list the labs"):
        return sorted(containers.lab_names(connect()) | {path.parent.name for path in data_folder().glob("*/lab.json")})


class Lab:
    """One lab, by name. The object holds no state, so several processes can work with the same lab."""

    def __init__(self, name: str) -> None:
        try:
            self.name = check_name(name)
        except GpuyardError as error:
            raise GpuyardError(f"The lab's name: {error}") from error
        self.folder = data_folder() / name
        self._docker = containers.Containers(connect(), name)

    @property
    def exists(self) -> bool:
        return read_record(self.folder) is not None and self._docker.has_network()

    @property
    def record(self) -> Record:
        record = read_record(self.folder)
        if record is None:
            raise GpuyardError(f'No lab called "{self.name}" is up. Start one with `gpuyard lab up`.')
        return record

    @property
    def inventory(self) -> Path:
        """The folder to give to `ansible-playbook -i`."""
        return self.record.inventory

    def nodes(self, group: str | None = None) -> list[str]:
        return [name for name, node in self.record.nodes.items() if group is None or group in node.groups]

    def states(self) -> dict[str, str]:
        with explained(f'look at the lab "{self.name}"'):
            found = self._docker.by_node()
        return {name: found[name].status if name in found else "missing" for name in self.nodes()}

    def machine(self, node: str) -> Machine:
        return self._node(node).machine

    def up(self, description: Description, inventory: Path | None = None) -> None:
        """Make the lab match `description`. A failure removes what this call made, and only that."""
        for tool in ("ssh", "ssh-keygen"):
            if not shutil.which(tool):
                raise GpuyardError(f"The lab needs {tool}. Install it: `sudo apt-get install openssh-client`.")
        inventory = (inventory or self.folder / "inventory").absolute()
        with self._changing("start"):
            access.check_replaceable(inventory)
            if self.exists:
                self._check_same_kind(description)
                self._match(description, inventory)
                return
            if self._docker.has_network():
                raise GpuyardError(
                    f'A lab called "{self.name}" exists, but its keys are not in {self.folder}. Set GPUYARD_HOME as '
                    f"it was then, or remove the lab with `gpuyard lab down --name {self.name}`."
                )
            self._remove()
            try:
                self._found(description, inventory)
                self._match(description, inventory)
            except BaseException:
                self._remove()
                raise

    def down(self) -> None:
        with self._changing("remove"):
            self._remove()

    def run(self, node: str, command: str, user: str = "root", timeout: float = 120) -> Outcome:
        """Run shell text in the user's home folder. This needs no SSH, so it works on a node that is cut off."""
        env = {"HWLOC_SYNTHETIC": node_files.topology(self.machine(node))}
        with explained(f"run a command on {node}"):
            return containers.execute(self._container(node), command, user, timeout, env)

    def ssh_command(self, node: str, user: str = USER) -> list[str]:
        address, port = self._node(node).ssh_endpoint
        return ["ssh", *access.ssh_options(self.folder), "-p", str(port), "-l", user, address]

    def set_machine(self, node: str, machine: Machine) -> None:
        """Change a running node's hardware. Its daemons are not told."""
        with self._changing("change"):
            self._install_hardware(node, dataclasses.replace(machine, name=node))

    def add_node(
        self,
        node: str,
        machine: Machine,
        groups: Iterable[str] = ("slurm_compute",),
        variables: Mapping[str, Any] | None = None,
    ) -> None:
        with self._changing("extend"):
            record = self.record
            if node in record.nodes:
                raise GpuyardError(f'The lab "{self.name}" already has a node {node}. Choose another name.')
            with locked(_ADDRESSES):
                self._enrol(record, node, dataclasses.replace(machine, name=node), groups, variables or {})
                self._boot(record)

    def remove_node(self, node: str) -> None:
        with self._changing("shrink"):
            self._container(node).remove(force=True, v=True)
            record = self.record
            del record.nodes[node]
            self._publish(record)

    def restart(self, node: str) -> None:
        """Reboot a node, and return once it answers SSH."""
        with explained(f"restart {node}"):
            container = self._container(node)
            container.restart(timeout=30)
            containers.await_boot(container)

    def cut_ssh(self, node: str) -> None:
        """Make a node unreachable for Ansible, open connections included. Its daemons and jobs go on."""
        self._must(node, "systemctl kill ssh; systemctl stop ssh")

    def restore_ssh(self, node: str) -> None:
        self._must(node, "systemctl reset-failed ssh; systemctl start ssh")

    @contextlib.contextmanager
    def _changing(self, verb: str) -> Iterator[None]:
        with explained(f'{verb} the lab "{self.name}"'), locked(f"lab-{self.name}"):
            yield

    def _node(self, node: str) -> NodeRecord:
        nodes = self.record.nodes
        if node not in nodes:
            raise GpuyardError(f'The lab "{self.name}" has no node "{node}". Choose one of {", ".join(nodes)}.')
        return nodes[node]

    def _container(self, node: str) -> Container:
        self._node(node)
        container = self._docker.by_node().get(node)
        if container is None:
            raise GpuyardError(f"The container of {node} is gone. `gpuyard lab up` makes a new one.")
        return container

    def _must(self, node: str, command: str) -> None:
        outcome = self.run(node, command)
        if not outcome.ok:
            raise GpuyardError(f"{node}: `{command}` failed: {outcome.complaint}")

    def _found(self, description: Description, inventory: Path) -> None:
        client = self._docker.client
        is_remote = os.environ.get("DOCKER_HOST", "").startswith(("tcp:", "ssh:"))
        if is_remote or "name=rootless" in client.info().get("SecurityOptions", ()):
            raise GpuyardError(
                "The lab needs a Docker engine that runs as root on this machine, to create and fence device files. "
                "Unset DOCKER_HOST, which names a rootless or remote one."
            )
        if description.image and not images.exists(client, description.image):
            raise GpuyardError(f'image: Docker has no "{description.image}" on this machine. Build or pull it first.')
        image = description.image or images.ensure_image(description.system)
        self.folder.mkdir(mode=0o700, parents=True)
        access.make_keys(self.folder)
        with locked(_ADDRESSES):
            subnet = self._docker.create_shared(description.offline)
        Record(
            system=description.system,
            image=image,
            custom_image=bool(description.image),
            offline=description.offline,
            containers=description.containers,
            major=host.free_major(),
            subnet=subnet,
            inventory=inventory,
        ).save(self.folder)

    def _check_same_kind(self, description: Description) -> None:
        record = self.record
        running = (record.image if record.custom_image else record.system, record.offline, record.containers)
        wanted = (description.image or description.system, description.offline, description.containers)
        if running != wanted:
            have, want = (
                system + " offline" * offline + " for containers" * nested
                for system, offline, nested in (running, wanted)
            )
            raise GpuyardError(
                f'The lab "{self.name}" is up with {have}, and {want} was asked for. '
                f"Remove it first with `gpuyard lab down --name {self.name}`, or use another --name."
            )

    def _match(self, description: Description, inventory: Path) -> None:
        record = self.record
        moved_from, record.inventory, record.vars = record.inventory, inventory, description.vars
        existing = set(record.nodes)
        for name in sorted(record.nodes.keys() - {node.name for node in description.nodes}):
            log.warning("%s is in the lab but not in its description. It stays until `gpuyard lab down`.", name)
        with locked(_ADDRESSES):
            for node in description.nodes:
                if node.name in record.nodes:
                    record.nodes[node.name].groups, record.nodes[node.name].vars = node.groups, node.vars
                else:
                    self._enrol(record, node.name, node.machine(), node.groups, node.vars)
            self._boot(record)
        if moved_from.resolve() != inventory.resolve():
            log.info("The inventory in %s no longer follows the lab", moved_from)
        for node in description.nodes:
            if record.nodes[node.name].machine != node.machine():
                log.info("Changing the simulated hardware of %s", node.name)
                self._install_hardware(node.name, node.machine())
            elif node.name in existing and not self.run(node.name, f"test -d {node_files.STAND_INS}").ok:
                # An earlier release made the node, and it could never pass the load test.
                log.info("Updating the simulation on %s", node.name)
                self._install_hardware(node.name, node.machine())

    def _enrol(
        self, record: Record, name: str, machine: Machine, groups: Iterable[str], variables: Mapping[str, Any]
    ) -> None:
        taken = {*containers.promised_ports(self._docker.client), *(node.port for node in record.nodes.values())}
        record.nodes[name] = NodeRecord(
            groups=tuple(groups),
            machine=machine,
            address=containers.free_address(record),
            port=None if record.offline else containers.free_port(taken),
            vars=dict(variables),
        )

    def _boot(self, record: Record) -> None:
        """Create and start whichever of the record's nodes need it, then make the record the lab's."""
        found = self._docker.by_node()
        created = []
        try:
            for name, node in record.nodes.items():
                if name not in found:
                    found[name] = self._docker.create(name, record)
                    created.append(found[name])
                    files = node_files.container_system() | node_files.ssh_server(self.folder) | _names(record)
                    if record.containers:
                        files |= node_files.container_support()
                    containers.put(found[name], files | node_files.hardware(node.machine, record.major))
            stopped = [name for name in record.nodes if found[name].status != "running"]
            if stopped:
                log.info("Booting %s", ", ".join(stopped))
            for name in stopped:
                found[name].start()
            for name in stopped:
                containers.await_boot(found[name])
            self._publish(record)
        except BaseException:
            for container in created:
                container.remove(force=True, v=True)
            raise

    def _publish(self, record: Record) -> None:
        for container in self._docker.by_node().values():
            containers.put(container, _names(record))
            if container.status == "running":
                containers.execute(container, f"sh {node_files.LAB_FOLDER}/apply.sh names")
        access.write_inventory(self.folder, record)
        record.save(self.folder)

    def _install_hardware(self, node: str, machine: Machine) -> None:
        record = self.record
        files = node_files.hardware(machine, record.major)
        container = self._container(node)
        if machine.memory_mib != record.nodes[node].machine.memory_mib:
            container.update(mem_limit=f"{machine.memory_mib}m", memswap_limit=f"{machine.memory_mib}m")
        staged, command = node_files.staging(files)
        containers.put(container, staged)
        self._must(node, f"{command} && sh {node_files.LAB_FOLDER}/apply.sh devices")
        record.nodes[node].machine = machine
        record.save(self.folder)

    def _remove(self) -> None:
        self._docker.remove_all()
        # A record that cannot be read must not keep the lab alive.
        with contextlib.suppress(GpuyardError):
            access.remove_inventory(self.name, self.inventory)
        shutil.rmtree(self.folder, ignore_errors=True)


def _names(record: Record) -> dict[str, node_files.File]:
    return node_files.names({name: node.address for name, node in record.nodes.items()})
