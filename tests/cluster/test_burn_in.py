"""The burn-in under real Slurm, on simulated GPUs. Tests named "slow" are left to `make test-slow`."""

import json
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

from gpuyard.lab.cluster import USER
from tests.cluster.slurm import eventually

BRIEFLY = ("burn-in", "--host", "controller", "--duration", "3s", "--format", "json")
NODE = "compute-02"
RESERVE = "scontrol create reservation StartTime=now Duration=UNLIMITED Flags=MAINT,IGNORE_JOBS"


def outcomes(done):
    return {node["name"]: node["outcome"] for node in json.loads(done.stdout)["nodes"]}


@pytest.fixture
def miscomputing(lab):
    """The node's second card gives wrong answers, which only a load shows."""
    machine = lab.machine(NODE)
    first, second, *rest = machine.cards
    lab.set_machine(NODE, replace(machine, cards=(first, replace(second, state="miscomputing"), *rest)))
    yield
    lab.set_machine(NODE, machine)


@pytest.fixture
def held(slurm):
    """Root's reservation keeps users off the node, and the one called delivery lets one of them in."""
    slurm.sh(f"{RESERVE} ReservationName=roots Nodes={NODE} Users=root")
    slurm.sh(f"{RESERVE} ReservationName=delivery Nodes={NODE} Users={USER}")
    eventually(lambda: slurm.sh(f"scontrol show node {NODE} | grep -c 'State=.*MAINT' || true") == "1")
    yield
    for name in ("delivery", "roots"):
        eventually(lambda name=name: slurm.sh(f"scontrol delete ReservationName={name} && echo gone || true") == "gone")


def test_a_miscomputing_card_fails_its_node_alone(lab, gpuyard, miscomputing, tmp_path):
    done = gpuyard(*BRIEFLY, "--report", tmp_path / "page.html")

    assert done.returncode == 1
    assert outcomes(done) == {**dict.fromkeys(lab.nodes("slurm_compute"), "passed"), NODE: "failed"}
    gpus = [gpu for node in json.loads(done.stdout)["nodes"] for gpu in node["gpus"]]
    [bad] = [gpu for gpu in gpus if gpu["outcome"] != "passed"]
    assert f"Failed: {NODE}, GPU {bad['gpu']} (serial {bad['serial']})" in (tmp_path / "page.html").read_text()


def test_a_held_node_is_burnt_in_only_inside_a_reservation(gpuyard, held):
    outside = gpuyard(*BRIEFLY, "--nodelist", NODE)
    inside = gpuyard(*BRIEFLY, "--reservation", "delivery")

    assert outside.returncode == 1 and "Name its reservation with --reservation" in outside.stderr
    assert (inside.returncode, outcomes(inside)) == (0, {NODE: "passed"})


def test_the_playbook_fails_a_node_that_lacks_a_gpu(lab, playbook, tmp_path, monkeypatch):
    monkeypatch.setenv("GPUYARD_HOME", str(tmp_path))
    cards = len(lab.machine(NODE).cards)
    named = {"user": USER, "duration": "3s", "nodelist": NODE, "report": str(tmp_path / "report.json")}
    variables = {f"gpuyard_burn_in_{name}": value for name, value in named.items()}

    result = playbook(name="playbooks/burn_in.yml", variables={**variables, "gpuyard_expect": {"gpus": cards + 1}})

    assert result.code != 0 and f"{NODE}: It has {cards} of the {cards + 1} GPUs that are expected" in result.failure
    [node] = json.loads((tmp_path / "report.json").read_text())["nodes"]
    assert [gpu["outcome"] for gpu in node["gpus"]] == ["passed"] * cards


@pytest.mark.slow
def test_a_job_that_never_starts_is_no_pass(gpuyard, slurm):
    done = gpuyard(*BRIEFLY, "--nodelist", NODE, "--sbatch=--hold", "--queue-time", "1s")

    assert (done.returncode, outcomes(done)) == (1, {NODE: "incomplete"}) and "never started" in done.stdout
    assert not slurm.sh(f"squeue --noheader --user={USER}")


@pytest.mark.slow
def test_a_node_that_goes_down_under_load_fails_and_gets_no_second_try(gpuyard, slurm):
    loaded = f"grep -ls ' Loaded ' /home/{USER}/dying/work/*/jobs/*/output.log || true"
    with ThreadPoolExecutor() as pool:
        running = pool.submit(gpuyard, *BRIEFLY, "--duration", "2m", "--nodelist", NODE, "--folder", "dying")
        eventually(lambda: slurm.sh(loaded))
        try:
            slurm.sh(f"scontrol update NodeName={NODE} State=DOWN Reason=crashed")
            done = running.result()
        finally:
            slurm.sh(f"scontrol update NodeName={NODE} State=RESUME; rm -rf /home/{USER}/dying")
            eventually(lambda: slurm.in_service(NODE))

    assert (done.returncode, outcomes(done)) == (1, {NODE: "failed"}) and "died during the test" in done.stdout
