"""Real enroot, in a container with no network, from the packages in GPUYARD_CONTAINER_PACKAGES."""

import io
import json
import os
import shlex
import tarfile
from pathlib import Path

import pytest
from ansible_collections.gpuyard.cluster.plugins.plugin_utils.packing import build

from gpuyard.lab import host
from gpuyard.lab.engine import connect
from gpuyard.lab.images import ensure_image
from tests.images.helpers import AWKWARD_CONFIG, AWKWARD_LAYERS, listing, read
from tests.support.registry import PASSWORD, USER, make_image

pytestmark = [pytest.mark.enroot, pytest.mark.slow]

SET_UP = """
printf '#!/bin/sh\\nexit 101\\n' > /usr/sbin/policy-rc.d; chmod +x /usr/sbin/policy-rc.d
apt-get update -qq
DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends \\
    /box/enroot.deb libcap2-bin ca-certificates skopeo umoci docker-registry apache2-utils busybox-static
useradd --create-home alice
chmod 1777 /box
"""
SERVE = """
import pathlib, time, registry
with registry.running_registry(pathlib.Path("/box"), port=5000) as running:
    running.push(pathlib.Path("/box/layout"), "team/awkward:1")
    running.push(pathlib.Path("/box/layout"), "team/awkward:oci", "--format=oci")
    pathlib.Path("/box/ready").touch()
    time.sleep(3600)
"""
URI = "docker://127.0.0.1:5000#team/awkward:1"


@pytest.fixture(autouse=True)
def environment():
    """The registry and the tools are in the container, so the host needs neither."""


class Box:
    def __init__(self, container):
        self.container = container

    def run(self, script, user="root", environment=None):
        code, said = self.container.exec_run(["sh", "-ec", script], user=user, workdir="/box", environment=environment)
        assert code == 0, said.decode()
        return said.decode()

    def import_as(self, user, name, uri=URI, **variables):
        variables |= {"GPUYARD_REGISTRY_USER": USER, "GPUYARD_REGISTRY_PASSWORD": PASSWORD}
        request = json.dumps({"uri": uri, "output": f"/box/{name}.sqsh", "environment": variables})
        return self.run(f"printf %s {shlex.quote(request)} | python3 import.pyz", user)

    def fetch(self, name, folder):
        with tarfile.open(fileobj=io.BytesIO(b"".join(self.container.get_archive(f"/box/{name}.sqsh")[0]))) as tar:
            (folder / name).write_bytes(tar.extractfile(tar.next()).read())
        return folder / name


@pytest.fixture(scope="module")
def box(tmp_path_factory):
    folder = os.environ.get("GPUYARD_CONTAINER_PACKAGES")
    packages = [sorted(Path(folder).glob(f"{name}_*.deb")) if folder else [] for name in ("enroot", "enroot+caps")]
    if not all(packages):
        pytest.skip("enroot is in no public repository: put its two .deb files in GPUYARD_CONTAINER_PACKAGES")
    files = tmp_path_factory.mktemp("box")
    make_image(files / "layout", AWKWARD_LAYERS, AWKWARD_CONFIG)
    (files / "import.pyz").write_bytes(build("images.main"))
    (files / "import.pyz").chmod(0o644)
    archive = io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w", dereference=True) as tar:
        tar.add(files, "box")
        tar.add(packages[0][-1], "box/enroot.deb")
        tar.add(packages[1][-1], "box/caps.deb")
        tar.add(Path(__file__).parents[1] / "support/registry.py", "box/registry.py")
    client = connect()
    config = client.api.create_host_config(
        cap_add=["SYS_ADMIN"], security_opt=["seccomp=unconfined", "apparmor=unconfined"]
    )
    # As for the lab's nodes: a container inside this one needs a whole /proc, and a disk that is not an overlay.
    config.update(MaskedPaths=[], ReadonlyPaths=[])
    made = client.api.create_container(
        ensure_image("debian13"), ["sleep", "3600"], host_config=config, volumes=["/var/tmp"]
    )
    container = client.containers.get(made["Id"])
    try:
        container.start()
        box = Box(container)
        container.put_archive("/", archive.getvalue())
        box.run(SET_UP, environment=host.proxies())
        client.networks.get("bridge").disconnect(container)
        container.exec_run(["python3", "-c", SERVE], workdir="/box", detach=True)
        box.run("timeout 60 sh -c 'until [ -e ready ]; do sleep 0.1; done' || { cat registry/log; exit 1; }")
        yield box
    finally:
        container.remove(force=True, v=True)


def test_enroot_and_skopeo_give_equivalent_images(box, tmp_path):
    without_caps = box.import_as("alice", "skopeo")
    assert "Unpacking" in without_caps
    assert "enroot" not in without_caps
    assert "with enroot" in box.import_as("root", "by-root", GPUYARD_IMAGE_METHOD="enroot")
    box.run("dpkg -i caps.deb")
    with_caps = box.import_as("alice", "enroot")
    assert "with enroot" in with_caps
    assert "skopeo" not in with_caps
    assert box.import_as("alice", "enroot") == ""
    # enroot 4.1 cannot log in to this registry for an OCI manifest. Whichever tool it takes, the file is made.
    box.import_as("alice", "oci", URI.removesuffix("1") + "oci")
    assert read(box.fetch("oci", tmp_path), "data/kept") == "kept"
    assert box.run("find /var/tmp /home/alice -mindepth 1 -newer ready; find . -name '.gpuyard*'") == ""

    theirs, ours = box.fetch("enroot", tmp_path), box.fetch("skopeo", tmp_path)
    files = listing(ours)
    assert files == listing(theirs)
    for name, kind in files.items():
        if kind.startswith("-") and name not in ("/bin/busybox", "/etc/rc", "/etc/rc.local"):
            assert read(ours, name) == read(theirs, name), name

    paths = {f"ENROOT_{kind}_PATH": f"/var/tmp/{kind}" for kind in ("DATA", "CACHE", "RUNTIME")}
    for name in ("enroot", "skopeo"):
        box.run(f"enroot create {name}.sqsh", "alice", paths)
        assert box.run(f"enroot start {name}", "alice", paths) == "[/work/my project][hello  world][it's][$HOME *]"
        assert box.run(f"enroot start {name} 'a b'", "alice", paths) == "[/work/my project][hello  world][a b]"
