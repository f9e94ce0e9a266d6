"""An image with Debian's PyTorch for CPUs, made on this machine, so that the lab can run a real collective."""

import hashlib
import logging
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from ansible_collections.gpuyard.cluster.plugins.module_utils.errors import GpuyardError
from ansible_collections.gpuyard.cluster.plugins.module_utils.images.importer import import_image
from ansible_collections.gpuyard.cluster.plugins.module_utils.process import run

from gpuyard.lab import host, images
from gpuyard.lab.cluster import USER, Lab
from gpuyard.lab.engine import connect, data_folder, explained, locked

log = logging.getLogger(__name__)

_SUITE = "trixie"
# With make, the image can also build a project.
_PACKAGES = ("python3-torch", "make")
_TIDY = "rm -rf /usr/lib/libtorch-test /usr/lib/python3/dist-packages/torch/bin/test_* /var/lib/apt/lists/*"


def install_torch_image(lab: Lab) -> str:
    """Put the image in the lab user's home, which every node sees, and return its path there."""
    tag = _ensure_in_docker()
    file = data_folder().parent / "images" / "lab" / "torch.sqsh"
    file.parent.mkdir(parents=True, exist_ok=True)
    import_image(f"dockerd://{tag}", file, progress=log.info)
    path, node, stat = f"/home/{USER}/torch.sqsh", lab.nodes("slurm_controller")[0], file.stat()
    if lab.run(node, f"stat -c '%s %Y' {path}", USER).stdout.split() != [str(stat.st_size), str(int(stat.st_mtime))]:
        copy = f"cat > {path}.new && touch -d @{int(stat.st_mtime)} {path}.new && mv {path}.new {path}"
        with file.open("rb") as content:
            done = subprocess.run([*lab.ssh_command(node), copy], stdin=content, capture_output=True, text=True)
        if done.returncode:
            raise GpuyardError(f"Could not copy {file} to {node}: {done.stderr.strip()}")
    return path


def _ensure_in_docker() -> str:
    """Return the image's tag in the local Docker engine, building it first if it is not there."""
    recipe = repr((_SUITE, _PACKAGES, _TIDY, images.DPKG_OPTIONS))
    repository, version = "gpuyard-lab", f"torch-{hashlib.sha256(recipe.encode()).hexdigest()[:10]}"
    tag = f"{repository}:{version}"
    client = connect()
    with explained(f"build the image {tag}"), locked("image-torch"):
        if images.exists(client, tag):
            return tag
        if not shutil.which("mmdebstrap"):
            raise GpuyardError("The image with PyTorch needs mmdebstrap: `sudo apt-get install mmdebstrap uidmap`.")
        log.info("Building the image %s (once, about two minutes and 1 GB)", tag)
        with tempfile.TemporaryDirectory(prefix="gpuyard-image-") as folder:
            archive = Path(folder, "root.tar")
            hook = f'chroot "$1" sh -ec {shlex.quote(_TIDY)}'
            # Without root, mmdebstrap works as a subordinate user, who cannot enter a private TMPDIR.
            scratch = {} if os.geteuid() == 0 else {"TMPDIR": "/tmp"}
            command = images.bootstrap_command(_SUITE, _PACKAGES, archive, (hook,))
            outcome = run(command, timeout=1800, env={**host.proxies(), **scratch})
            if not outcome.ok:
                raise GpuyardError(f"mmdebstrap could not make the image {tag}:\n{outcome.complaint[-1500:]}")
            client.api.import_image(str(archive), repository, version, changes=['CMD ["/bin/bash"]'])
        if not images.exists(client, tag):
            raise GpuyardError(f"Docker did not accept the image {tag}. Is its disk full?")
    return tag


if __name__ == "__main__":
    logging.basicConfig(level=logging.INFO, format="%(message)s")
    try:
        print(install_torch_image(Lab(sys.argv[1])))
    except GpuyardError as failure:
        sys.exit(str(failure))
