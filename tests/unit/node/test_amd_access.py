"""Plain files stand for the devices, and the kernel keeps their ACLs."""

import os
import struct

import pytest
from ansible_collections.gpuyard.cluster.plugins.module_utils.cluster.host import files
from ansible_collections.gpuyard.cluster.plugins.module_utils.cluster.node import amd_access

from gpuyard.lab.simulation import Card

ACL = "system.posix_acl_access"
USER, GROUP = 2, 8


class Amd:
    def __init__(self, node, folder, monkeypatch):
        self.node, self.monkeypatch = node, monkeypatch
        node.simulate(Card("mi210"), Card("mi210")).accept()
        self.devices = [folder / path[1:] for gpu in node.detect().gpus for path in (*gpu.devices, "/dev/kfd")]
        for path in self.devices:
            files.write(path, "", 0o666)
        files.write(amd_access.RULE, "")
        files.write(files.CONF_DIR / "slurm.conf", "Prolog=/usr/local/libexec/gpuyard-job-prolog\n")
        self.squeue("")

    def squeue(self, text, status=0):
        self.node.tool("squeue", f"print({text!r}, end=''); raise SystemExit({status})")

    def run(self, command, job=0, uid=0):
        self.monkeypatch.setenv("SLURM_JOB_ID", str(job))
        self.monkeypatch.setenv("SLURM_JOB_UID", str(uid))
        assert self.node.run(command) == 0
        (answer,) = {"all" if path.stat().st_mode & 0o006 else entries(path, USER) for path in self.devices}
        return answer


def entries(path, tag):
    found = struct.iter_unpack("<HHI", os.getxattr(path, ACL)[4:]) if ACL in os.listxattr(path) else ()
    return tuple(number for kind, rights, number in found if (kind, rights) == (tag, 6))


@pytest.fixture
def amd(node, tmp_path, monkeypatch):
    for name in ("RULE", "JOBS", "DEV"):
        monkeypatch.setattr(amd_access, name, tmp_path / "real" / name.lower())
    monkeypatch.setattr(files, "CONF_DIR", tmp_path / "slurm")
    return Amd(node, tmp_path / "real", monkeypatch)


def test_a_user_has_the_devices_from_their_first_job_to_their_last(amd):
    assert amd.run("grant-access", 7, 2001) == (2001,)
    assert amd.run("grant-access", 70, 2001) == (2001,)
    assert amd.run("grant-access", 8, 1500) == (1500, 2001)
    assert amd.run("revoke-access", 7) == (1500, 2001)
    assert amd.run("revoke-access", 70) == (1500,)
    assert amd.run("revoke-access", 8) == ()


def test_a_job_from_when_the_devices_were_open_keeps_them(amd):
    assert amd.run("health") == amd.run("revoke-access", 4) == "all"
    amd.squeue("", status=1)
    assert amd.run("grant-access", 6, 2001) == "all"

    amd.squeue("5|3000|\n6|2001|\n7|2001|\n")

    assert amd.run("grant-access", 7, 2001) == (2001, 3000)
    assert amd.run("revoke-access", 5) == (2001,)


@pytest.mark.parametrize(("command", "users"), [("health", (2001, 3000)), ("grant-access", (2001, 2002, 3000))])
def test_an_earlier_job_gets_back_the_devices_that_udev_closed(amd, command, users):
    for path in amd.devices:
        path.chmod(0o660)
    amd.squeue("", status=1)
    assert amd.run("grant-access", 6, 2001) == (2001,)

    amd.squeue("5|3000|\n6|2001|\n")

    assert amd.run(command, 7, 2002) == users


@pytest.mark.parametrize("command", ["restore-access", "health"])
def test_an_acl_that_udev_reset_is_put_back(amd, command):
    amd.run("grant-access", 7, 2001)
    os.removexattr(amd.devices[0], ACL)

    assert amd.run(command) == (2001,)


def test_the_devices_are_opened_when_a_rollback_takes_the_prolog_away(amd):
    amd.run("grant-access", 7, 2001)
    files.write(files.CONF_DIR / "slurm.conf", "ClusterName=yard\n")

    assert amd.run("health") == "all"


def test_nothing_is_closed_once_the_job_hooks_are_being_turned_off(amd):
    amd_access.RULE.unlink()

    assert amd.run("grant-access", 7, 2001) == "all"


def test_a_group_that_the_site_lets_in_stays(amd):
    own = [(1, 6, 0), (4, 6, 0), (GROUP, 6, 44), (16, 6, 0), (32, 0, 0)]
    os.setxattr(amd.devices[0], ACL, b"\2\0\0\0" + b"".join(struct.pack("<HHI", *each) for each in own))

    assert amd.run("grant-access", 7, 2001) == (2001,) and entries(amd.devices[0], GROUP) == (44,)
