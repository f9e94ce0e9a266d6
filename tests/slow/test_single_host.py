"""One machine in all groups, on its own kernel with cgroup v2: provisioned, fenced, rebooted, idle again."""

import re
import subprocess
import sys
import time
from pathlib import Path

import pytest

from gpuyard.lab.simulation import Card, Machine
from tests.slow import qemu_machine

ROOT = Path(__file__).parents[2]
MACHINE = Machine(cards=(Card("a100"),) * 2, sockets=1, cores=2, threads=1, memory_mib=2048, name=qemu_machine.NAME)


@pytest.fixture
def guest(emulator, tmp_path):
    with qemu_machine.booted(tmp_path, MACHINE) as booted:
        yield booted


def provision(guest):
    command = [Path(sys.executable).with_name("ansible-playbook"), "-i", guest.inventory, "site.yml"]
    done = subprocess.run(command, cwd=ROOT, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=3600)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def await_idle(guest):
    deadline = time.monotonic() + 600
    while (state := guest.run("sinfo -h -N -o '%T %G %E'")).stdout.split()[:1] != ["idle"]:
        assert time.monotonic() < deadline, f"{state}\n{guest.run('journalctl -b -n 40 -u slurmd -u slurmctld').stdout}"
        time.sleep(5)
    assert state.stdout.split()[1].startswith("gpu:a100:2")


def assert_fenced(guest):
    for count in range(3):
        gres = f"--gres=gpu:{count}" if count else ""
        said = guest.run(f"LC_ALL=C srun {gres} cat /dev/nvidia0 /dev/nvidia1", user="alice").stderr

        # A simulated GPU has no driver, so the kernel's word for "let through" is ENXIO.
        assert (said.count("No such device or address"), said.count("Operation not permitted")) == (count, 2 - count)


def assert_bound(guest):
    said = guest.run("srun --cpus-per-task=1 grep Cpus_allowed_list /proc/self/status", user="alice").stdout

    assert said.split()[1:] in (["0"], ["1"])


def test_a_single_host_fences_its_gpus_before_and_after_a_reboot(guest):
    assert guest.run("stat -f -c %T /sys/fs/cgroup").stdout.strip() == "cgroup2fs"

    assert "Nodes: 1 passed" in provision(guest)
    assert_fenced(guest)
    assert_bound(guest)

    guest.reboot()

    await_idle(guest)
    assert_fenced(guest)
    assert set(re.findall(r"changed=(\d+)", provision(guest).rpartition("PLAY RECAP")[2])) == {"0"}
