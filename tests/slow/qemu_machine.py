"""A Debian 13 machine with its own kernel and cgroup v2, under software emulation, with no way out to a network."""

import contextlib
import hashlib
import os
import shutil
import subprocess
import tempfile
import time
from pathlib import Path

import platformdirs
import yaml
from ansible_collections.gpuyard.cluster.plugins.module_utils.process import output_of, run

from gpuyard.lab import access, containers, host, images, node_files
from gpuyard.lab.engine import locked
from gpuyard.lab.node_files import File

NAME = "workstation"
TOOLS = ("mmdebstrap", "mke2fs", "qemu-img", "qemu-system-x86_64", "ssh", *(["fakeroot"] if os.geteuid() else []))

# Kept for local use by the kernel's list of devices, and the machine loads no driver from elsewhere.
MAJOR = 120

_PACKAGES = (
    *images.BARE_PACKAGES,
    *images.SLURM_PACKAGES,
    *("linux-image-cloud-amd64", "logrotate", "lshw", "pciutils", "udev"),
)
_SET_UP = """
systemctl disable munge slurmctld slurmd apt-daily.timer apt-daily-upgrade.timer
systemctl enable systemd-networkd
rm -f /etc/munge/munge.key /etc/ssh/ssh_host_*
useradd --create-home --uid 2000 --shell /bin/bash --password "*" alice
"""
_FILES = {
    "/etc/hostname": File(f"{NAME}\n"),
    "/etc/hosts": File(f"127.0.0.1 localhost\n10.0.2.15 {NAME}\n"),
    "/etc/resolv.conf": File("options timeout:1 attempts:1\n"),
    "/etc/systemd/network/lab.network": File("[Match]\nName=e*\n[Network]\nAddress=10.0.2.15/24\n"),
}


def disk_folder():
    """Return the cached folder with the disk, its kernel and its SSH keys, building it first if need be."""
    recipe = hashlib.sha256(repr((_PACKAGES, _SET_UP, _FILES)).encode()).hexdigest()[:10]
    folder = platformdirs.user_cache_path("gpuyard") / f"qemu-{recipe}"
    with locked("qemu-disk"):
        if not folder.exists():
            folder.parent.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
                _build(Path(scratch)).rename(folder)
    return folder


def _build(scratch):
    built = scratch / "built"
    built.mkdir(mode=0o700)
    access.make_keys(built)
    (scratch / "extra.tar").write_bytes(node_files.archive(_FILES | node_files.ssh_server(built)))
    hook = f"chroot \"$1\" sh -ec '{_SET_UP}'"
    command = images.bootstrap_command("trixie", _PACKAGES, scratch / "root.tar", (hook,))
    output_of([command[0], "--architectures=amd64", *command[1:]], timeout=3600, env=host.proxies())
    pack = """
        mkdir root
        tar -xpf root.tar -C root --numeric-owner --exclude './dev/*'
        tar -xpf extra.tar -C root
        cp root/boot/vmlinuz-* built/kernel
        cp root/boot/initrd.img-* built/initrd
        mke2fs -q -t ext4 -d root built/disk.raw 3G
    """
    subprocess.run([*(["fakeroot"] if os.geteuid() else []), "sh", "-ec", pack], cwd=scratch, check=True)
    return built


class QemuMachine:
    def __init__(self, folder, port, process):
        self.folder = folder
        self.inventory = folder / "hosts.yml"
        self._ssh = ["ssh", *access.ssh_options(folder), "-o", "ConnectTimeout=20", "-p", str(port)]
        self._process = process

    def run(self, command, user="root", timeout=300):
        return run([*self._ssh, f"{user}@127.0.0.1", command], timeout)

    def install_hardware(self, machine):
        unpack = f"tar -xpf - -C / && sh {node_files.LAB_FOLDER}/apply.sh devices"
        archive = node_files.archive(node_files.hardware(machine, MAJOR))
        subprocess.run([*self._ssh, "root@127.0.0.1", unpack], input=archive, check=True, timeout=300)

    def await_boot(self, other_than=None):
        """Return the id of the boot, once the machine answers SSH."""
        deadline = time.monotonic() + 900
        while time.monotonic() < deadline and self._process.poll() is None:
            answer = self.run("cat /proc/sys/kernel/random/boot_id", timeout=60)
            if answer.ok and answer.stdout != other_than:
                return answer.stdout
            time.sleep(3)
        logs = "".join(path.read_text(errors="replace")[-3000:] for path in sorted(self.folder.glob("*.log")))
        raise AssertionError(f"The machine did not answer SSH:\n{logs}")

    def reboot(self):
        before = self.await_boot()
        self.run("systemctl reboot")
        self.await_boot(other_than=before)


@contextlib.contextmanager
def booted(folder, machine):
    """Boot a throw-away copy of the disk in `folder`, with `machine` as its simulated hardware."""
    disk = disk_folder()
    for name in ("client_key", "known_hosts"):
        shutil.copy(disk / name, folder)
    output_of(["qemu-img", "create", "-f", "qcow2", "-F", "raw", "-b", str(disk / "disk.raw"), f"{folder}/disk.qcow2"])
    port = containers.free_port()
    options = {
        "-accel": "tcg",
        "-smp": f"sockets={machine.sockets},cores={machine.cores},threads={machine.threads}",
        # The kernel keeps some for itself, and slurmd must find at least what the simulated tree claims.
        "-m": str(machine.memory_mib + 512),
        "-kernel": str(disk / "kernel"),
        "-initrd": str(disk / "initrd"),
        "-append": "root=/dev/vda rw console=ttyS0 mitigations=off",
        "-drive": "file=disk.qcow2,if=virtio,cache=unsafe",
        "-nic": f"user,model=virtio-net-pci,restrict=on,hostfwd=tcp:127.0.0.1:{port}-10.0.2.15:22",
        "-device": "virtio-rng-pci",
        "-serial": "file:console.log",
        "-display": "none",
    }
    command = ["qemu-system-x86_64", "-nodefaults", *(word for option in options.items() for word in option)]
    with (
        (folder / "qemu.log").open("w") as log,
        subprocess.Popen(command, cwd=folder, stdin=subprocess.DEVNULL, stdout=log, stderr=log) as process,
    ):
        try:
            guest = QemuMachine(folder, port, process)
            _write_inventory(guest, port)
            guest.await_boot()
            guest.install_hardware(machine)
            yield guest
        finally:
            process.kill()


def _write_inventory(guest, port):
    address = {"ansible_host": "127.0.0.1", "ansible_port": port, "ansible_ssh_timeout": 120}
    groups = {group: {"hosts": {NAME: None}} for group in ("slurm_controller", "slurm_compute", "slurm_login")}
    hosts = {NAME: access.access_variables(guest.folder) | address}
    guest.inventory.write_text(yaml.safe_dump({"all": {"hosts": hosts, "children": groups}}))
