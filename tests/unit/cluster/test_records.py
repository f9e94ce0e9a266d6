"""The controller's store and lock, in a folder of the test's own."""

import json
import os
import shutil
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path

import pytest
from ansible_collections.gpuyard.cluster.plugins.module_utils.cluster.control import lock, store
from ansible_collections.gpuyard.cluster.plugins.module_utils.cluster.host import files
from ansible_collections.gpuyard.cluster.plugins.module_utils.common.errors import GpuyardError
from ansible_collections.gpuyard.cluster.plugins.plugin_utils.cluster.playbook.runner import identity, require_free

from tests.unit.cluster.machines import A100, RTX
from tests.unit.cluster.site import Site, running


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setattr(files, "STATE_DIR", tmp_path)
    return tmp_path


def test_the_store_starts_empty_and_reads_back_what_was_saved(folder):
    assert store.load() == store.Stored()
    stored = running(n1=A100).stored

    store.save(stored)

    assert store.load() == stored
    assert (folder / "cluster.json").stat().st_mode & 0o777 == 0o600


def test_a_store_of_format_1_still_describes_its_cluster(folder):
    shutil.copy(Path(__file__).with_name("cluster-format-1.json"), folder / "cluster.json")
    site = Site(n1=A100, n2=RTX)
    site.stored, site.unreachable = store.load(), {"n1"}

    config = site.plan().goal.files.config

    assert (config.nodes["n1"]["gres"], config.nodes["n1"]["weight"]) == ("gpu:t4:1", "5")
    assert (config.settings["clustername"], config.settings["slurmctldport"]) == ("alps", "7000")


def test_a_store_of_format_2_is_read_whole(folder):
    stored = running(n1=A100).stored
    fields = {name: value for name, value in vars(stored).items() if name not in ("kept", "features", "admin")}
    (folder / "cluster.json").write_text(json.dumps({"format": 2, **fields}))

    assert store.load() == replace(stored, features=[])


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (json.dumps({"format": store.FORMAT + 1, "later": 1}), "Upgrade gpuyard"),
        *((text, "is damaged") for text in ("", '{"format": 1', "[]", "null", "{}", '{"format": "1"}')),
    ],
)
def test_a_newer_or_damaged_store_is_refused(folder, text, cause):
    (folder / "cluster.json").write_text(text)

    with pytest.raises(GpuyardError, match=cause):
        store.load()


def test_of_two_runs_that_saw_a_free_lock_only_one_gets_it():
    seen = lock.read().generation
    lock.take("first", seen)

    with pytest.raises(GpuyardError, match="Another run"):
        lock.take("second", seen)
    assert lock.read().holder == "first"


def test_a_plan_is_void_once_another_run_has_come_and_gone():
    seen = lock.read().generation
    lock.take("first", seen)
    lock.release("first")

    with pytest.raises(GpuyardError, match="Another run"):
        lock.take("second", seen)


def test_a_run_that_lost_the_lock_can_neither_go_on_nor_free_it():
    lock.take("first", 0)
    lock.take("second", 1)

    with pytest.raises(GpuyardError, match="taken over the lock"):
        lock.renew("first")
    lock.release("first")
    assert lock.read().holder == "second"


def test_a_lease_runs_out_unless_it_is_renewed(folder):
    old = {"generation": 3, "holder": "first", "renewed": time.time() - lock.LEASE_SECONDS - 1}
    (folder / "lock.json").write_text(json.dumps(old))
    assert lock.read() == lock.Lock(3)

    lock.renew("first")

    assert lock.read().holder == "first"


def is_free(holder, by_force=False):
    try:
        require_free(lock.Lock(1, holder, time.time()), identity(os.getpid()), by_force)
    except GpuyardError as refusal:
        assert "gpuyard_break_lock" in str(refusal)
        return False
    return True


def test_the_lock_of_a_run_on_this_machine_lasts_as_long_as_its_process():
    with subprocess.Popen([sys.executable, "-IS", "-c", "import sys; sys.stdin.read()"], stdin=subprocess.PIPE) as run:
        holder = identity(run.pid)
        assert not is_free(holder)

        run.kill()
        os.waitid(os.P_PID, run.pid, os.WEXITED | os.WNOWAIT)
        assert is_free(holder), "a zombie is dead"
    assert is_free(holder)


def test_a_reused_process_number_holds_no_lock():
    assert is_free(json.dumps(json.loads(identity(os.getppid())) | {"born": "before"}))


def test_a_run_on_another_machine_is_taken_for_alive_unless_the_admin_says_otherwise():
    holder = json.dumps({"who": "ann@desk", "machine": "desk", "pid": 2**22 + 1, "born": "1"})

    assert (is_free(holder), is_free(holder, by_force=True)) == (False, True)
