from dataclasses import replace

import pytest
from ansible_collections.gpuyard.cluster.plugins.module_utils.cluster.proof import judge
from ansible_collections.gpuyard.cluster.plugins.module_utils.cluster.proof.judge import Sighting
from ansible_collections.gpuyard.cluster.plugins.module_utils.cluster.proof.table import proof_table
from ansible_collections.gpuyard.cluster.plugins.module_utils.cluster.proof.verdict import (
    FAILED,
    NOT_CHECKED,
    PASSED,
    Verdict,
)
from ansible_collections.gpuyard.cluster.plugins.module_utils.slurm.config import load

from tests.unit.cluster.machines import AMD, MIG, RTX, hardware


def sighting(gpus, index, result="open", **fields):
    """What a job sees that is fenced to one GPU."""
    devices = {path: "EPERM" for gpu in gpus for path in gpu.devices} | dict.fromkeys(gpus[index].devices, result)
    cuda = {"count": 1, "uuid": (gpus[index].uuid or "")[4:].replace("-", "")}
    return replace(Sighting(65534, devices, [index], cuda), **fields)


def faults(seen, gpus, simulated=False, indexes_known=True):
    return " ".join(judge.judge_job_with_gpu(seen, gpus, simulated, indexes_known))


@pytest.fixture
def gpus():
    return hardware(RTX).gpus


@pytest.mark.parametrize("machine", [RTX, MIG, AMD], ids=["whole", "mig", "amd"])
def test_a_job_that_reaches_its_own_gpu_alone_passes(machine):
    gpus = hardware(machine).gpus

    assert {faults(sighting(gpus, index), gpus) for index in range(len(gpus))} == {""}


def test_enxio_passes_only_on_simulated_gpus(gpus):
    seen = sighting(gpus, 0, "ENXIO", cuda=None)

    assert faults(seen, gpus, simulated=True) == ""
    assert "no working driver" in faults(seen, gpus)


@pytest.mark.parametrize("simulated", [True, False])
@pytest.mark.parametrize(
    ("result", "cause"),
    [
        ("EACCES", "keeps ordinary users out"),
        ("ENOENT", "is missing"),
        ("EIO", "driver"),
        ("EPERM", "refused every one"),
    ],
)
def test_a_gpu_that_does_not_open_fails_with_the_cause(gpus, result, cause, simulated):
    assert cause in faults(sighting(gpus, 0, result), gpus, simulated)


@pytest.mark.parametrize("other", ["open", "ENXIO", "EACCES", "ENOENT"])
def test_only_the_cgroups_refusal_counts_as_a_fence(gpus, other):
    with_one = sighting(gpus, 0, devices={"/dev/nvidia0": "open", "/dev/nvidia1": other})
    with_none = Sighting(65534, {"/dev/nvidia0": "EPERM", "/dev/nvidia1": other}, [])

    assert "ConstrainDevices=yes" in faults(with_one, gpus, simulated=True)
    cause = {"EACCES": "its mode or group", "ENOENT": "is missing"}.get(other, "is not refused /dev/nvidia1.")
    assert cause in judge.judge_job_without_gpu(with_none)[0]


def test_a_job_without_a_gpu_passes_when_it_is_refused_all():
    assert judge.judge_job_without_gpu(Sighting(65534, {"/dev/nvidia0": "EPERM"}, [])) == []


def test_a_slice_that_reaches_its_neighbour_fails():
    gpus = hardware(MIG).gpus
    seen = sighting(gpus, 0)
    seen.devices[gpus[1].devices[-1]] = "open"

    assert gpus[1].devices[-1] in faults(seen, gpus)


def test_another_gpu_than_slurm_gave_fails_where_the_indexes_are_ours(gpus):
    seen = sighting(gpus, 1, given=[0])

    assert "Slurm gave a job GPU 0, but it reached GPU 1" in faults(seen, gpus)
    assert faults(seen, gpus, indexes_known=False) == ""


@pytest.mark.parametrize(
    ("cuda", "cause"),
    [
        (None, "it was not tried"),
        ({"error": "cuInit gave CUDA_ERROR_NO_DEVICE (100)"}, "CUDA_ERROR_NO_DEVICE"),
        ({"count": 2, "uuid": ""}, "shows 2 GPUs"),
        ({"count": 1, "uuid": "0" * 32}, "but the job was given GPU-"),
    ],
)
def test_a_real_nvidia_card_has_to_run_cuda_under_its_own_uuid(gpus, cuda, cause):
    assert cause in faults(sighting(gpus, 0, cuda=cuda), gpus)


@pytest.mark.parametrize(
    ("gres", "agrees"),
    [
        ("gpu:rtx4090:2", True),
        ("gpu:rtx4090:2,shard:8", True),
        ("gpu:rtx4090:1", False),
        ("gpu:t4:2", False),
        ("", False),
    ],
)
def test_slurms_count_has_to_be_the_hardwares(gpus, gres, agrees):
    assert (judge.judge_count(gpus, gres) == []) == agrees


def test_a_wrong_file_in_gres_conf_is_named(gpus):
    lines = load({"gres.conf": "Name=gpu Type=rtx4090 File=/dev/nvidia[0,7]\n"}).gres_of("n1")

    assert judge.judge_gres_conf(gpus, lines) == [
        "gres.conf gives /dev/nvidia7 as rtx4090, which is no such GPU here.",
        "gres.conf leaves out /dev/nvidia1 (rtx4090).",
    ]


def test_the_table_joins_equal_nodes_and_says_when_gpus_are_simulated():
    verdicts = [Verdict(f"n{number}", PASSED) for number in range(1, 100)]
    verdicts += [Verdict("a", FAILED, ["no fence."]), Verdict("b", NOT_CHECKED, ["it is busy."])]

    lines = proof_table(verdicts).splitlines()

    assert [line.split()[0] for line in lines[1:-1]] == ["n[1-99]", "a", "b"]
    assert lines[-1] == "Nodes: 99 passed, 1 failed, 1 not checked."
    assert "SIMULATED" in proof_table([Verdict("a", PASSED, simulated=True)])
