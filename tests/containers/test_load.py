"""The load test for AMD, in a Slurm job, in a real image with real PyTorch. It computes on CPUs: no GPU is involved."""

import shlex
import subprocess

import pytest
from ansible_collections.gpuyard.cluster.plugins.module_utils.cluster.health.finding import FATAL, FAULT
from ansible_collections.gpuyard.cluster.plugins.module_utils.cluster.load_test import verdict
from ansible_collections.gpuyard.cluster.plugins.module_utils.cluster.load_test.verdict import from_json, judge
from ansible_collections.gpuyard.cluster.plugins.plugin_utils import packing

from gpuyard.lab import node_files
from gpuyard.lab.simulation import MODELS, Card
from gpuyard.lab.torch_image import install_torch_image
from tests.support.load import measured, reports, tree

FOLDER = "/home/alice/load-test"
SOUND, OTHER, MISCOMPUTING, SLOW, FALLEN = range(5)
STATES = ("ok", "ok", "miscomputing", "slow", "fallen")


@pytest.fixture(scope="module")
def load(lab, alice):
    """The lab's own cards are NVIDIA's, so AMD cards are simulated in a folder of alice's."""
    image, ssh = install_torch_image(lab), lab.ssh_command(lab.nodes("slurm_controller")[0])
    files = tree(*(Card("mi300x", state=state) for state in STATES))
    archive = node_files.archive({path: node_files.File(text) for path, text in files.items()})
    subprocess.run([*ssh, f"mkdir -p {FOLDER}/root && tar -xC {FOLDER}/root"], input=archive, check=True)
    subprocess.run([*ssh, f"cat > {FOLDER}/program"], input=packing.build("cluster.load_test.main"), check=True)

    def run(visible, *arguments, root=f"{FOLDER}/root", image=image):
        program = ["python3", f"{FOLDER}/program", *arguments, "--vendor=amd", f"--root={root}", f"--image={image}"]
        job = ["srun", "--quiet", "--mem=400M", "--time=5", "env", f"ROCR_VISIBLE_DEVICES={visible}", *program]
        return reports(alice.check_output(shlex.join(job)))

    yield run
    alice.run(f"rm -rf {FOLDER}")


def card(load, index, *arguments):
    return measured(from_json(load(index, *arguments or ["test"])[-1]), MODELS["mi300x"].name, f"gpu{index}")


@pytest.fixture(scope="module")
def sound(load):
    return card(load, SOUND)


def grade(card, peers):
    judgement = judge(card, None, peers)
    return judgement.outcome, judgement.finding and judgement.finding.severity


def test_a_sound_card_passes_and_its_figures_are_labelled_as_simulated(sound):
    assert grade(sound, []) == (verdict.PASSED, None), sound
    assert (sound.result.engine, sound.result.simulated, sound.result.generation) == ("torch", True, "gfx942")


def test_a_wrong_answer_beside_a_sound_card_is_fatal(load, sound):
    assert grade(card(load, MISCOMPUTING), [sound]) == (verdict.FAILED, FATAL)


def test_pytorch_without_a_gpu_never_passes_on_a_machine_that_is_not_simulated(load):
    (report,) = load(SOUND, "test", root="/")

    assert (report["not_run"], report["simulated"]) == ("the image's PyTorch was not built for ROCm", False)


@pytest.mark.parametrize(
    ("index", "expected"),
    [(OTHER, (verdict.PASSED, None)), (SLOW, (verdict.SLOW, FAULT)), (FALLEN, (verdict.FAILED, FAULT))],
)
@pytest.mark.slow
def test_each_other_state_gets_its_verdict(load, sound, index, expected):
    assert grade(card(load, index), [sound]) == expected


@pytest.mark.slow
def test_a_broken_image_is_a_test_not_run(load, alice):
    empty = f"{FOLDER}/empty.sqsh"
    alice.check_output(f"echo no image > {empty}")

    (report,) = load(SOUND, "test", image=empty)

    assert report["not_run"].startswith("the test did not start: ") and not report["error"]


@pytest.mark.slow
def test_burn_repeats_a_product_of_random_data(load, sound):
    burnt = [card(load, index, "burn", "--seconds=1") for index in (OTHER, MISCOMPUTING)]

    assert [grade(each, [sound]) for each in burnt] == [(verdict.PASSED, None), (verdict.FAILED, FATAL)]
    assert burnt[1].result.wrong_repeats


@pytest.mark.slow
def test_copies_are_checked_both_ways(load):
    pairs = load(f"{SOUND},{OTHER}", "copies")

    assert [(pair["from"], pair["to"], pair["wrong_words"], pair["peer"]) for pair in pairs] == [
        (0, 1, 0, True),
        (1, 0, 0, True),
    ]
    assert all(pair["gbps"] for pair in pairs)
