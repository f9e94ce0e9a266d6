"""Images for lab nodes: the local one, else bootstrapped from Debian's packages, else built on a pulled base."""

import hashlib
import logging
import os
import shlex
import shutil
import sys
import tempfile
from pathlib import Path

import docker
from ansible_collections.gpuyard.cluster.plugins.module_utils.common.errors import GpuyardError
from ansible_collections.gpuyard.cluster.plugins.module_utils.common.process import run
from docker.errors import ImageNotFound

from gpuyard.lab import host
from gpuyard.lab.engine import connect, explained, locked

log = logging.getLogger(__name__)

SUITES = {"debian12": "bookworm", "debian13": "trixie"}

# What a freshly installed server has before Ansible first reaches it.
BARE_PACKAGES = (
    "dbus",
    "iproute2",
    "openssh-server",
    "procps",
    "python3",
    "python3-apt",
    "sudo",
    "systemd",
    "systemd-sysv",
)
SLURM_PACKAGES = ("munge", "slurm-client", "slurmctld", "slurmd")

# Nodes are thrown away, so installing need not wait for the disk or unpack manuals.
DPKG_OPTIONS = (
    "force-unsafe-io",
    "path-exclude=/usr/share/doc/*",
    "path-include=/usr/share/doc/*/copyright",
    "path-exclude=/usr/share/locale/*/*",
    "path-exclude=/usr/share/man/*/*",
)

# An empty machine-id, unlike a missing one, does not make systemd enable every unit at the first boot.
_TIDY = """
rm -rf /usr/sbin/policy-rc.d /etc/ssh/ssh_host_* /var/lib/dbus/machine-id /var/lib/apt/lists/*
: > /etc/machine-id
apt-get clean
"""


def ensure_image(system: str, with_slurm: bool = False) -> str:
    """Return the tag of a bare node's image, building it first if it is not here."""
    if system not in SUITES:
        raise GpuyardError(f'The lab has no system "{system}". Choose {" or ".join(SUITES)}.')
    base = ensure_image(system) if with_slurm else None
    recipe = repr((base, SLURM_PACKAGES) if base else (SUITES[system], BARE_PACKAGES, DPKG_OPTIONS, _TIDY))
    name = f"{system}-slurm" if with_slurm else system
    tag = f"gpuyard-lab:{name}-{hashlib.sha256(recipe.encode()).hexdigest()[:10]}"
    client = connect()
    with explained(f"build the image {tag}"), locked(f"image-{name}"):
        if exists(client, tag):
            return tag
        log.info("Building the image %s (once, about a minute)", tag)
        if base:
            _derive(client, base, _installing(SLURM_PACKAGES), tag)
        else:
            _build_bare(client, SUITES[system], tag)
    return tag


def exists(client: docker.DockerClient, tag: str) -> bool:
    try:
        client.images.get(tag)
    except ImageNotFound:
        return False
    return True


def bootstrap_command(suite: str, packages: tuple[str, ...], target: Path, hooks: tuple[str, ...] = ()) -> list[str]:
    """The mmdebstrap call for a minimal Debian that gets its packages the way this machine does."""
    mirror = host.debian_mirror()
    return [
        "mmdebstrap",
        "--variant=apt",
        f"--include={','.join(packages)}",
        *(f"--aptopt={option}" for option in [*host.apt_options(), 'Acquire::Languages "none";']),
        *(f"--dpkgopt={option}" for option in DPKG_OPTIONS),
        *(f"--customize-hook={hook}" for hook in hooks),
        suite,
        str(target),
        *([mirror] if mirror else []),
    ]


def _build_bare(client: docker.DockerClient, suite: str, tag: str) -> None:
    obstacle = bootstrap(client, suite, tag, BARE_PACKAGES, _TIDY)
    if obstacle is None:
        return
    log.info("Pulling debian:%s instead, because %s", suite, obstacle)
    try:
        with explained(f"pull debian:{suite}"):
            if not exists(client, f"debian:{suite}"):
                client.images.pull("debian", suite)
    except GpuyardError as error:
        raise GpuyardError(
            f"No image for the lab's nodes could be made.\n- {obstacle}\n- {error}\nMend either one. Bootstrapping "
            "needs `sudo apt-get install mmdebstrap debian-archive-keyring uidmap` and a Debian mirror."
        ) from error
    settings = {"/etc/apt/apt.conf.d/99lab": host.apt_options(), "/etc/dpkg/dpkg.cfg.d/99lab": list(DPKG_OPTIONS)}
    script = "".join(f"printf '%s\\n' {shlex.join(lines)} > {path}\n" for path, lines in settings.items())
    _derive(client, f"debian:{suite}", script + _installing(BARE_PACKAGES), tag)


def bootstrap(client: docker.DockerClient, suite: str, tag: str, packages: tuple[str, ...], tidy: str) -> str | None:
    """Return what stood in the way, or None once the image is there."""
    if not shutil.which("mmdebstrap"):
        return "mmdebstrap is not installed"
    with tempfile.TemporaryDirectory(prefix="gpuyard-image-") as folder:
        archive = Path(folder, "root.tar")
        command = bootstrap_command(suite, packages, archive, (f'chroot "$1" sh -ec {shlex.quote(tidy)}',))
        # Without root, mmdebstrap works as a subordinate user, who cannot enter a private TMPDIR.
        scratch = {} if os.geteuid() == 0 else {"TMPDIR": "/tmp"}
        outcome = run(command, timeout=1800, env={**host.proxies(), **scratch})
        if not outcome.ok:
            errors = [line for line in outcome.stderr.splitlines() if line.startswith("E: ")]
            return f"mmdebstrap failed: {' '.join(errors[:3]) or outcome.complaint[-500:]}"
        repository, _, version = tag.partition(":")
        client.api.import_image(str(archive), repository, version, changes=['CMD ["/bin/bash"]'])
    return None if exists(client, tag) else "Docker did not accept the bootstrapped system (is its disk full?)"


def _installing(packages: tuple[str, ...]) -> str:
    return f"""
printf '#!/bin/sh\\nexit 101\\n' > /usr/sbin/policy-rc.d
chmod +x /usr/sbin/policy-rc.d
apt-get update
DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends {" ".join(packages)}
{_TIDY}"""


def _derive(client: docker.DockerClient, base: str, script: str, tag: str) -> None:
    # The host's network has the right MTU and reaches the host's proxy. The proxy is given to an exec, not to the
    # container, because a commit keeps the container's environment and a proxy's address may hold a password.
    container = client.containers.run(base, ["sleep", "3600"], network_mode="host", detach=True)
    try:
        code, output = container.exec_run(["sh", "-ec", script], environment=host.proxies())
        if code != 0:
            tail = output.decode(errors="replace")[-1500:] if isinstance(output, bytes) else ""
            raise GpuyardError(f"Could not install the packages of the image {tag}:\n{tail}")
        repository, _, version = tag.partition(":")
        container.commit(repository, version, changes='CMD ["/bin/bash"]')
    finally:
        container.remove(force=True)


if __name__ == "__main__":
    logging.basicConfig(level=logging.INFO, format="%(message)s")
    try:
        print(ensure_image(sys.argv[1]))
    except GpuyardError as failure:
        sys.exit(str(failure))
