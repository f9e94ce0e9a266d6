"""The files that turn a plain Debian image into a lab node."""

import io
import tarfile
import time
import uuid
from collections.abc import Mapping
from dataclasses import dataclass
from importlib import resources
from pathlib import Path
from urllib.parse import urlsplit

from ansible_collections.gpuyard.cluster.plugins.module_utils.cluster.load_test import stand_in

from gpuyard.lab import host, simulation
from gpuyard.lab.simulation.machine import NVIDIA

LAB_FOLDER = "/var/lib/gpuyard-lab"
HARDWARE_ROOT = f"{LAB_FOLDER}/root"
STAND_INS = f"{HARDWARE_ROOT}/{stand_in.FOLDER}"
NVIDIA_SMI = "/usr/bin/nvidia-smi"

# The kernel, its devices and the clock are the host's, and timers would only take apt's lock at a bad moment.
_MASKED_UNITS = (
    "apt-daily-upgrade.timer",
    "apt-daily.timer",
    "console-getty.service",
    "e2scrub_all.timer",
    "e2scrub_reap.service",
    "fstrim.timer",
    "getty-static.service",
    "getty.target",
    "getty@.service",
    "modprobe@.service",
    "proc-sys-fs-binfmt_misc.automount",
    "proc-sys-fs-binfmt_misc.mount",
    "sys-kernel-config.mount",
    "sys-kernel-debug.mount",
    "sys-kernel-tracing.mount",
    "systemd-binfmt.service",
    "systemd-modules-load.service",
    "systemd-pstore.service",
    "systemd-sysctl.service",
    "systemd-timesyncd.service",
    "systemd-udev-trigger.service",
    "systemd-udevd.service",
)

_SSHD = """\
HostKey /etc/ssh/gpuyard_lab_host_key
AuthorizedKeysFile /etc/ssh/gpuyard_lab_authorized_keys .ssh/authorized_keys
PasswordAuthentication no
KexAlgorithms curve25519-sha256
"""


@dataclass(frozen=True)
class File:
    text: str = ""
    mode: int = 0o644
    link_to: str | None = None


def topology(machine: simulation.Machine) -> str:
    """The value of HWLOC_SYNTHETIC that makes slurmd see the machine's sockets."""
    return f"package:{machine.sockets} core:{machine.cores} pu:{machine.threads}"


def hardware(machine: simulation.Machine, major: int) -> dict[str, File]:
    devices = simulation.device_files(machine)
    files = {f"{HARDWARE_ROOT}/{path}": File(text) for path, text in simulation.files(machine).items()}
    files |= {
        f"{HARDWARE_ROOT}/dev": File(link_to="/dev"),
        f"{HARDWARE_ROOT}/MAJOR": File(f"{major}\n"),
        f"{LAB_FOLDER}/devices": File("".join(f"{path} {minor}\n" for path, minor in devices.items())),
        f"{LAB_FOLDER}/apply.sh": _script("apply.sh"),
        "/etc/environment": File(f'HWLOC_SYNTHETIC="{topology(machine)}"\n'),
        "/etc/systemd/system/slurmd.service.d/00-lab.conf": File("[Service]\nEnvironmentFile=/etc/environment\n"),
    }
    if any(simulation.MODELS[card.model].vendor == NVIDIA for card in machine.cards):
        files[NVIDIA_SMI] = File(simulation.nvidia_smi_script(), 0o755)
    return files | {f"{HARDWARE_ROOT}/{path}": File(text) for path, text in stand_ins().items()}


def staging(files: Mapping[str, File]) -> tuple[dict[str, File], str]:
    """Return what to put on a running node for new `hardware`, and the command that brings it into use."""
    folder, program = f"{LAB_FOLDER}/staged-{uuid.uuid4().hex}", f"{LAB_FOLDER}/swap_in.py"
    staged = {folder + path: file for path, file in files.items()} | {program: _script("swap_in.py")}
    return staged, f"python3 {program} {folder} {HARDWARE_ROOT} {NVIDIA_SMI}"


def stand_ins() -> dict[str, str]:
    """Return what the load test loads in place of a GPU's libraries, by its path below a simulated root."""
    folder = resources.files(simulation)
    names = ("libcuda.py", "rocm.py", "speeds.py", "nvidia_smi.py")
    return {f"{stand_in.FOLDER}/{name}": folder.joinpath(name).read_text("utf-8") for name in names}


def ssh_server(key_folder: Path) -> dict[str, File]:
    return {
        "/etc/ssh/sshd_config.d/00-lab.conf": File(_SSHD),
        "/etc/ssh/gpuyard_lab_host_key": File((key_folder / "host_key").read_text(), 0o600),
        "/etc/ssh/gpuyard_lab_authorized_keys": File((key_folder / "client_key.pub").read_text()),
    }


def container_system() -> dict[str, File]:
    files = {f"/etc/systemd/system/{unit}": File(link_to="/dev/null") for unit in _MASKED_UNITS}
    # A proxy on the host's loopback is out of a node's reach.
    proxies = [
        f'Acquire::{name.removesuffix("_proxy")}::Proxy "{url}";\n'
        for name, url in host.proxies().items()
        if urlsplit(url).hostname not in ("localhost", "127.0.0.1", "::1")
    ]
    return files | {
        f"{LAB_FOLDER}/boot.sh": _script("boot.sh"),
        "/etc/apt/apt.conf.d/90lab-proxy": File("".join(proxies), 0o600),
    }


def container_support() -> dict[str, File]:
    return {f"{LAB_FOLDER}/containers.sh": _script("containers.sh")}


def names(addresses: Mapping[str, str]) -> dict[str, File]:
    """Return the nodes' names for a hosts file, which, unlike Docker's DNS, resolves a node that is switched off."""
    lines = (f"{address} {name} # gpuyard-lab\n" for name, address in addresses.items())
    return {f"{LAB_FOLDER}/hosts": File("".join(lines))}


def archive(files: Mapping[str, File]) -> bytes:
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as tar:
        for path, file in files.items():
            entry, data = tarfile.TarInfo(path.lstrip("/")), file.text.encode()
            entry.mode, entry.size, entry.mtime = file.mode, len(data), int(time.time())
            if file.link_to:
                entry.type, entry.linkname = tarfile.SYMTYPE, file.link_to
            tar.addfile(entry, io.BytesIO(data))
    return buffer.getvalue()


def _script(name: str) -> File:
    return File(resources.files("gpuyard.lab").joinpath(name).read_text(), 0o755)
