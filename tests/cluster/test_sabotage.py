"""A cluster that is broken on purpose fails the proof, and the three suites."""

import subprocess
import sys
from pathlib import Path

import pytest

from tests.cluster.slurm import eventually

pytestmark = pytest.mark.usefixtures("restored")

VERIFY = "playbooks/verify.yml"
ROOT = "/var/lib/gpuyard-lab/root"


def suite_fails(name, *options):
    suite = Path(__file__).with_name(name)
    command = [sys.executable, "-m", "pytest", "-xq", "-p", "no:cacheprovider", *options, suite]
    return subprocess.run(command, stdin=subprocess.DEVNULL).returncode == pytest.ExitCode.TESTS_FAILED


def test_a_busy_node_keeps_its_pass_and_its_job_is_left_alone(playbook, slurm):
    job = slurm.start_job("--gres=gpu:a100:1")

    result = playbook(name=VERIFY)

    assert result.code == 0
    assert "3 of its 4 GPUs were free, and passed again" in result.output and "Nodes: 3 passed" in result.output
    job.end()


@pytest.mark.slow
def test_no_driver_behind_a_file_passes_only_on_simulated_gpus(playbook, slurm):
    slurm.sh(f"mv {ROOT}/SIMULATED /root/", "compute-03")
    try:
        result = playbook("--limit=compute-03", name=VERIFY)
    finally:
        slurm.sh(f"mv /root/SIMULATED {ROOT}/", "compute-03")

    assert "compute-03: GPU 0000:18:00.0 failed the load test: the driver's library does not load" in result.failure
    assert playbook("--limit=compute-03", name=VERIFY).code == 0


@pytest.mark.slow
def test_a_wrong_file_fails_and_is_repaired(playbook, slurm):
    slurm.sh("sed -i s,/dev/nvidia1,/dev/zero, /etc/slurm/gres.conf && systemctl restart slurmd", "compute-01")

    assert "compute-01: gres.conf gives /dev/zero as rtx4090" in playbook(name=VERIFY).failure
    assert suite_fails("test_gres_configuration.py")

    repair = playbook()
    assert repair.code == 0
    assert "Restart slurmd on compute-01." in repair.output
    assert "Nodes: 3 passed" in repair.output and slurm.in_service("compute-01")


def test_a_missing_gpu_fails(playbook, slurm):
    slurm.change_card("compute-02", 3, state="missing")
    try:
        result = playbook(name=VERIFY)
        assert suite_fails("test_gpu_detection.py")
    finally:
        slurm.change_card("compute-02", 3, state="ok")

    assert "compute-02: " in result.failure
    assert "Slurm has 4 x a100, but the hardware has 3 x a100" in result.failure
    assert playbook().code == 0


def test_a_cluster_that_does_not_fence_fails(playbook, slurm):
    result = playbook(variables={"slurm_cgroup_conf_extra": {"ConstrainDevices": "no"}})

    for node in ("compute-01", "compute-02", "compute-03"):
        assert f"{node}: a job that asked for no GPU is not refused /dev/nvidia0" in result.failure
    assert "Fencing is off" in result.failure
    slurm.sh("/usr/local/sbin/gpuyard-proof release compute-[01-03]")
    eventually(lambda: not slurm.sh("squeue --noheader"))
    assert suite_fails("test_gpu_scheduling.py", "-k", "is_refused_the_rest")
    assert playbook(variables={"gpuyard_verify": "always"}).code == 0
