"""Detection, the load test and burn-in on this machine's first NVIDIA GPU, without Slurm."""

import json
import os
import subprocess
import sys

import pytest
from ansible_collections.gpuyard.cluster.plugins.module_utils.cluster.load_test import verdict
from ansible_collections.gpuyard.cluster.plugins.module_utils.cluster.load_test.verdict import from_json, judge

from tests.support.load import measured, reports

# It gets a process of its own, so that its context ends with it. argv: the zipapp, a simulated root, the kernels.
ENGINE = """
import json, pathlib, sys
sys.path.insert(0, sys.argv[1])
from gpuyard_node.cluster.load_test import kernels, nvidia
if sys.argv[3]:
    chosen = kernels.for_capability(int(sys.argv[3]))
    kernels.for_capability = lambda _: chosen
engine = nvidia.Cuda(pathlib.Path(sys.argv[2]) if sys.argv[2] else None)
engine.count()
gpu = engine.open(0)
if int(gpu.generation[3:]) < int(sys.argv[3] or 0):
    sys.exit(77)
gpu.claim_memory()
"""
PLANTED = """
passes = gpu.memory(0), gpu.memory(7, gpu.flip_a_bit), gpu.product(0), gpu.product(0, error=1), gpu.host_copy(1)
print(json.dumps(passes))
"""


@pytest.fixture(scope="module")
def only_the_gpu(gpu):
    return os.environ | {"CUDA_VISIBLE_DEVICES": gpu.uuid}


@pytest.fixture(scope="module")
def load(program, root, only_the_gpu):
    def run(*arguments, env=only_the_gpu):
        output = subprocess.check_output(
            [*program, *arguments, "--vendor=nvidia", f"--root={root}"], env=env, text=True
        )
        print(output, end="")
        return reports(output)

    return run


@pytest.fixture(scope="module")
def engine(program, root, hardware, only_the_gpu):
    def start(code, capability=""):
        command = [*program[:2], "-c", ENGINE + code, program[2], root if hardware.simulated else "", capability]
        return subprocess.Popen(command, env=only_the_gpu, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)

    return start


def outcome(gpu, report, record=None):
    return judge(measured(from_json(report), gpu.model, gpu.id, gpu.profile), record, []).outcome


def test_the_gpu_is_real(hardware):
    assert not hardware.simulated, "this was a rehearsal on simulated hardware, which proves nothing of a GPU"


def test_detection_finds_no_problem(hardware, gpu):
    assert hardware.problems == []
    assert hardware.driver_version and gpu.uuid and gpu.model and gpu.memory_mib


def test_the_load_test_passes_ten_times_and_no_run_is_slow_beside_the_best(load, gpu):
    runs = [report for _ in range(10) for report in load("test")]
    best = from_json(runs[0] | {name: max(run[name] or 0 for run in runs) for name in ("memory_gbps", "tensor_tflops")})

    assert [outcome(gpu, run, best) for run in runs] == [verdict.PASSED] * 10


@pytest.mark.parametrize("capability", ["80", "70", "50"], ids=["exercise", "volta", "maxwell"])
def test_each_module_computes_rightly_and_finds_a_flipped_bit_and_a_wrong_answer(engine, capability):
    """A card also runs the PTX of the generations before it."""
    with engine(PLANTED, capability) as process:
        output = process.communicate()[0]
    if process.returncode == 77:
        pytest.skip("the GPU is older than these kernels")
    print(output)

    memory, flipped, product, off_by_one, copy = (wrong for wrong, _ in json.loads(output))
    assert (memory, flipped, product, copy) == (0, 1, 0, 0) and off_by_one


def test_a_gpu_that_another_process_holds_is_not_measured(engine, load):
    with engine("print(flush=True); sys.stdin.read()") as holder:
        holder.stdout.readline()
        (report,) = load("test")

    assert report["not_run"] == "another process holds the GPU"


def test_burn_heats_with_random_data_and_every_repeat_is_identical(load, gpu):
    intervals = load("burn", "--seconds=20", "--interval=5")

    assert [outcome(gpu, report) for report in intervals] == [verdict.PASSED] * 4
    assert not intervals[0]["note"] or int(intervals[0]["generation"][3:]) < 70


def test_copies_between_the_gpus_are_right(load, hardware):
    uuids = [gpu.uuid for gpu in hardware.gpus if gpu.vendor == "nvidia" and not gpu.profile]
    if len(uuids) < 2:
        pytest.skip("copies need two whole GPUs")

    pairs = load("copies", env=os.environ | {"CUDA_VISIBLE_DEVICES": ",".join(uuids)})

    assert len(pairs) == len(uuids) * (len(uuids) - 1)
    assert all(pair["gbps"] and not pair["wrong_words"] for pair in pairs)


def test_a_short_burn_in_passes(hardware, tmp_path):
    command = [sys.executable, "-c", "from gpuyard.cli import main; main()", "burn-in", "--backend=local"]
    options = ["--duration=20s", "--format=json", f"--folder={tmp_path}/work"]
    env = os.environ | {"GPUYARD_HOME": str(tmp_path / "home")}

    done = subprocess.run([*command, *options], env=env, stdout=subprocess.PIPE, text=True)

    assert done.returncode == 0, done.stdout
    report = json.loads(done.stdout)
    assert report["passed"] and report["simulated"] == hardware.simulated
    assert all(card["readings"] for card in report["nodes"][0]["gpus"])
