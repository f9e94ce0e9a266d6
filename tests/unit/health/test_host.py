"""Disks, mounts, ports' counters and the site's own checks."""

import errno
import os
import threading

import pytest
from ansible_collections.gpuyard.cluster.plugins.module_utils.cluster.health import storage
from ansible_collections.gpuyard.cluster.plugins.module_utils.cluster.health.check import SITE_CHECKS, run_site_checks
from ansible_collections.gpuyard.cluster.plugins.module_utils.cluster.health.finding import FAULT, WARNING
from ansible_collections.gpuyard.cluster.plugins.module_utils.cluster.health.port_errors import (
    History,
    extended,
    judge_history,
)
from ansible_collections.gpuyard.cluster.plugins.module_utils.hardware.detect import detect
from ansible_collections.gpuyard.cluster.plugins.module_utils.hardware.snapshot import take_snapshot
from hypothesis import given
from hypothesis import strategies as st

from gpuyard.lab.simulation import Card

GIB = 2**30
FSTAB = """\
UUID=1 / ext4 defaults 0 1
# old:/x /old nfs defaults 0 0
files:/data /my\\040data/ nfs4 hard,nofail 0 0
files:/archive /archive nfs noauto 0 0
/dev/sdx /iscsi xfs _netdev 0 0
"""


@pytest.mark.parametrize(
    ("size", "free", "has_inodes", "severities"),
    [
        (100, 50, True, []),
        (100, 3, True, [WARNING]),
        (100, 0.5, True, [FAULT]),
        (100, 50, False, [FAULT]),
        (8000, 40, True, []),
        (4, 0.5, True, []),
    ],
)
def test_a_disk_is_full_by_its_share_and_its_bytes(size, free, has_inodes, severities):
    assert [each.severity for each in storage.judge_space("/", size * GIB, int(free * GIB), has_inodes)] == severities


def test_a_full_disk_counts_once_and_not_for_a_simulated_node(node, monkeypatch):
    node.simulate().write({"var/spool/slurmd": ""})
    monkeypatch.setattr(os, "statvfs", lambda path: os.statvfs_result((4096, 4096, 10**7, 9, 0, 100, 9, 9, 0, 255)))

    assert storage.judge_disks(node.root) == []
    (node.root / "SIMULATED").unlink()
    assert [each.cause for each in storage.judge_disks(node.root)] == ["the disk of / is full"]


def mounted(node, *paths):
    table = "".join(f"1 0 0:1 / {path} rw - nfs4 files:/x rw\n" for path in ("/", *paths))
    node.write({"proc/self/mountinfo": table, "etc/fstab": FSTAB, "my data/x": "", "iscsi/x": "", "shared/home/x": ""})
    return node.root


def troubles(root, timeout=60):
    return [each.cause for each in storage.judge_mounts(root, ["/shared/home"], timeout)]


def test_the_home_and_the_network_mounts_of_fstab_must_be_there(node):
    assert troubles(mounted(node, "/shared", "/my\\040data", "/iscsi")) == []
    assert troubles(mounted(node, "/iscsi")) == ["/shared/home is not mounted", "/my data is not mounted"]


@pytest.mark.parametrize(("code", "count"), [(errno.ESTALE, 3), (errno.EACCES, 0)])
def test_a_stale_mount_is_lost_and_one_that_refuses_root_is_not(node, monkeypatch, code, count):
    def refuse(path):
        raise OSError(code, os.strerror(code))

    monkeypatch.setattr(os, "statvfs", refuse)

    assert len(troubles(mounted(node, "/shared", "/my\\040data", "/iscsi"))) == count


def test_a_mount_that_hangs_does_not_hang_the_check(node, monkeypatch):
    released = threading.Event()
    monkeypatch.setattr(os, "statvfs", lambda path: released.wait())

    found = troubles(mounted(node, "/shared", "/my\\040data", "/iscsi"), timeout=0.01)
    released.set()

    assert found == [f"{path} does not answer" for path in ("/shared/home", "/my data", "/iscsi")]


@given(st.text(st.sampled_from(list("/\\04 \n#,a")) | st.characters(), max_size=40))
def test_any_fstab_gives_absolute_paths(text):
    assert all(path[0] == "/" and "\0" not in path for path in storage.network_mounts(f"s:/x {text} nfs defaults\n"))


def site_check(node, name, body, mode=0o755):
    node.write({f"{SITE_CHECKS}/{name}": body})
    (node.root / SITE_CHECKS / name).chmod(mode)


def test_a_site_check_that_fails_gives_its_first_line(node):
    node.simulate().record()
    site_check(node, "10-fine", "#!/bin/sh\necho all is well")
    site_check(node, "20-raid", "#!/bin/sh\nprintf '\\nmd0 is degraded\\nmore\\n'; exit 1")
    site_check(node, "30-quiet", "#!/bin/sh\nexit 3")
    site_check(node, "20-raid~", "#!/bin/sh\nexit 1")
    site_check(node, "README", "Not a program.", 0o644)

    assert [(each.severity, each.cause) for each in node.examine()] == [
        (FAULT, "check 20-raid: md0 is degraded"),
        (FAULT, "check 30-quiet: exit status 3"),
    ]


def test_a_site_check_that_hangs_is_ended(node):
    site_check(node, "slow", "#!/bin/sh\n/bin/sleep 3600")

    assert [each.cause for each in run_site_checks(node.root, 0.05)] == ["check slow: no answer in time"]


def after(readings, every=300):
    history = History()
    for number, values in enumerate(readings):
        history = extended(history, {"p": values}, 1000 + number * every)
    return [each.cause for each in judge_history(history)]


@pytest.mark.parametrize(
    ("counter", "values", "every", "words"),
    [
        ("link_downed", [200, 200, 201], 300, None),
        ("link_downed", [0, 1, 3], 300, "keeps losing its link"),
        ("link_downed", [0, 3, *[3] * 13], 300, None),
        ("link_downed", range(6), 4 * 3600, "keeps losing its link"),
        ("link_downed", range(9), 24 * 3600, None),
        ("symbol_error", [65000, 65100], 300, None),
        ("symbol_error", [0, 70, 140], 300, "has symbol errors"),
        ("symbol_error", [0, 500], 10 * 3600, None),
        ("symbol_error", [500, 0, 10], 300, None),
        ("local_link_integrity_errors", [4, 5], 300, "has link integrity errors"),
        ("excessive_buffer_overrun_errors", [0, 1], 300, "has buffer overruns"),
    ],
)
def test_only_a_counters_recent_rise_counts(counter, values, every, words):
    assert after([{counter: value} for value in values], every) == ([f"port p {words}"] if words else [])


def test_the_errors_of_one_restart_of_a_switch_do_not_count():
    assert after([{"link_downed": 0, "symbol_error": 0}, {"link_downed": 1, "symbol_error": 65535}]) == []


def test_a_port_that_flaps_between_two_checks_is_found(node):
    node.simulate(Card("t4"), ports=("400", "400", "down"))
    node.recorded = detect(take_snapshot(node.root, ports=True))
    node.write({"run/gpuyard/ports.json": "damaged"})
    assert node.causes() == []

    node.write({f"sys/class/infiniband/mlx5_{number}/ports/1/counters/link_downed": "4\n" for number in (1, 2)})

    assert node.causes() == node.causes() == ["port mlx5_1:1 keeps losing its link"]
    (node.root / "run/gpuyard/ports.json").unlink()
    assert node.causes() == []
