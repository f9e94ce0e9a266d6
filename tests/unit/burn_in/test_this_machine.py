"""The whole command with the backend local, on simulated cards."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from ansible_collections.gpuyard.cluster.plugins.module_utils.hardware.detect import detect
from ansible_collections.gpuyard.cluster.plugins.module_utils.hardware.snapshot import take_snapshot
from ansible_collections.gpuyard.cluster.plugins.module_utils.programs.burn_in.events import BEFORE, Found
from ansible_collections.gpuyard.cluster.plugins.module_utils.programs.local_scheduler import gpus

from gpuyard.burn_in.log import parse_log
from gpuyard.burn_in.runs import Programs
from gpuyard.lab.node_files import stand_ins
from gpuyard.lab.simulation import Card
from tests.support.docker_runs import simulate


@pytest.fixture
def machine(tmp_path, monkeypatch):
    def make(*cards):
        simulate(tmp_path, monkeypatch, *cards)
        for path, text in stand_ins().items():
            (tmp_path / "root" / path).parent.mkdir(exist_ok=True)
            (tmp_path / "root" / path).write_text(text)
        monkeypatch.setenv("GPUYARD_HOME", str(tmp_path / "home"))
        return tmp_path / "root"

    return make


def burn_in(*words):
    command = [Path(sys.executable).with_name("gpuyard"), "burn-in", *words]
    command += [] if "--resume" in words else ["--backend=local", "--duration=3s"]
    done = subprocess.run([*command, "--format=json"], capture_output=True, text=True, timeout=300)
    print(done.stdout, done.stderr)
    return done.returncode, json.loads(done.stdout)["nodes"][0]


def test_sound_cards_and_slices_pass_with_their_heat_and_copies_on_record(machine):
    machine(Card("h100"), Card("h100"), Card("a100", mig=("3g.20gb", "3g.20gb")))

    code, node = burn_in("--expect-gpus=3")

    assert (code, node["outcome"], node["simulated"], len(node["gpus"])) == (0, "passed", True, 4)
    assert all(gpu["serial"] and gpu["readings"][0]["temperature_c"] for gpu in node["gpus"])
    assert min(gpu["load"]["seconds"] for gpu in node["gpus"]) >= 3
    assert [copy["gbps"] > 0 for copy in node["copies"]] == [True, True]


def test_each_kind_of_bad_card_is_named_and_the_sound_one_is_not(machine):
    machine(*(Card("h100", state=state) for state in ("ok", "miscomputing", "slow", "throttled", "driverless")))

    code, node = burn_in()

    said = [" ".join(gpu["problems"]) for gpu in node["gpus"]]
    assert (code, said[0]) == (1, "") and "driver" in " ".join(node["problems"])
    assert "wrong" in said[1] and "is slow: " in said[2] and "slowed by heat" in said[3]


def test_a_resumed_burn_in_judges_as_the_first_did(machine, tmp_path):
    machine(Card("h100"))
    code, node = first = burn_in("--expect-gpus=2")
    [run] = os.listdir(tmp_path / "home" / "work")

    assert (code, node["problems"]) == (1, ["It has 1 of the 2 GPUs that are expected."])
    assert burn_in("--resume", run) == first


def test_amd_cards_without_an_image_are_not_passed(machine):
    machine(Card("mi210"))

    code, node = burn_in()

    assert (code, node["outcome"]) == (1, "incomplete") and "names no image" in node["gpus"][0]["untested"][0]


def test_a_machine_without_gpus_is_not_passed(machine):
    machine()

    code, node = burn_in()

    assert (code, node["untested"]) == (1, ["No GPU that works was found on it."])


def test_a_gpu_that_another_job_holds_is_left_alone(machine):
    root = machine(Card("h100"))
    gpus.claim_all(detect(take_snapshot(root)).gpus)

    code, node = burn_in()

    assert code == 1 and "Another job holds GPU" in node["untested"][0]


def test_a_fault_that_comes_under_load_is_logged_on_python_39(machine, tmp_path):
    if not (python := os.environ.get("GPUYARD_PYTHON39")):
        pytest.skip("no Python 3.9: run scripts/set-up python39")
    root = machine(Card("h100"))
    for name, archive in Programs.below("").archives.items():
        (tmp_path / name).write_bytes(archive)
    [gpu] = detect(take_snapshot(root)).gpus
    command = [python, "-I", tmp_path / "burn-in.pyz", "--load", tmp_path / "load.pyz", "--node=a1", "--seconds=3"]

    with subprocess.Popen(command, stdout=subprocess.PIPE) as job:
        lines = [job.stdout.readline()]
        while b" Loaded " not in lines[-1]:
            lines.append(job.stdout.readline() or pytest.fail(f"it ended early: {lines}"))
        (root / "kernel.log").write_text(f"NVRM: Xid (PCI:{gpu.pci_address[:-2]}): 48, pid=1, DBE\n")
        log = parse_log([*lines, job.stdout.read()])

    [found] = [each for each in log.all(Found) if each.finding.drains]
    assert log.whole and "Xid 48" in found.finding.cause and found.when != BEFORE
