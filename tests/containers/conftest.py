"""These tests run on the lab of molecule/containers, once it is provisioned."""

import ipaddress
import os

import pytest

from tests.cluster.conftest import alice, connect, controller, gpuyard, lab, playbook, slurm  # noqa: F401
from tests.support.registry import directory, entry, make_image, require_programs, running_registry

_PROBES = {
    "apptainer": "command -v apptainer",
    "enroot": "command -v enroot",
    "pyxis": "srun --help | grep -q container-image",
}
_ENTRYPOINT = '#!/bin/sh\nexport CAME_THROUGH_ENTRYPOINT=yes\nexec "$@"\n'
IMAGE_CONFIG = {
    "Env": ["PATH=/usr/local/bin:/usr/bin:/bin", "FROM_IMAGE=baked in", "OVERRIDDEN=image"],
    "WorkingDir": "/srv/work",
    "Entrypoint": ["/entrypoint"],
    "Cmd": ["echo", "default command"],
}


@pytest.fixture(scope="session")
def require_runtime(alice):  # noqa: F811
    """require_runtime(name) skips a test of enroot or pyxis where nobody has named their packages."""
    present = {name for name, probe in _PROBES.items() if alice.run(probe).rc == 0}

    def require(name):
        if name in present:
            return
        if name == "apptainer" or os.environ.get("GPUYARD_CONTAINER_PACKAGES"):
            pytest.fail(f"the lab has no {name}; provision it from molecule/containers/lab.yml", pytrace=False)
        pytest.skip(f"{name} is in no public repository: name a folder of .deb files in GPUYARD_CONTAINER_PACKAGES")

    return require


@pytest.fixture(scope="session", params=list(_PROBES))
def runtime(request, require_runtime):
    require_runtime(request.param)
    return request.param


@pytest.fixture(scope="session")
def registry(lab, tmp_path_factory):  # noqa: F811
    """A registry with a password, on this machine's address in the lab's network."""
    require_programs()
    gateway = next(iter(ipaddress.ip_network(lab.record.subnet).hosts()))
    with running_registry(tmp_path_factory.mktemp("registry"), str(gateway)) as running:
        yield running


@pytest.fixture(scope="session")
def image_uri(registry, tmp_path_factory):
    """busybox with IMAGE_CONFIG, in that registry. The file /inside-the-image tells it from a host."""
    layer = [
        directory("srv"),
        directory("srv/work"),
        entry("entrypoint", _ENTRYPOINT, 0o755),
        entry("inside-the-image"),
    ]
    return registry.push(make_image(tmp_path_factory.mktemp("image"), [layer], IMAGE_CONFIG), "team/busybox:1")
