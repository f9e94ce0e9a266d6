"""The role gpu_driver with the real apt and systemd, in a container with no network, against stand-in packages."""

import os

import pytest

from gpuyard.lab import host
from gpuyard.lab.images import ensure_image
from tests.support.driver_machine import MIRROR, booted, stand_in_mirror
from tests.support.driver_repository import KERNEL, NEW, OLD, PLAIN
from tests.support.engine import docker


@pytest.fixture(scope="module")
def mirror():
    with stand_in_mirror() as made:
        yield made


@pytest.fixture(scope="module")
def image(mirror):
    name = f"gpuyard-test-driver-{os.urandom(4).hex()}"
    proxies = [f"--env={key}={value}" for key, value in host.proxies().items()]
    docker("run", "--detach", f"--name={name}", "--network=host", ensure_image("debian13"), "sleep", "600")
    try:
        script = (
            "apt-get update; apt-get install -y --no-install-recommends unattended-upgrades; rm /etc/apt/sources.list"
        )
        docker("exec", *proxies, name, "sh", "-ec", script)
        docker("commit", name, name)
    finally:
        docker("rm", "--force", name)
    yield name
    docker("rmi", name)


@pytest.fixture
def machine(image, mirror, tmp_path):
    with booted(image, mirror, tmp_path) as made:
        made.sh(f"mkdir -p /lib/modules/{KERNEL}/kernel")
        yield made


@pytest.mark.slow
def test_a_bare_machine_gets_a_driver_that_stays_until_it_is_changed(machine):
    machine.device("07", "0x10de", "0x068000")
    assert "changed=1" in machine.play(f"nvidia-{OLD}", "--check")
    assert machine.packages() == {}

    assert "pending=<>" in machine.play(f"nvidia-{OLD}")
    assert machine.versions() == {OLD}
    assert {"nvidia-fabricmanager-570", "nvidia-container-toolkit"} <= machine.packages().keys()
    machine.sh(f"systemctl is-active nvidia-fabricmanager; dpkg -s linux-headers-{KERNEL}; ! ls /usr/sbin/policy-rc.d")
    assert "changed=0" in machine.play(f"nvidia-{OLD}")

    # The site adds the vendor's repository, under a key file of its own, and upgrades from it.
    before = machine.packages()
    machine.sh(f"""cp /mirror/debian13/x86_64/8793F200.pub /etc/apt/keyrings/site.asc
        echo 'deb [signed-by=/etc/apt/keyrings/site.asc] {MIRROR}/debian13/x86_64/ /' > /etc/apt/sources.list
        echo 'Unattended-Upgrade::Origins-Pattern {{ "o=Stand-in"; }};' > /etc/apt/apt.conf.d/99site
        apt-get update; apt-get -y upgrade; apt-get -y dist-upgrade; unattended-upgrade""")
    assert machine.packages() == before
    machine.sh("apt-mark unhold $(apt-mark showhold)")
    assert "nvidia-driver-cuda" in machine.sh("unattended-upgrade --dry-run --verbose 2>&1")

    machine.enter_service()
    assert f"pending=<{OLD} is installed, {PLAIN} is wanted>" in machine.play(f"nvidia-{PLAIN}")
    assert machine.packages() == before

    machine.sh("""systemd-run --unit=job bash -c 'exec -a "slurmstepd: [7.batch]" sleep 600'""")
    assert "A job still runs here" in machine.play(f"nvidia-{PLAIN}", step="change", fails=True)
    machine.sh("systemctl stop job")
    assert "runs until a reboot>" in machine.play(f"nvidia-{PLAIN}", step="change")
    assert machine.versions() == {PLAIN}
    assert "not as wanted" in machine.play(f"nvidia-{PLAIN}", step="verify", fails=True)
    machine.reboot()
    assert "pending=<>" in machine.play(f"nvidia-{PLAIN}", step="verify")
    machine.sh("systemctl is-active nvidia-fabricmanager")

    machine.play(f"nvidia-proprietary-{OLD}", step="change")
    assert machine.versions() == {OLD}
    assert "nvidia-kernel-open-dkms" not in machine.packages()


@pytest.mark.slow
def test_ubuntu_follows_the_names_from_branch_to_branch(machine):
    machine.sh("printf 'ID=ubuntu\nVERSION_ID=\"24.04\"\n' > /etc/os-release")
    machine.sh(f"echo 'xSW_MNGx' > {machine.device('05', '0x15b3', '0x020700')}/vpd")
    machine.play(f"nvidia-{PLAIN}")
    assert {"nvidia-dkms-580-open", "nvidia-fabricmanager", "nvlsm"} <= machine.packages().keys()
    machine.enter_service()

    machine.play(f"nvidia-{NEW}", step="change")

    assert machine.versions() == {NEW}
    assert "nvidia-dkms-open" in machine.packages()


@pytest.mark.slow
def test_an_image_gets_packages_and_no_daemon(machine):
    machine.sh("printf '#!/bin/sh\nexit 0\n' > /usr/sbin/policy-rc.d; chmod +x /usr/sbin/policy-rc.d")
    baking = {"packer_build": True, "gpuyard_driver_switches": "nvswitch"}

    machine.play(f"nvidia-{NEW}", **baking)

    assert machine.versions() == {NEW}
    machine.sh("systemctl is-enabled nvidia-fabricmanager; /usr/sbin/policy-rc.d; test ! -e /hw/sys/module")
    assert machine.sh("systemctl is-active nvidia-persistenced || true") == "inactive"
    assert "changed=0" in machine.play(f"nvidia-{NEW}", **baking)


@pytest.mark.slow
def test_refusals_leave_the_host_as_it_was(machine):
    assert "the vendor's key is 02182E60" in machine.play(f"nvidia-{OLD}", gpuyard_driver_key="", fails=True)
    assert f"It has {OLD}, {PLAIN}, {NEW}" in machine.play("nvidia-580.1.02", fails=True)
    machine.sh("cd /mirror/debian13/x86_64; cp InRelease good; sed -i s/Stand-in/Another/ InRelease")
    assert "apt got no packages" in machine.play(f"nvidia-{OLD}", fails=True)
    machine.sh("cd /mirror/debian13/x86_64; mv good InRelease; install /bin/true /usr/bin/nvidia-uninstall")
    assert "changed=0" in machine.play(f"nvidia-{OLD}")
    assert machine.packages() == {}
    assert machine.sh("find /etc/apt/sources.list.d /etc/apt/preferences.d -type f") == ""

    machine.sh("rm /usr/bin/nvidia-uninstall; touch /hw/refuse")
    assert "Secure Boot" in machine.play(f"nvidia-{OLD}", fails=True)
    machine.sh("dpkg -i /mirror/debian13/x86_64/site-tool_1-1.deb")
    assert "would remove site-tool" in machine.play(f"nvidia-{PLAIN}", step="change", fails=True)
    assert machine.versions() == {OLD}


@pytest.mark.slow
def test_nouveau_on_a_node_in_service_waits_for_the_roll_out(machine):
    machine.sh("ln -s /nouveau /hw/sys/bus/pci/devices/0000:18:00.0/driver")
    machine.enter_service()

    assert "pending=<nouveau holds the GPUs until a reboot>" in machine.play(f"nvidia-{PLAIN}")

    assert "nvidia-fabricmanager" not in machine.packages()
    machine.sh("grep 'blacklist nouveau' /etc/modprobe.d/*")


@pytest.mark.slow
def test_amd_changes_from_release_to_release(machine):
    machine.device("18", "0x1002", "0x120000")
    assert "pending=<>" in machine.play("amd-30.20.1")
    machine.enter_service()
    assert "pending=<30.20.1 is installed, 30.10 is wanted>" in machine.play("amd-30.10")

    machine.play("amd-30.10", step="change")
    machine.reboot()

    assert "pending=<>" in machine.play("amd-30.10", step="verify")
    assert machine.versions() == {"1:6.14.14.30100000"}
