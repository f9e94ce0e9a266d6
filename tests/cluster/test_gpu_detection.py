"""The PCI bus, the device files, nvidia-smi and slurmd agree on each node's (simulated) GPUs."""

import re

import pytest

from gpuyard.lab.node_files import HARDWARE_ROOT
from gpuyard.lab.simulation import MODELS

pytestmark = [pytest.mark.gpu_suite, pytest.mark.every_release, pytest.mark.first]


def device_paths(machine):
    return [f"/dev/nvidia{machine.minor(position)}" for position in range(len(machine.cards))]


def test_detection_tools_are_installed(connect, gpu_node):
    host = connect(gpu_node)

    assert host.package("pciutils").is_installed
    assert host.package("lshw").is_installed


def test_nvidia_smi_reports_the_gpus_that_are_on_the_pci_bus(lab, connect, gpu_node):
    host = connect(gpu_node)
    # lspci would list the bus of the machine that the lab runs on.
    displays = host.check_output(
        "cd %s; for address in *; do "
        "grep -q 0x10de $address/vendor && grep -q ^0x03 $address/class && echo $address; done; true",
        f"{HARDWARE_ROOT}/sys/bus/pci/devices",
    )

    listed = host.check_output("nvidia-smi --query-gpu=pci.bus_id,name --format=csv,noheader")

    rows = [line.split(", ") for line in listed.splitlines()]
    assert [address[4:].lower() for address, _ in rows] == displays.split()
    assert [name for _, name in rows] == [MODELS[card.model].name for card in lab.machine(gpu_node).cards]


def test_each_gpu_has_its_own_character_device(lab, connect, gpu_node):
    paths = device_paths(lab.machine(gpu_node))

    described = connect(gpu_node).check_output(f"stat -c '%F %a %t:%T' {' '.join(paths)}").splitlines()

    assert len(set(described)) == len(paths)
    assert all(line.startswith("character special file 666 ") for line in described)


def test_slurmd_finds_each_gpu(lab, connect, gpu_node):
    machine = lab.machine(gpu_node)

    checked = connect(gpu_node).run("slurmd -G 2>&1")

    assert checked.succeeded
    assert "error" not in checked.stdout
    assert re.findall(r"Name=gpu Type=(\S+) Count=1 .*File=(\S+)", checked.stdout) == list(
        zip((card.model for card in machine.cards), device_paths(machine), strict=True)
    )


def test_slurmd_and_the_controller_agree_on_the_processors(connect, controller, gpu_node):
    found = dict(re.findall(r"(\w+)=(\S+)", connect(gpu_node).check_output("slurmd -C")))

    scheduled = controller.check_output("sinfo -h -p gpu -n %s -o %s", gpu_node, "%X %Y %Z")

    assert scheduled.split() == [found["SocketsPerBoard"], found["CoresPerSocket"], found["ThreadsPerCore"]]
