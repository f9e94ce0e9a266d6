"""What is in the image, when an ordinary user imports it with the zipapp that login nodes get."""

import json
import os
import subprocess
import sys
import tarfile

import pytest
from ansible_collections.gpuyard.cluster.plugins.plugin_utils.packing import build

from tests.images.helpers import AWKWARD_CONFIG, AWKWARD_LAYERS, listing, litter, read
from tests.support.registry import entry, make_image, symlink

NOBODY = 65534


@pytest.fixture
def import_unprivileged(place, output):
    def run(uri):
        (place / "import.pyz").write_bytes(build("images.main"))
        user = {}
        if os.geteuid() == 0:
            user = {"user": NOBODY, "group": NOBODY, "extra_groups": []}
            for path in place.rglob("*"):
                os.lchown(path, NOBODY, NOBODY)
        # The oldest Python that this user can start.
        for python in filter(None, (os.environ.get("GPUYARD_PYTHON39"), sys.executable, "/usr/bin/python3")):
            if subprocess.run(["env", python, "-c", "import ssl"], capture_output=True, **user).returncode == 0:
                break
        request = json.dumps({"uri": uri, "output": str(output), "environment": {}})
        command = [python, "-IS", place / "import.pyz"]
        done = subprocess.run(command, input=request, capture_output=True, text=True, cwd=place, umask=0o027, **user)
        assert done.returncode == 0, done.stdout + done.stderr
        assert output.stat().st_uid != 0
        assert litter(place) == []
        return listing(output)

    return run


def test_layers_are_merged_as_enroot_merges_them(push, import_unprivileged, output):
    device = [entry("data/disk", type=tarfile.BLKTYPE, devmajor=240)]

    files = import_unprivileged(push(*AWKWARD_LAYERS, device, config=AWKWARD_CONFIG))

    assert not {"/data/deleted", "/opaque/old", "/closed/gone", "/dev/null"} & set(files)
    assert not [name for name, kind in files.items() if ".wh." in name or kind[0] in "bc" or " 0/0" not in kind]
    expected = {
        "/": "drwxr-xr-x",
        "/tmp": "drwxrwxrwt",
        "/opaque/new": "-rw-r--r--",
        "/closed": "drwx------",
        "/closed/secret": "-r--------",
        "/read-only": "drwxr-xr-x",
        "/read-only/run": "-r-x--x--x",
        "/data/setuid": "-rwsr-xr-x",
        "/unlisted/parent": "drwxr-xr-x",
        "/work/my project": "drwxr-xr-x",
        "/etc/rc": "-rw-r--r--",
    }
    assert {name: files[name][:10] for name in expected} == expected
    assert read(output, "closed/secret") == "secret"
    assert read(output, "data/linked") == "kept"
    assert read(output, "etc/environment") == "PATH=/bin\nGREETING=hello  world\nEMPTY=\n"
    assert read(output, "etc/fstab") == "${ENROOT_ROOTFS}/data /data none x-create=dir,bind,rw,nosuid,nodev\n"
    assert all(line.startswith("#") for line in read(output, "etc/rc.local").splitlines())
    assert output.stat().st_mode & 0o777 == 0o640


@pytest.mark.parametrize("link", ["etc", "etc/rc", "etc/environment", "dev", "work"])
def test_a_link_out_of_the_root_is_not_followed(push, import_unprivileged, place, output, link):
    outside = place / "outside"
    outside.mkdir()
    (outside / "rc").write_text("mine")
    (outside / "rc").chmod(0o200)
    layers = [symlink(link, str(outside / "rc" if "/" in link else outside))], [symlink("other", str(outside / "rc"))]

    files = import_unprivileged(push(*layers, config={"WorkingDir": "/work/../../work/here"}))

    assert [(path.name, path.stat().st_size, path.stat().st_mode & 0o777) for path in outside.iterdir()] == [
        ("rc", 4, 0o200)
    ]
    assert files["/etc"].startswith("d")
    assert files["/etc/rc"].startswith("-")
    assert "\ncd " in read(output, "etc/rc")


def test_an_oci_archive_of_another_users_files_needs_no_root(import_unprivileged, place, tmp_path):
    with tarfile.open(place / "image.tar", "w") as tar:
        tar.add(make_image(tmp_path / "layout", [[entry("hello")]]), ".")

    assert "/hello" in import_unprivileged(str(place / "image.tar"))
