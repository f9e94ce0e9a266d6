"""The load test as a Slurm job on this machine, and the fence around its GPU. They need a Slurm that answers."""

import socket
import subprocess

import pytest
from ansible_collections.gpuyard.cluster.plugins.module_utils.cluster.load_test import verdict
from ansible_collections.gpuyard.cluster.plugins.module_utils.cluster.load_test.verdict import from_json, judge
from ansible_collections.gpuyard.cluster.plugins.module_utils.common.process import run

from tests.support.load import measured, reports


@pytest.fixture(scope="module")
def job(program, root):
    if not run(["scontrol", "ping"], timeout=30).ok:
        pytest.skip("no Slurm controller answers, so nothing was tested as a job")
    aliases = run(["scontrol", "show", "aliases"]).stdout.split()
    node = aliases[0] if aliases else socket.gethostname().partition(".")[0]

    def start(*options, through=()):
        srun = ["srun", "--quiet", f"--nodelist={node}", "--ntasks=1", "--time=5", "--immediate=60", *options]
        command = [*srun, *through, *program, "test", "--vendor=nvidia", f"--root={root}"]
        (report,) = reports(subprocess.check_output(command, text=True))
        print(report)
        return from_json(report)

    return start


def test_the_load_test_passes_as_a_job(job, gpu):
    assert judge(measured(job("--gres=gpu:1"), gpu.model, gpu.id, gpu.profile), None, []).outcome == verdict.PASSED


def test_a_job_without_a_gpu_reaches_none_even_by_its_uuid(job, gpu):
    result = job(through=["env", f"CUDA_VISIBLE_DEVICES={gpu.uuid}"])

    assert result.error.startswith("cuInit gave") and not result.generation


def test_a_job_with_one_gpu_sees_only_that_one_whatever_its_variables_say(job):
    result = job("--gres=gpu:1", through=["env", "-u", "CUDA_VISIBLE_DEVICES"])

    assert result.memory_gbps and not (result.not_run or result.error)
