"""Each user's folders for enroot, and the bounds of its cache."""

import os
import shutil
import subprocess
import types

import pytest
from ansible_collections.gpuyard.cluster.plugins.module_utils.cluster.containers import configuration, enroot_cache
from ansible_collections.gpuyard.cluster.plugins.module_utils.cluster.containers.layout import Desired
from ansible_collections.gpuyard.cluster.plugins.module_utils.cluster.host import mounts
from ansible_collections.gpuyard.cluster.plugins.module_utils.common.errors import GpuyardError

NAME = f"user-{os.geteuid()}"
LAYER = 1 << 16


@pytest.fixture
def own(host):
    """own() is the cache's path, worked out as enroot does it."""
    host.write("/usr/share/enroot/hooks.d/50-slurm-pmi.sh")
    host.write("/etc/enroot/enroot.conf")
    configuration.configure(Desired(["enroot"], "/scratch"), False, False, host.root)
    lines = host["/etc/enroot/enroot.conf.d/50-gpuyard.conf"].read_text().splitlines()
    value = dict(line.split(" ", 1) for line in lines)["ENROOT_CACHE_PATH"]
    for path in (configuration.OWN_FOLDER, "/scratch"):
        value = value.replace(path, str(host[path]))
    return lambda: subprocess.check_output(["bash", "-c", 'eval echo "$0"', value], text=True).strip()


def test_a_user_gets_one_private_folder(host, own):
    folder = host[f"/scratch/enroot/cache/{NAME}"]

    assert own() == own() == str(folder) and folder.stat().st_mode & 0o777 == 0o700


@pytest.mark.parametrize("taken_by", ["link", "file", "open folder", "other user"])
def test_a_name_that_is_taken_is_passed_over_for_good(host, own, taken_by):
    taken = host[f"/scratch/enroot/cache/{NAME}"]
    if taken_by == "link":
        host["/elsewhere"].mkdir(0o700)
        taken.symlink_to(host["/elsewhere"])
    elif taken_by == "file":
        taken.touch()
    else:
        taken.mkdir(0o700)
        # Only root can give a folder away.
        os.chown(taken, 4242, -1) if taken_by == "other user" and not os.geteuid() else taken.chmod(0o777)

    first = own()
    taken.rename(host["/gone"])

    assert first.startswith(f"{taken}.") and os.lstat(first).st_mode == 0o40700 and own() == first


def test_with_no_folder_of_their_own_a_user_gets_none_that_can_be_made(host, own):
    host["/scratch/enroot/cache"].rmdir()

    assert own().startswith("/dev/null/")


@pytest.fixture
def cache(host, monkeypatch):
    """Four layers, of which "1" was used first."""
    monkeypatch.setattr(mounts, "TABLE", host.write("/mountinfo", "1 1 8:1 / / rw - ext4 disk rw\n"))
    host.write(f"/cache/{NAME}/.tokens.1/registry")
    for number in (3, 1, 4, 2):
        os.utime(host.write(f"/cache/{NAME}/{number}", os.urandom(LAYER // 2).hex()), (number, 0))
    return host["/cache"]


def left_after_trim(cache, monkeypatch, total, free):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: types.SimpleNamespace(total=total * LAYER, free=free * LAYER))
    enroot_cache.trim(cache)
    return " ".join(sorted(os.listdir(cache / NAME))).removeprefix(".tokens.1")


@pytest.mark.parametrize(
    ("total", "free", "left"), [(100, 50, " 1 2 3 4"), (25, 20, " 3 4"), (100, 14.5, " 2 3 4"), (100, 0, "")]
)
def test_the_layers_used_last_stay_within_the_bounds(cache, monkeypatch, total, free, left):
    monkeypatch.setattr(enroot_cache, "_runs_enroot", lambda uid: False)

    assert left_after_trim(cache, monkeypatch, total, free) == left


def test_nothing_is_taken_from_a_user_who_runs_enroot(host, cache, monkeypatch):
    host.program("enroot", "echo started; read -r _")
    with subprocess.Popen(["enroot", "import"], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as importing:
        importing.stdout.readline()

        assert left_after_trim(cache, monkeypatch, 100, 0) == " 1 2 3 4"


def test_no_link_and_no_mount_is_followed(host, cache, monkeypatch):
    monkeypatch.setattr(enroot_cache, "_runs_enroot", lambda uid: False)
    linked, mounted = host.write("/etc/passwd", "x"), host.write("/cache/user-2/file", "x")
    (cache / "user-1").symlink_to(linked.parent)
    host.write("/mountinfo", f"1 1 8:1 / / rw - ext4 disk rw\n2 1 8:1 / {mounted.parent} rw - ext4 disk rw\n")

    assert left_after_trim(cache, monkeypatch, 100, 0) == "" and linked.exists() and mounted.exists()


def test_a_shared_cache_is_left_alone(host, cache):
    host.write("/mountinfo", "1 1 8:1 / / rw - wekafs disk rw\n")

    with pytest.raises(GpuyardError, match="is on wekafs"):
        enroot_cache.trim(cache)
