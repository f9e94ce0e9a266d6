"""Job scratch on real folders, under a mount table that the tests write."""

import os
import time

import pytest
from ansible_collections.gpuyard.cluster.plugins.module_utils.cluster.host import mounts
from ansible_collections.gpuyard.cluster.plugins.module_utils.cluster.host.survey import Survey
from ansible_collections.gpuyard.cluster.plugins.module_utils.cluster.node import scratch
from hypothesis import given, settings
from hypothesis import strategies as st

SHARED = ["wekafs", "nfs4", "lustre", "gfs2", "ocfs2", "cvfs", "9p", "virtiofs", "fuse.daos", "autofs", "newfs"]


def line(own, parent, path, kind):
    escaped = "".join(f"\\{ord(each):03o}" if each in " \t\n\\" else each for each in str(path))
    return f"{own} {parent} 8:1 / {escaped} rw shared:1 - {kind} source rw\n"


class Disk:
    def __init__(self, folder):
        self.top, self.jobs, self.table = folder / "scratch", folder / "scratch/gpuyard-jobs", folder / "mountinfo"
        self.table.write_text(line(1, 0, "/", "ext4"))

    def mount(self, path, kind):
        self.table.write_text(self.table.read_text() + line(2, 1, path, kind))

    def run(self, command):
        return scratch.main([command, str(self.jobs)])

    def result_of(self, job):
        (self.jobs / job).mkdir(parents=True, exist_ok=True)
        (self.jobs / job / "result").touch()
        return self.jobs / job / "result"

    def faults(self):
        return scratch.with_scratch(Survey("n1"), str(self.jobs)).faults


@pytest.fixture
def disk(tmp_path, monkeypatch):
    made = Disk(tmp_path.resolve())
    monkeypatch.setattr(mounts, "TABLE", made.table)
    monkeypatch.setattr(scratch, "OLD_RULE", tmp_path / "old.conf")
    monkeypatch.setattr("syslog.syslog", lambda priority, message: None)
    for name, value in {"ID": 7, "UID": os.getuid(), "GID": os.getgid()}.items():
        monkeypatch.setenv(f"SLURM_JOB_{name}", str(value))
    before = os.umask(0o022)
    yield made
    os.umask(before)


@pytest.fixture
def rebooted(monkeypatch):
    monkeypatch.setattr(scratch, "_boot_time", lambda: time.time() + 3600)


def test_scratch_is_private_and_goes_without_what_it_links_to(disk):
    others = disk.result_of("8")

    assert disk.faults() == [] and disk.run("prolog") == 0 and (disk.jobs / "7").stat().st_mode & 0o777 == 0o700
    (disk.jobs / "7/link").symlink_to(others.parent)
    assert disk.run("epilog") == 0
    assert not (disk.jobs / "7").exists() and others.exists()


@pytest.mark.parametrize("kind", SHARED)
def test_nothing_is_made_on_a_file_system_that_is_not_known_to_be_local(disk, kind):
    disk.mount(disk.top, kind)

    (fault,) = disk.faults()
    assert fault.startswith(f"slurm_job_scratch: {disk.jobs} is on {kind}") and "old.conf" not in fault
    assert (disk.run("prolog"), disk.run("boot")) == (1, 1) and not disk.top.exists()


@pytest.mark.parametrize("where", ["", "gpuyard-jobs", "gpuyard-jobs/7", "gpuyard-jobs/7/a b"])
def test_nothing_is_removed_from_a_mount_that_came_later(disk, rebooted, where):
    result = disk.result_of("7")
    disk.mount(disk.top / where, "wekafs")

    assert disk.run("epilog") == 0
    disk.run("boot")
    assert result.exists()


@pytest.mark.parametrize("where", ["7", "7/data"])
def test_a_bind_mount_of_the_same_disk_is_not_entered(disk, rebooted, where):
    kept, left = disk.result_of(where), disk.result_of("70")
    disk.mount(disk.jobs / where, "ext4")

    assert (disk.run("epilog"), disk.run("boot")) == (0, 0)
    assert kept.exists() and not left.exists()


def test_a_link_to_a_shared_file_system_is_refused_and_the_old_rule_named(disk, tmp_path):
    disk.top.symlink_to(tmp_path / "weka")
    disk.mount(tmp_path.resolve() / "weka", "wekafs")
    scratch.OLD_RULE.touch()

    assert "is on wekafs" in disk.faults()[0] and f"remove {scratch.OLD_RULE} now" in disk.faults()[0]


def test_a_folder_that_a_user_made_first_is_refused(disk, monkeypatch):
    result = disk.result_of("7")
    if os.geteuid():
        monkeypatch.setattr(os, "geteuid", lambda: 0)
    else:
        os.chown(disk.jobs, 4242, -1)

    assert "and not to root" in disk.faults()[0]
    assert (disk.run("prolog"), disk.run("epilog")) == (1, 0) and result.exists()


def test_the_clean_up_spares_the_jobs_of_this_boot(disk):
    result = disk.result_of("7")

    assert disk.run("boot") == 0 and result.exists()


def test_a_boot_removes_only_the_folders_of_jobs(disk, rebooted):
    left, other = disk.result_of("7"), disk.result_of("7-notes")

    assert disk.run("boot") == 0 and not left.parent.exists() and other.exists()


@pytest.mark.parametrize("job", ["", "..", "7/.."])
def test_without_a_jobs_id_nothing_is_removed(disk, monkeypatch, job):
    result = disk.result_of("7")
    monkeypatch.setenv("SLURM_JOB_ID", job)

    assert (disk.run("prolog"), disk.run("epilog")) == (1, 0) and result.exists()


@pytest.mark.parametrize(
    ("more", "kind"),
    [
        ([(2, 1, "/a", "nfs"), (3, 2, "/a/b", "xfs")], "xfs"),
        ([(2, 1, "/a/b", "xfs"), (3, 1, "/a", "nfs")], "nfs"),
        ([(3, 2, "/a", "xfs"), (2, 1, "/a", "autofs")], "xfs"),
        ([(2, 1, "/a/bc", "nfs")], "ext4"),
    ],
)
def test_a_mount_hides_those_that_were_below_it(tmp_path, more, kind):
    (tmp_path / "table").write_text("".join(line(*each) for each in [(1, 1, "/", "ext4"), *more]))

    assert mounts.mount_of("/a/b/c", mounts.read_mounts(tmp_path / "table")).type == kind


@settings(derandomize=True, max_examples=40, deadline=None)
@given(name=st.text("a -\\\n\t\r04é", min_size=1))
def test_a_mount_point_is_read_as_it_is(tmp_path_factory, name):
    table = tmp_path_factory.getbasetemp() / "mountinfo"
    table.write_text(line(2, 1, f"/{name}", "xfs"))

    assert mounts.read_mounts(table) == [mounts.Mount("2", "1", f"/{name}", "xfs")]
