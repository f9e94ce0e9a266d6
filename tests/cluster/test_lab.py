"""The lab's promises to the machine that it runs on, and to its user."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
from ansible_collections.gpuyard.cluster.plugins.module_utils.common.errors import GpuyardError

from gpuyard.lab.cluster import Lab
from gpuyard.lab.containers import PROCESS_LIMIT, Containers
from gpuyard.lab.description import Description, Gpus, Node
from gpuyard.lab.engine import connect as connect_to_docker

pytestmark = pytest.mark.first


@pytest.fixture
def container(lab, any_node):
    return Containers(connect_to_docker(), lab.name).by_node()[any_node].attrs


def command(lab, verb, *args):
    program = Path(sys.executable).with_name("gpuyard")
    argv = [program, "lab", verb, "--name", lab.name, *args]
    return subprocess.run(argv, stdin=subprocess.DEVNULL, capture_output=True, text=True)


def test_ports_are_published_on_loopback_only(lab, container):
    published = [each["HostIp"] for bound in container["NetworkSettings"]["Ports"].values() for each in bound or ()]

    assert published == ([] if lab.record.offline else ["127.0.0.1"])


def test_memory_and_processes_are_capped(lab, container, any_node):
    limits = container["HostConfig"]

    assert limits["Memory"] == lab.machine(any_node).memory_mib * 2**20
    assert limits["PidsLimit"] == PROCESS_LIMIT


def test_a_node_is_given_nothing_of_the_host(container):
    given = container["HostConfig"]

    assert [(mount["Type"], mount["Destination"]) for mount in container["Mounts"]] == [("volume", "/home")]
    assert not given["Privileged"]
    assert not given["Devices"]
    assert {name.removeprefix("CAP_") for name in given["CapAdd"]} == {"SYS_ADMIN", "SYS_NICE"}


def test_nothing_in_a_node_sets_the_hosts_sysctls_modules_or_clock(connect, any_node):
    host = connect(any_node)

    assert "ro" in host.mount_point("/proc/sys").options
    for unit in ("sysctl", "modules-load", "binfmt", "timesyncd", "udevd"):
        assert host.run(f"systemctl is-enabled systemd-{unit}").stdout.strip() == "masked"


def test_simulated_gpus_use_a_major_that_no_driver_has(lab, connect, gpu_node):
    drivers = Path("/proc/devices").read_text().partition("Block")[0].split()

    majors = {int(major, 16) for major in connect(gpu_node).check_output("stat -c %t /dev/nvidia[0-9]*").split()}

    assert majors == {lab.record.major}
    assert str(lab.record.major) not in drivers


def test_the_labs_keys_are_private(lab):
    assert lab.folder.stat().st_mode & 0o777 == 0o700


def test_nodes_know_each_other_and_share_alices_home(lab, connect, alice, any_node):
    host = connect(any_node, "alice")
    addresses = {name: node.address for name, node in lab.record.nodes.items()}

    host.check_output("hostname > .visited")

    assert alice.check_output("cat .visited && rm .visited") == any_node
    assert host.user().uid == alice.user().uid
    assert {name: host.check_output(f"getent ahostsv4 {name}").split()[0] for name in addresses} == addresses


def test_ssh_cfg_logs_in_as_alice_by_a_nodes_name(lab, any_node):
    ssh = ["ssh", "-F", lab.inventory / "ssh.cfg", any_node, "echo $(whoami)@$(hostname)"]

    assert subprocess.check_output(ssh, stdin=subprocess.DEVNULL, text=True) == f"alice@{any_node}\n"


def test_status_lists_the_nodes_and_says_that_the_gpus_are_simulated(lab):
    report = json.loads(command(lab, "status", "--format", "json").stdout)

    assert {node["name"]: node["state"] for node in report["nodes"]} == dict.fromkeys(lab.nodes(), "running")
    assert "GPUs are simulated" in command(lab, "status").stdout


def test_shell_passes_on_arguments_and_exit_status(lab):
    done = command(lab, "shell", "--", "sh", "-c", 'echo "$(whoami)@$(hostname) $0"; exit 7', "a  $b")

    assert (done.returncode, done.stdout) == (7, f"alice@{lab.nodes('slurm_controller')[0]} a  $b\n")


@pytest.fixture
def spare(lab, tmp_path, monkeypatch):
    """A second, small lab, whose keys lie in a folder with an awkward name."""
    monkeypatch.setenv("GPUYARD_HOME", str(tmp_path / "100% my 'home'"))
    second = Lab(f"{lab.name}-spare")
    second.down()
    yield second
    second.down()


def leftovers(lab):
    client, label = connect_to_docker(), {"label": f"gpuyard.lab={lab.name}"}
    made = [*client.containers.list(all=True, filters=label), *client.networks.list(filters=label)]
    return [*made, *client.volumes.list(filters=label), *lab.folder.glob("*")]


@pytest.mark.slow
def test_up_again_keeps_nodes_and_adds_new_ones_and_down_leaves_nothing(lab, spare, tmp_path):
    first, second = Node("first", gpus=(Gpus("t4"),)), Node("second", gpus=(Gpus("mi210"),))
    spare.up(Description(image=lab.record.image, nodes=(first,)), tmp_path)
    spare.run("first", "touch /run/kept")

    spare.up(Description(image=lab.record.image, nodes=(first, second)), tmp_path)

    assert spare.run("first", "test -e /run/kept && grep second /etc/hosts").ok
    ping = [Path(sys.executable).with_name("ansible"), "-i", tmp_path / "hosts.yml", "slurm_compute", "-m", "ping"]
    assert subprocess.run(ping, stdin=subprocess.DEVNULL, capture_output=True, text=True).stdout.count("SUCCESS") == 2

    assert subprocess.run(["ssh", "-nF", tmp_path / "ssh.cfg", "second", "true"]).returncode == 0

    spare.restart("first")

    assert not spare.run("first", "test -e /dev/nvidia0").ok
    assert spare.run("first", "nvidia-smi -L && test -c /dev/nvidia0").ok

    spare.down()

    assert leftovers(spare) == []
    assert not (tmp_path / "hosts.yml").exists() and not (tmp_path / "ssh.cfg").exists()


@pytest.mark.slow
def test_a_stopped_node_keeps_its_port_from_another_lab(lab, spare):
    description, third = Description(image=lab.record.image, nodes=(Node(name="only"),)), Lab(f"{lab.name}-third")
    spare.up(description)
    Containers(connect_to_docker(), spare.name).by_node()["only"].kill()
    try:
        third.up(description)
        spare.up(description)

        assert third.record.nodes["only"].port != spare.record.nodes["only"].port
        assert spare.states() == {"only": "running"}
    finally:
        third.down()


@pytest.mark.slow
def test_a_node_that_cannot_boot_is_named_and_nothing_is_left(lab, spare):
    client = connect_to_docker()
    broken = client.containers.run(lab.record.image, entrypoint=["rm", "/sbin/init"], network_mode="none", detach=True)
    broken.wait()
    image = broken.commit()
    broken.remove()

    try:
        with pytest.raises(GpuyardError, match=r"(?s)doomed did not boot.*/sbin/init"):
            spare.up(Description(image=image.id, nodes=(Node(name="doomed"),)))

        assert leftovers(spare) == []
    finally:
        image.remove(force=True)
