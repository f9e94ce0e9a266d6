"""One job, started beforehand, lives through every change in this file. The tests build on each other."""

import json
import os
import signal

import pytest

from gpuyard.lab.simulation import Card, Machine
from tests.cluster.slurm import eventually


def partitions(max_time="1:00:00"):
    return [{"name": "gpu", "max_time": max_time}, {"name": "long", "nodes": ["compute-[01-02]"]}]


@pytest.fixture(scope="module")
def site(playbook, restored):
    """site.yml with the variables that the earlier tests have put in force. The proof's jobs are left out."""

    def variables(**changes):
        return site.kept | changes

    def site(*args, keep=False, **changes):
        result = playbook(*args, variables=variables(**changes))
        if keep:
            site.kept |= changes
        return result

    site.kept = {"slurm_partitions": partitions(), "gpuyard_verify": "never"}
    site.variables = variables
    assert site().code == 0
    return site


@pytest.fixture(scope="module")
def job(site, slurm):
    return slurm.start_job("--partition=long --nodelist=compute-02 --gres=gpu:1")


@pytest.fixture(autouse=True)
def survives(job, slurm, request):
    yield
    if "ends_the_job" not in request.node.name:
        job.assert_alive()


def max_time(slurm):
    return slurm.sh("sinfo --noheader --partition=gpu --format=%l")


def test_a_partition_edit_only_reconfigures(site, slurm):
    started = slurm.sh("systemctl show --property=InvocationID slurmd", "compute-02")

    result = site(slurm_partitions=partitions("2:00:00"), keep=True)

    assert result.code == 0
    assert "scontrol reconfigure" in result.output and "Restart" not in result.output
    assert max_time(slurm) == "2:00:00"
    assert slurm.sh("systemctl show --property=InvocationID slurmd", "compute-02") == started


def test_the_removal_of_its_partition_is_refused(site, job):
    result = site(slurm_partitions=partitions()[:1])

    assert f'Removing partition "long" would kill job {job.id}' in result.failure
    assert result.changed == 0


@pytest.mark.slow
def test_an_edited_file_and_stopped_daemons_are_repaired(site, slurm):
    before = slurm.slurm_confs()
    slurm.sh("systemctl stop slurmctld; sed -i /^PartitionName=long/d /etc/slurm/slurm.conf")
    slurm.sh("echo Nonsense=1 >> /etc/slurm/slurm.conf", "compute-02")
    slurm.sh("systemctl stop slurmd munge", "compute-01")

    assert site().code == 0

    assert slurm.slurm_confs() == before
    eventually(lambda: all(map(slurm.in_service, ["compute-01", "compute-02"])))


@pytest.mark.slow
def test_a_limit_removes_nothing_and_names_the_stale_hosts(site, slurm):
    result = site("--limit=compute-01", slurm_partitions=partitions("3:00:00"), keep=True)

    assert result.code == 0
    assert "stale slurm.conf: compute-[02-03]" in result.output
    assert max_time(slurm) == "3:00:00"
    assert slurm.gres("compute-03") == "gpu:h100:1"


@pytest.mark.slow
def test_an_unreachable_node_stays_and_is_named_until_it_catches_up(site, slurm, lab):
    lab.cut_ssh("compute-02")
    try:
        result = site(slurm_partitions=partitions("4:00:00"), keep=True)
    finally:
        lab.restore_ssh("compute-02")

    assert result.code != 0
    assert "stale slurm.conf: compute-02." in result.output
    assert (max_time(slurm), slurm.gres("compute-02")) == ("4:00:00", "gpu:a100:4")

    caught_up = site()
    assert caught_up.code == 0 and "stale" not in caught_up.output
    assert len(set(slurm.slurm_confs().values())) == 1


@pytest.mark.slow
def test_a_config_that_slurmctld_refuses_is_rolled_back(site, slurm):
    before = slurm.slurm_confs()

    # Only Slurm reads topology.conf, so no earlier check stops this.
    result = site(slurm_conf_extra={"TopologyPlugin": "topology/tree"}, slurm_extra_files={"topology.conf": "Bad=1\n"})

    assert "slurmctld refused the files" in result.failure and "topology.conf" in result.failure
    assert "rolled back" in result.failure and "But with them" not in result.failure
    assert slurm.slurm_confs() == before
    assert not slurm.lab.run("compute-01", "test -e /etc/slurm/topology.conf").ok
    eventually(lambda: all(map(slurm.in_service, ["compute-01", "compute-02", "compute-03"])))


@pytest.mark.slow
def test_a_node_that_does_not_register_is_rolled_back(site, slurm, tmp_path):
    (tmp_path / "more.yml").write_text("all: {hosts: {compute-03: {slurm_node_options: {TmpDisk: 999999999}}}}")

    result = site("-i", tmp_path / "more.yml")

    assert "compute-03: slurmctld refused its registration: Low TmpDisk" in result.failure
    assert "rolled back" in result.failure and "But with them" not in result.failure
    eventually(lambda: slurm.in_service("compute-03"))


@pytest.mark.slow
def test_a_run_killed_in_mid_apply_keeps_others_out_and_is_finished_by_the_next(site, playbook, slurm):
    change = {"slurm_conf_extra": {"SlurmdPidFile": "/run/slurmd-moved.pid"}}
    run = playbook.start(variables=site.variables(**change))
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

    result = site(keep=True, **change)

    assert result.code == 0 and "an earlier run did not finish" in result.output
    assert len(set(slurm.slurm_confs().values())) == 1
    assert "slurmd-moved" in slurm.sh("scontrol show config")


@pytest.mark.slow
def test_a_node_is_added_beside_one_that_lost_a_gpu(site, slurm, lab):
    slurm.change_card("compute-02", 3, state="missing")
    lab.add_node("compute-04", Machine(cards=(Card("l40s"),), memory_mib=4096, name="compute-04"))
    slurmd = slurm.pids()["compute-02"]

    result = site("-vvv", gpuyard_verify="auto")

    eventually(lambda: slurm.in_service("compute-04"))
    assert slurm.gres("compute-04") == "gpu:l40s:1"
    assert slurm.node("compute-02").startswith("draining|gpuyard hardware: GPU 0000:")
    assert slurm.gres("compute-02") == "gpu:a100:4"
    assert slurm.pids()["compute-02"] == slurmd
    assert "compute-02: " in result.failure and "Nodes: 3 passed, 1 failed" in result.output
    key = slurm.sh("base64 -w0 /etc/munge/munge.key")
    assert slurm.sh("base64 -w0 /etc/munge/munge.key", "compute-04") == key
    assert key[:40] not in result.output + slurm.sh("journalctl", "compute-04")


@pytest.mark.slow
def test_a_mended_node_is_resumed_and_a_node_is_removed_but_an_admins_drain_stays(site, slurm, lab):
    slurm.change_card("compute-02", 3, state="ok")
    slurm.sh("scontrol update NodeName=compute-03 State=DRAIN Reason='new fans'")
    # Slurm itself brings a DOWN node back as soon as it answers a ping or a health check.
    slurm.sh("systemctl stop slurmd", "compute-01")
    slurm.sh("scontrol update NodeName=compute-01 State=DOWN Reason='bad disk'")
    lab.remove_node("compute-04")

    assert site().code == 0

    eventually(lambda: slurm.in_service("compute-02"))
    assert slurm.node("compute-04") == ""
    eventually(lambda: slurm.node("compute-03") == "drained|new fans")
    eventually(lambda: slurm.node("compute-01") == "drained|bad disk")
    slurm.sh("scontrol update NodeName=compute-[01,03] State=RESUME")


@pytest.mark.slow
def test_a_gpu_change_on_its_own_node_waits_while_an_idle_node_changes(site, slurm, lab):
    for node in ("compute-02", "compute-03"):
        slurm.set_cards(node, [*lab.machine(node).cards, lab.machine(node).cards[0]])

    result = site(gpuyard_drain_timeout=2)

    assert "compute-02 was still busy after 2 s" in result.failure
    assert (slurm.gres("compute-02"), slurm.gres("compute-03")) == ("gpu:a100:4", "gpu:h100:2")
    eventually(lambda: slurm.in_service("compute-02") and slurm.in_service("compute-03"))


@pytest.mark.slow
def test_the_change_goes_in_when_time_ends_the_job(site, playbook, slurm, job):
    run = playbook.start(variables=site.variables(gpuyard_verify="auto"))
    eventually(lambda: slurm.lab.run("controller", "sinfo -R").stdout.count("gpuyard apply"), 120)
    job.end()

    result = playbook.finish(run)

    assert result.code == 0 and "Nodes: 3 passed" in result.output
    assert slurm.gres("compute-02") == "gpu:a100:5"
