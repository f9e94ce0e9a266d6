"""The preflight names each cause, and nothing changes."""

import re

import pytest


@pytest.fixture(autouse=True)
def untouched(slurm):
    before = slurm.pids(), slurm.slurm_confs()
    yield
    assert (slurm.pids(), slurm.slurm_confs()) == before


def test_a_second_run_changes_nothing_and_never_shows_the_key(playbook, slurm):
    result = playbook("-vvv", "--diff")

    assert (result.code, result.changed) == (0, 0)
    assert "nothing to do" in result.output
    assert slurm.sh("base64 -w0 /etc/munge/munge.key")[:40] not in result.output


@pytest.mark.slow
def test_check_mode_shows_the_plan_and_the_diff(playbook):
    partitions = [{"name": "gpu", "max_time": "12:00:00"}]

    result = playbook("--check", "--diff", variables={"slurm_partitions": partitions})

    assert result.code == 0
    assert "partition gpu changes" in result.output and "scontrol reconfigure" in result.output
    assert re.search(r"^\+PartitionName=gpu .*MaxTime=12:00:00", result.output, re.MULTILINE)


def test_every_cause_is_named_at_once(playbook, slurm, lab, tmp_path):
    # An empty label fails without a query, so no name server is asked.
    (tmp_path / "more.yml").write_text(
        "all:\n  hosts:\n"
        "    compute-01: {slurm_host_address: no..where}\n"
        "    compute-03: {slurm_gres_autodetect: true}\n"
    )
    slurm.sh("cp -p /etc/passwd /etc/slurm/slurm.conf /root/", "compute-02")
    slurm.sh("sed -i s/^slurm:x:64030/slurm:x:450/ /etc/passwd; sed -i 1d /etc/slurm/slurm.conf", "compute-02")
    slurm.sh("printf '#!/bin/sh\\necho slurm 21.08.5\\n' | install /dev/stdin /usr/local/sbin/slurmd", "compute-02")
    try:
        result = playbook("-i", tmp_path / "more.yml")
    finally:
        slurm.sh("cp /root/passwd /etc/; cp /root/slurm.conf /etc/slurm/; rm /usr/local/sbin/slurmd", "compute-02")

    assert result.changed == 0
    for cause in (
        'the name "no..where" does not resolve',
        "compute-02: Slurm 21.08 is too old",
        "compute-02: it has two Slurms",
        'The user "slurm" has differing uids',
        "compute-02: /etc/slurm/slurm.conf was not written by gpuyard",
        "compute-03: AutoDetect=nvml needs",
    ):
        assert cause in result.failure


def test_a_key_that_slurm_does_not_know_is_refused(playbook):
    result = playbook(variables={"slurm_conf_extra": {"SchedulerTyp": "sched/builtin"}})

    assert "SchedulerTyp" in result.failure and "SchedulerType" in result.failure
    assert result.changed == 0


@pytest.mark.slow
def test_files_that_a_nodes_own_slurmd_refuses_replace_nothing(playbook):
    result = playbook(variables={"slurm_conf_extra": {"PluginDir": "/usr/share/doc"}})

    assert "No file was replaced" in result.failure and "compute-01: `slurmd -G` refuses" in result.failure


@pytest.mark.slow
def test_no_file_changes_once_a_role_has_failed_on_the_controller(playbook, slurm):
    slurm.sh("mv /var/lib/gpuyard-proof /var/lib/gpuyard-proof.kept; touch /var/lib/gpuyard-proof")
    try:
        result = playbook(variables={"slurm_conf_extra": {"KillWait": 41}})
    finally:
        slurm.sh("rm /var/lib/gpuyard-proof; mv /var/lib/gpuyard-proof.kept /var/lib/gpuyard-proof")

    assert "The controller or the database host could not be set up" in result.failure


def test_a_live_host_is_not_baked(playbook):
    assert "Bake from a fresh system" in playbook("-e", "packer_build=true").failure
