"""A job lives through each change. Every test starts from the default cluster, and puts it back."""

import json
import os
import signal

import pytest

from gpuyard.lab.simulation import Card, Machine
from tests.cluster.slurm import eventually

pytestmark = pytest.mark.changes

NODES = ("compute-01", "compute-02", "compute-03")
NO_PROOF = {"gpuyard_verify": "never"}
TWO_HOURS = [{"name": "gpu", "max_time": "2:00:00"}]


@pytest.fixture
def site(playbook):
    """site(*options, **variables) runs site.yml without the proof's jobs."""
    return lambda *options, **variables: playbook(*options, variables=NO_PROOF | variables)


@pytest.fixture
def job(slurm, put_back):
    return slurm.start_job("--nodelist=compute-02 --gres=gpu:1")


def max_time(slurm):
    return slurm.sh("sinfo --noheader --partition=gpu --format=%l")


def add_a_gpu(slurm, node):
    cards = slurm.lab.machine(node).cards
    slurm.set_cards(node, [*cards, cards[0]])


def test_a_partition_edit_only_reconfigures(site, slurm, job):
    started = slurm.sh("systemctl show --property=InvocationID slurmd", "compute-02")

    result = site(slurm_partitions=TWO_HOURS)

    assert result.code == 0
    assert "scontrol reconfigure" in result.output and "Restart" not in result.output
    assert max_time(slurm) == "2:00:00"
    assert slurm.sh("systemctl show --property=InvocationID slurmd", "compute-02") == started
    job.assert_alive()


def test_the_removal_of_its_partition_is_refused_even_when_confirmed(site, job):
    result = site(slurm_partitions=[{"name": "other"}], gpuyard_confirm=True)

    assert f'Removing partition "gpu" would kill job {job.id}' in result.failure
    assert result.changed == 0
    job.assert_alive()


@pytest.mark.slow
def test_an_edited_file_and_stopped_daemons_are_repaired(site, slurm, job):
    before = slurm.slurm_confs()
    slurm.sh("systemctl stop slurmctld; sed -i /^PartitionName=gpu/d /etc/slurm/slurm.conf")
    slurm.sh("echo Nonsense=1 >> /etc/slurm/slurm.conf", "compute-02")
    slurm.sh("systemctl stop slurmd munge", "compute-01")

    assert site().code == 0

    assert slurm.slurm_confs() == before
    eventually(lambda: all(map(slurm.in_service, NODES)))
    job.assert_alive()


@pytest.mark.slow
def test_a_limit_removes_nothing_and_names_the_stale_hosts(site, slurm, job):
    result = site("--limit=compute-01", slurm_partitions=TWO_HOURS)

    assert result.code == 0
    assert "stale slurm.conf: compute-[02-03]" in result.output
    assert max_time(slurm) == "2:00:00"
    assert slurm.gres("compute-03") == "gpu:h100:1"
    job.assert_alive()


@pytest.mark.slow
def test_an_unreachable_node_stays_and_is_named_until_it_catches_up(site, slurm, lab, job):
    lab.cut_ssh("compute-02")
    try:
        result = site(slurm_partitions=TWO_HOURS)
    finally:
        lab.restore_ssh("compute-02")

    assert result.code != 0
    assert "stale slurm.conf: compute-02." in result.output
    assert (max_time(slurm), slurm.gres("compute-02")) == ("2:00:00", "gpu:a100:4")

    caught_up = site(slurm_partitions=TWO_HOURS)
    assert caught_up.code == 0 and "stale" not in caught_up.output
    assert len(set(slurm.slurm_confs().values())) == 1
    job.assert_alive()


def test_a_config_that_slurmctld_refuses_is_rolled_back(site, slurm, job):
    before = slurm.slurm_confs()
    # Only slurmctld reads Lua, so no earlier check stops this.
    script = "function slurm_job_submit(job, partitions, uid)\n    return = slurm.SUCCESS\nend\n"

    result = site(slurm_conf_extra={"JobSubmitPlugins": "lua"}, slurm_extra_files={"job_submit.lua": script})

    assert "slurmctld refused the files" in result.failure
    assert "rolled back" in result.failure and "But with them" not in result.failure
    assert slurm.slurm_confs() == before
    assert not any(slurm.lab.run(node, "test -e /etc/slurm/job_submit.lua").ok for node in before)
    eventually(lambda: all(map(slurm.in_service, NODES)))
    job.assert_alive()
    assert "job_submit.lua:2:" in result.failure


def test_a_node_that_does_not_register_is_rolled_back(site, slurm, job, tmp_path):
    before = slurm.slurm_confs()
    (tmp_path / "more.yml").write_text("all: {hosts: {compute-03: {slurm_node_options: {TmpDisk: 999999999}}}}")

    result = site("-i", tmp_path / "more.yml")

    assert "compute-03: slurmctld refused its registration: Low TmpDisk" in result.failure
    assert "rolled back" in result.failure and "But with them" not in result.failure
    assert slurm.slurm_confs() == before
    eventually(lambda: slurm.in_service("compute-03"))
    job.assert_alive()


def test_a_run_killed_in_mid_apply_keeps_others_out_and_is_finished_by_the_next(site, playbook, slurm, job):
    change = {"slurm_conf_extra": {"SlurmdPidFile": "/run/slurmd-moved.pid"}}
    run = playbook.start(variables=NO_PROOF | change)
    try:
        for line in run.stdout:
            if "Check the queue once more" in line:
                break
        eventually(lambda: "slurmd-moved" in slurm.sh("cat /etc/slurm/slurm.conf"))
        run.send_signal(signal.SIGSTOP)
        assert "Another run holds the cluster's lock" in site().failure
    finally:
        os.killpg(run.pid, signal.SIGKILL)
        run.wait()
    assert json.loads(slurm.sh("cat /var/lib/gpuyard/cluster.json"))["pending"]

    result = site(**change)

    assert result.code == 0 and "an earlier run did not finish" in result.output
    assert len(set(slurm.slurm_confs().values())) == 1
    assert "slurmd-moved" in slurm.sh("scontrol show config")
    job.assert_alive()


def test_a_node_comes_and_goes_while_another_loses_a_gpu_and_an_admins_drains_stay(site, slurm, lab, job):
    slurm.change_card("compute-02", 3, state="missing")
    lab.add_node("compute-04", Machine(cards=(Card("l40s"),), memory_mib=4096, name="compute-04"))
    slurmd = slurm.pids()["compute-02"]

    added = site("-vvv", gpuyard_verify="auto")

    eventually(lambda: slurm.in_service("compute-04"))
    assert slurm.gres("compute-04") == "gpu:l40s:1"
    assert slurm.node("compute-02").startswith("draining|gpuyard hardware: GPU 0000:")
    assert slurm.gres("compute-02") == "gpu:a100:4"
    assert slurm.pids()["compute-02"] == slurmd
    assert "compute-02: " in added.failure and "Nodes: 3 passed, 1 failed" in added.output
    key = slurm.sh("base64 -w0 /etc/munge/munge.key")
    assert slurm.sh("base64 -w0 /etc/munge/munge.key", "compute-04") == key
    assert key[:40] not in added.output + slurm.sh("journalctl", "compute-04")
    job.assert_alive()

    slurm.change_card("compute-02", 3, state="ok")
    lab.remove_node("compute-04")
    try:
        slurm.sh("scontrol update NodeName=compute-03 State=DRAIN Reason='new fans'")
        # Slurm itself brings a DOWN node back as soon as it answers a ping or a health check.
        slurm.sh("systemctl stop slurmd", "compute-01")
        slurm.sh("scontrol update NodeName=compute-01 State=DOWN Reason='bad disk'")

        assert site(gpuyard_confirm=True).code == 0

        # It is held until it has passed the proof again.
        eventually(lambda: "drain" not in slurm.node("compute-02"))
        assert "gpuyard-hold-compute-02" in slurm.sh("scontrol show reservation")
        assert slurm.node("compute-04") == ""
        eventually(lambda: slurm.node("compute-03") == "drained|new fans")
        eventually(lambda: slurm.node("compute-01") == "drained|bad disk")
        job.assert_alive()
    finally:
        lab.run("controller", "scontrol update NodeName=compute-[01,03] State=RESUME")


@pytest.mark.slow
def test_a_gpu_change_on_its_own_node_waits_while_an_idle_node_changes(site, slurm, job):
    for node in ("compute-02", "compute-03"):
        add_a_gpu(slurm, node)

    result = site(gpuyard_drain_timeout=2)

    assert "compute-02 was still busy after 2 s" in result.failure
    assert (slurm.gres("compute-02"), slurm.gres("compute-03")) == ("gpu:a100:4", "gpu:h100:2")
    eventually(lambda: slurm.in_service("compute-02") and slurm.in_service("compute-03"))
    job.assert_alive()


def test_a_gpu_change_goes_in_once_the_job_has_ended(playbook, slurm, job):
    add_a_gpu(slurm, "compute-02")
    run = playbook.start()
    try:
        eventually(lambda: "gpuyard apply" in slurm.lab.run("controller", "sinfo -R").stdout, 120)
        job.assert_alive()
        assert slurm.gres("compute-02") == "gpu:a100:4"
    finally:
        job.end()
        result = playbook.finish(run)

    assert result.code == 0 and "Nodes: 3 passed" in result.output
    assert slurm.gres("compute-02") == "gpu:a100:5"
