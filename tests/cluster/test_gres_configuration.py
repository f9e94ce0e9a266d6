"""The files on the nodes say what the hardware is, and say the same everywhere."""

import re

import pytest
from ansible_collections.gpuyard.cluster.plugins.module_utils.slurm import hostlist

pytestmark = [pytest.mark.gpu_suite, pytest.mark.every_release, pytest.mark.first]

FILES = ("slurm.conf", "gres.conf", "cgroup.conf")


def settings(host, name):
    """Each line of a file in /etc/slurm, as a dict."""
    lines = (line.partition("#")[0] for line in host.file(f"/etc/slurm/{name}").content_string.splitlines())
    return [dict(re.findall(r'(\w+)=("[^"]*"|\S*)', line)) for line in lines if line.strip()]


def lines_of(node, host, name):
    return [line for line in settings(host, name) if node in hostlist.expand(line.get("NodeName", ""))]


@pytest.mark.parametrize("name", FILES)
def test_file_is_readable_by_all_writable_by_root_and_the_same_as_the_controllers(connect, controller, gpu_node, name):
    file = connect(gpu_node).file(f"/etc/slurm/{name}")

    assert (file.user, file.mode) == ("root", 0o644)
    assert file.content_string == controller.file(f"/etc/slurm/{name}").content_string


def test_gres_conf_lists_each_gpu_once_in_pci_order(lab, connect, gpu_node):
    machine = lab.machine(gpu_node)

    lines = [line for line in lines_of(gpu_node, connect(gpu_node), "gres.conf") if line["Name"] == "gpu"]

    assert [(line["Type"], path) for line in lines for path in hostlist.expand(line["File"])] == [
        (card.model, f"/dev/nvidia{machine.minor(position)}") for position, card in enumerate(machine.cards)
    ]


def test_slurm_conf_describes_the_node(lab, controller, gpu_node):
    machine = lab.machine(gpu_node)

    (line,) = lines_of(gpu_node, controller, "slurm.conf")

    assert line["Gres"] == f"gpu:{machine.cards[0].model}:{len(machine.cards)}"
    assert (int(line["CoresPerSocket"]), int(line["ThreadsPerCore"])) == (machine.cores, machine.threads)
    assert machine.memory_mib / 2 < int(line["RealMemory"]) < machine.memory_mib


def test_the_running_controller_schedules_gpus_and_uses_cgroups(controller):
    running = dict(re.findall(r"(?m)^(\w+) += (.*)$", controller.check_output("scontrol show config")))

    assert "gpu" in running["GresTypes"].split(",")
    assert running["SelectType"] == "select/cons_tres"
    assert running["ProctrackType"] == "proctrack/cgroup"
    assert "cgroup" in running["TaskPlugin"]


def test_devices_are_constrained(connect, gpu_node):
    assert {"ConstrainDevices": "yes"} in settings(connect(gpu_node), "cgroup.conf")


def test_slurmds_spool_folder_exists(connect, gpu_node):
    host = connect(gpu_node)

    spool = re.search(r"(?m)^SlurmdSpoolDir += (.*)$", host.check_output("scontrol show config"))[1]

    assert host.file(spool).is_directory


def test_services_run_and_start_at_boot(lab, connect, any_node):
    groups = lab.record.nodes[any_node].groups
    daemons = {"slurm_controller": "slurmctld", "slurm_compute": "slurmd"}

    for name in ["munge", *(daemon for group, daemon in daemons.items() if group in groups)]:
        service = connect(any_node).service(name)
        assert service.is_running, name
        assert service.is_enabled, name


def test_the_munge_key_is_private_and_shared_with_the_controller(connect, controller, any_node):
    host = connect(any_node)
    key = host.file("/etc/munge/munge.key")

    assert (key.user, key.mode & 0o077) == ("munge", 0)
    assert controller.run("echo %s | unmunge", host.check_output("munge -n")).succeeded
