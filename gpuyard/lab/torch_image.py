"""An image with Debian's PyTorch for CPUs, made on this machine, so that the lab can run a real collective."""

import hashlib
import logging
import subprocess
import sys

from ansible_collections.gpuyard.cluster.plugins.module_utils.common.errors import GpuyardError
from ansible_collections.gpuyard.cluster.plugins.module_utils.images.importer import import_image

from gpuyard.core.records import default_home
from gpuyard.lab import images
from gpuyard.lab.cluster import USER, Lab
from gpuyard.lab.engine import connect, explained, locked

log = logging.getLogger(__name__)

_SUITE = "trixie"
# With make, the image can also build a project.
_PACKAGES = ("python3-torch", "make")
# Debian builds PyTorch without libuv, which torchrun asks for regardless.
_TIDY = """
cd /usr/lib/python3/dist-packages/torch
rm -rf /usr/lib/libtorch-test bin/test_* /var/lib/apt/lists/*
sed -i 's/multi_tenant=True,/& use_libuv=False,/' distributed/elastic/rendezvous/*.py
sed -i 's/is_master=False,/& use_libuv=False,/' distributed/rendezvous.py
sed -i 's/"USE_LIBUV", "1"/"USE_LIBUV", "0"/' distributed/rendezvous.py distributed/elastic/utils/distributed.py
"""


def install_torch_image(lab: Lab) -> str:
    """Put the image in the lab user's home, which every node sees, and return its path there."""
    tag = ensure_torch_image()
    file = default_home() / "images" / "lab" / "torch.sqsh"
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


def ensure_torch_image() -> str:
    """Return the image's tag in the local Docker engine, building it first if it is not there."""
    recipe = repr((_SUITE, _PACKAGES, _TIDY, images.DPKG_OPTIONS))
    tag = f"gpuyard-lab:torch-{hashlib.sha256(recipe.encode()).hexdigest()[:10]}"
    client = connect()
    with explained(f"build the image {tag}"), locked("image-torch"):
        if images.exists(client, tag):
            return tag
        log.info("Building the image %s (once, about two minutes and 1 GB)", tag)
        if obstacle := images.bootstrap(client, _SUITE, tag, _PACKAGES, _TIDY):
            raise GpuyardError(f"Could not make {tag}: {obstacle}. It needs mmdebstrap, uidmap and a Debian mirror.")
    return tag


if __name__ == "__main__":
    logging.basicConfig(level=logging.INFO, format="%(message)s")
    try:
        print(install_torch_image(Lab(sys.argv[1])) if sys.argv[1:] else ensure_torch_image())
    except GpuyardError as failure:
        sys.exit(str(failure))
