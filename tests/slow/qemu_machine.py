"""Debian 13 machines with their own kernel and cgroup v2, under software emulation, with no way out to a network."""

import contextlib
import hashlib
import os
import shutil
import socket
import subprocess
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import platformdirs
import yaml
from ansible_collections.gpuyard.cluster.plugins.module_utils.common.process import output_of, run

from gpuyard.lab import access, host, images, node_files
from gpuyard.lab.engine import locked
from gpuyard.lab.node_files import File

NAME = "workstation"
# The two machines of a pair, and their addresses on the cable between them.
PAIR = {"head": "10.77.0.1", "node1": "10.77.0.2"}
TOOLS = ("mmdebstrap", "mke2fs", "qemu-img", "qemu-system-x86_64", "ssh", *(["fakeroot"] if os.geteuid() else []))

# Kept for local use by the kernel's list of devices, and the machine loads no driver from elsewhere.
MAJOR = 120

_PACKAGES = (
    *images.BARE_PACKAGES,
    *images.SLURM_PACKAGES,
    *("linux-image-cloud-amd64", "logrotate", "lshw", "pciutils", "udev"),
    *("chrony", "nfs-common", "nfs-kernel-server"),
)
_SET_UP = """
systemctl disable munge slurmctld slurmd apt-daily.timer apt-daily-upgrade.timer
systemctl disable chrony nfs-server nfs-blkmap rpcbind.service rpcbind.socket
sed -i "/^pool /d" /etc/chrony/chrony.conf
find /lib/modules -name "nfsd.ko*" | grep -q .
find /lib/modules -name "nfsv4.ko*" | grep -q .
: > /etc/machine-id
systemctl enable systemd-networkd
rm -f /etc/munge/munge.key /etc/ssh/ssh_host_*
useradd --create-home --uid 2000 --shell /bin/bash --password "*" alice
"""


def _mac(address):
    return f"52:54:00:77:00:{int(address.rpartition('.')[2]):02x}"


_FILES = {
    "/etc/hostname": File(f"{NAME}\n"),
    "/etc/hosts": File(f"127.0.0.1 localhost\n10.0.2.15 {NAME}\n"),
    "/etc/resolv.conf": File("options timeout:1 attempts:1\n"),
    "/etc/systemd/network/lab.network": File("[Match]\nName=e*\n[Network]\nAddress=10.0.2.15/24\n"),
    **{
        f"/etc/systemd/network/cable-{name}.network": File(
            f"[Match]\nMACAddress={_mac(address)}\n[Network]\nAddress={address}/24\nLinkLocalAddressing=no\n"
        )
        for name, address in PAIR.items()
    },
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
        self.port = port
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
        while time.monotonic() < deadline and not (self._process and self._process.poll() is not None):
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
    with _started(folder, machine.sockets, machine.cores, machine.threads, machine.memory_mib) as guest:
        groups = dict.fromkeys(("slurm_controller", "slurm_compute", "slurm_login"), NAME)
        _write_inventory(guest.inventory, {NAME: _access(guest)}, groups)
        guest.await_boot()
        guest.install_hardware(machine)
        yield guest


@dataclass(frozen=True)
class Pair:
    head: QemuMachine
    node: QemuMachine
    inventory: Path


def running_pair(folder):
    hosts = yaml.safe_load((folder / "hosts.yml").read_text())["all"]["hosts"]
    head, node = (QemuMachine(folder / name, hosts[name]["ansible_port"], None) for name in PAIR)
    return Pair(head, node, folder / "hosts.yml")


@contextlib.contextmanager
def booted_pair(folder, machine):
    """Boot a controller and a compute node that see only each other. Both still have the disk's host name."""
    with contextlib.ExitStack() as stack:
        # Not in `folder`, whose path may be too long for a socket.
        cable = stack.enter_context(tempfile.TemporaryDirectory(prefix="gpuyard-cable-", dir="/tmp"))
        sizes = {
            "head": (1, 1, 1, 1024),
            "node1": (machine.sockets, machine.cores, machine.threads, machine.memory_mib),
        }
        guests = {}
        for name, other in zip(PAIR, reversed(PAIR), strict=True):
            ends = f"local.type=unix,local.path={cable}/{name},remote.type=unix,remote.path={cable}/{other}"
            card = f"virtio-net-pci,netdev=cable,mac={_mac(PAIR[name])}"
            (folder / name).mkdir()
            more = ("-netdev", f"dgram,id=cable,{ends}", "-device", card)
            guests[name] = stack.enter_context(_started(folder / name, *sizes[name], more))
        pair = Pair(guests["head"], guests["node1"], folder / "hosts.yml")
        hosts = {name: _access(guest) | {"slurm_host_address": PAIR[name]} for name, guest in guests.items()}
        _write_inventory(
            pair.inventory, hosts, {"slurm_controller": "head", "slurm_login": "head", "slurm_compute": "node1"}
        )
        for guest in guests.values():
            guest.await_boot()
        pair.node.install_hardware(machine)
        yield pair


@contextlib.contextmanager
def _started(folder, sockets, cores, threads, memory_mib, more=()):
    disk = disk_folder()
    for name in ("client_key", "known_hosts"):
        shutil.copy(disk / name, folder)
    output_of(["qemu-img", "create", "-f", "qcow2", "-F", "raw", "-b", str(disk / "disk.raw"), f"{folder}/disk.qcow2"])
    # A machine that has only just been started does not listen on its port yet.
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    options = {
        "-accel": "tcg",
        "-smp": f"sockets={sockets},cores={cores},threads={threads}",
        # The kernel keeps some for itself, and slurmd must find at least what the simulated tree claims.
        "-m": str(memory_mib + 512),
        "-kernel": str(disk / "kernel"),
        "-initrd": str(disk / "initrd"),
        # On a busy machine, finding a device can take longer than systemd waits.
        "-append": "root=/dev/vda rw console=ttyS0 mitigations=off systemd.default_device_timeout_sec=900",
        "-drive": "file=disk.qcow2,if=virtio,cache=unsafe",
        "-nic": f"user,model=virtio-net-pci,restrict=on,hostfwd=tcp:127.0.0.1:{port}-10.0.2.15:22",
        "-device": "virtio-rng-pci",
        "-serial": "file:console.log",
        "-display": "none",
    }
    command = ["qemu-system-x86_64", "-nodefaults", *(word for option in options.items() for word in option), *more]
    with (
        (folder / "qemu.log").open("w") as log,
        subprocess.Popen(command, cwd=folder, stdin=subprocess.DEVNULL, stdout=log, stderr=log) as process,
    ):
        try:
            yield QemuMachine(folder, port, process)
        finally:
            process.kill()


def _access(guest):
    address = {"ansible_host": "127.0.0.1", "ansible_port": guest.port, "ansible_ssh_timeout": 120}
    # These machines really have the cores that their simulated trees claim.
    return access.access_variables(guest.folder) | address | {"slurm_bind_cpus": True}


def _write_inventory(path, hosts, groups):
    children = {group: {"hosts": {host: None}} for group, host in groups.items()}
    path.write_text(yaml.safe_dump({"all": {"hosts": hosts, "children": children}}))
