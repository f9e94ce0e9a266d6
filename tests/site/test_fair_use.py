"""A declared user, logged in over SSH, meets the cap on GPUs and is preempted."""

import json
import shlex

import pytest

from tests.cluster.long_jobs import TRAIN
from tests.cluster.slurm import eventually


@pytest.fixture
def ada(ssh_as):
    """ada(*arguments) runs the login node's own gpuyard."""

    def gpuyard(*arguments, fails=False):
        done = ssh_as("ada", "login", shlex.join(["gpuyard", *arguments]))
        assert bool(done.returncode) == fails, done.stdout + done.stderr
        return done.stdout + done.stderr * fails

    yield gpuyard
    ssh_as("ada", "login", "scancel --me")


def submit(ada, *arguments):
    return json.loads(ada("submit", "--format=json", "--memory=100M", *arguments))["id"]


def shows(ada, run, words, command="status"):
    try:
        eventually(lambda: words in " ".join(ada(command, run).split()), 120)
    except AssertionError:
        pytest.fail(f'no "{words}" in:\n{ada("status", run)}\n{ada("logs", run)[-2000:]}')


def test_a_user_is_held_at_the_cap_told_why_and_goes_on_when_gpus_come_back(ada):
    four = submit(ada, "--nodes=2", "--gpus=2", "--", "sh", "-c", "echo at work; sleep 600")
    shows(ada, four, "at work", "logs")

    fifth = submit(ada, "--gpus=h100:1", "--", "true")

    shows(ada, fifth, "over your cap on GPUs")
    ada("cancel", four)
    shows(ada, fifth, "succeeded")


def test_a_job_above_the_cap_is_refused_at_once_but_not_to_root(ada, slurm):
    refusal = ada("submit", "--nodes=3", "--gpus=2", "--memory=100M", "--", "true", fails=True)
    assert "QOSMaxGRESPerUser" in refusal and "more GPUs than your cap" in refusal
    assert "QOS" in ada("submit", "--qos=uncapped", "--memory=100M", "--", "true", fails=True).upper()
    slurm.sh("sbatch --test-only --nodes=3 --gres=gpu:2 --wrap=true")


@pytest.mark.slow
def test_a_preempted_job_saves_and_resumes(ada, ssh_as, slurm):
    place = ("--gpus=2", "--nodelist=compute-01")
    run = submit(ada, "--qos=preemptible", "--checkpoint", *place, "--", "sh", "-c", TRAIN)
    shows(ada, run, "at work", "logs")

    urgent = ssh_as("ben", "login", "timeout 100 srun -p debug --gres=gpu:1 --mem=100 --nodelist=compute-01 true")

    assert urgent.returncode == 0, urgent.stderr
    shows(ada, run, "it was preempted, and attempt 2 follows")
    slurm.start_again(slurm.sh("squeue -h --user=ada --qos=preemptible -o %i"))
    shows(ada, run, "resumed 2", "logs")
    shows(ada, run, "succeeded")


@pytest.mark.slow
def test_drift_is_named_under_check_and_repaired_and_then_nothing_changes(playbook, slurm):
    cap = "sacctmgr -nP show qos normal format=MaxTRESPerUser"
    only = ("--limit", "controller")
    slurm.sh("sacctmgr -i modify qos normal set MaxTRESPerUser=gres/gpu=5")
    try:
        assert "Change QOS normal: GPUs per user 4 (was 5)." in playbook("--check", *only).output
        assert slurm.sh(cap) == "gres/gpu=5"
    finally:
        repair = playbook(*only)

    assert (repair.code, slurm.sh(cap)) == (0, "gres/gpu=4")
    again = playbook(*only)
    assert (again.code, again.changed) == (0, 0) and "nothing to do" in again.output
