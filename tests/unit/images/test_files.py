"""The record, the lock, the disks and the settings."""

import errno
import fcntl
import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from ansible_collections.gpuyard.cluster.plugins.module_utils.common.errors import GpuyardError
from ansible_collections.gpuyard.cluster.plugins.module_utils.images import disks
from ansible_collections.gpuyard.cluster.plugins.module_utils.images.lock import hidden_name, locked
from ansible_collections.gpuyard.cluster.plugins.module_utils.images.manifests import Contents
from ansible_collections.gpuyard.cluster.plugins.module_utils.images.record import Existing, Record, examine, seal
from ansible_collections.gpuyard.cluster.plugins.module_utils.images.reference import parse_reference
from ansible_collections.gpuyard.cluster.plugins.module_utils.images.settings import settle
from ansible_collections.gpuyard.cluster.plugins.module_utils.images.workspace import sweep

RECORD = Record("docker://r#a:1", "sha256:0", "amd64", "zstd", "skopeo")
MOUNTS = """\
/dev/a / ext4 rw 0 0
head:/home /my\\040home nfs4 rw,local_lock=none 0 0
head:/old /old nfs rw,nolock 0 0
/dev/b /old/disk xfs rw 0 0
"""


@pytest.fixture
def sealed(tmp_path):
    path = tmp_path / "a.sqsh"
    path.write_bytes(b"hsqs".ljust(5000, b"\0"))
    assert examine(path) == Existing(foreign=True)
    seal(path, RECORD)
    return path


def test_the_record_travels_with_a_copy_and_any_cut_is_noticed(sealed, tmp_path):
    assert examine(Path(shutil.copy(sealed, tmp_path / "copy"))).record == RECORD
    for size in (12287, 8192, 4096, 12):
        os.truncate(sealed, size)
        assert examine(sealed) == Existing(damaged=True)


def test_a_newer_format_is_refused(sealed):
    sealed.write_bytes(sealed.read_bytes().replace(b'"format": 1', b'"format": 2'))

    with pytest.raises(GpuyardError, match="newer gpuyard"):
        examine(sealed)


def test_a_file_system_that_is_shorter_than_it_says_is_not_sealed(tmp_path):
    (tmp_path / "a").write_bytes((b"hsqs".ljust(40, b"\0") + (9000).to_bytes(8, "little")).ljust(4096, b"\0"))

    with pytest.raises(GpuyardError, match="incomplete"):
        seal(tmp_path / "a", RECORD)


def test_the_lock_admits_one_at_a_time_although_its_file_comes_and_goes(tmp_path):
    def take_turn(_):
        with locked(tmp_path / "a.sqsh", lambda line: None):
            (tmp_path / "inside").mkdir()
            os.sched_yield()
            (tmp_path / "inside").rmdir()

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(take_turn, range(40)))
    assert list(tmp_path.iterdir()) == []


def test_without_locks_the_import_goes_on_and_spares_others_work(tmp_path, monkeypatch):
    def unsupported(*_):
        raise OSError(errno.ENOLCK, "No locks available")

    monkeypatch.setattr(fcntl, "flock", unsupported)
    output = tmp_path / "a.sqsh"
    live, old = (tmp_path / f"{hidden_name(output)}.{name}.partial" for name in ("live", "old"))
    live.mkdir()
    old.mkdir()
    os.utime(old, (0, 0))

    with locked(output, pytest.fail) as turn:
        sweep([], output, turn.alone)
    assert list(tmp_path.iterdir()) == [live]


@pytest.mark.parametrize(
    ("folder", "networked", "locks"),
    [("/my home/a", True, True), ("/old", True, False), ("/old/disk/a", False, True), ("/older", False, True)],
)
def test_a_folder_has_its_nearest_mounts_nature(folder, networked, locks):
    mount = disks.mount_of(Path(folder), MOUNTS)

    assert (mount.networked, mount.locks_reach_all_hosts) == (networked, locks)


def test_unpacking_avoids_a_network_or_full_folder(tmp_path, monkeypatch):
    free = {Path("/var/tmp"): 1e9, Path("/tmp"): 100e9, tmp_path: 100e9}
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    monkeypatch.setattr(disks, "enroot_setting", lambda name: "")
    monkeypatch.setattr(disks, "mount_of", lambda folder: disks.Mount("nfs" if folder == tmp_path else "ext4"))
    monkeypatch.setattr(disks, "_free", free.get)
    contents, warnings = Contents("amd64", 10**9, compressed=True), []

    assert disks.choose_temp(contents, tmp_path, None, pytest.fail) == Path("/tmp")
    assert disks.choose_temp(contents, tmp_path, tmp_path, warnings.append) == tmp_path
    assert "is on nfs" in warnings[0]
    with pytest.raises(GpuyardError, match=r"/var/tmp has 953\.7 MiB free, and unpacking needs .*--temp-dir"):
        disks.choose_temp(contents, tmp_path, Path("/var/tmp"), pytest.fail)


def test_an_argument_beats_the_environment_and_plain_http_is_for_the_named_registries(monkeypatch):
    monkeypatch.setenv("GPUYARD_REGISTRY_PLAIN_HTTP", "a.io, head:5000")
    monkeypatch.setenv("GPUYARD_IMAGE_COMPRESSION", " LZ4")
    monkeypatch.setenv("GPUYARD_IMAGE_ARCH", "aarch64")
    own, other = parse_reference("head:5000/a"), parse_reference("head:5001/a")

    assert (settle(own).plain_http, settle(other).plain_http) == (True, False)
    assert (settle(own).compression, settle(own, compression="xz").compression) == ("lz4", "xz")
    assert settle(own).architecture == "arm64"
    monkeypatch.setenv("GPUYARD_IMAGE_COMPRESSION", "zip")
    with pytest.raises(GpuyardError, match='GPUYARD_IMAGE_COMPRESSION: found "zip"'):
        settle(own)
