"""The packed program, on the lab's stand-in for the driver. Every figure here is simulated."""

import json
import os
import subprocess

import pytest
from ansible_collections.gpuyard.cluster.plugins.module_utils.cluster.health.finding import FATAL, FAULT, WARNING
from ansible_collections.gpuyard.cluster.plugins.module_utils.cluster.load_test import verdict
from ansible_collections.gpuyard.cluster.plugins.module_utils.cluster.load_test.verdict import from_json, judge

from gpuyard.lab.simulation import MODELS, Card
from tests.support.load import measured, reports

H100 = MODELS["h100"].name
NVIDIA_MODELS = [name for name, model in MODELS.items() if model.vendor == 0x10DE]
SHORT_BURN = ("burn", "--seconds", "0.3", "--interval", "0.1")


def uuid(machine, index):
    return json.loads((machine.root / "nvidia-driver.json").read_text())[index]["uuid"]


@pytest.mark.parametrize(
    ("model", "mig"), [*((model, ()) for model in NVIDIA_MODELS), ("a100", ("1g.5gb",)), ("h100", ("3g.40gb",))]
)
def test_each_state_of_each_model_gets_its_verdict_beside_a_sound_card(node, model, mig):
    states = ("ok", "ok", "slow", "throttled", "miscomputing", "needs_reset")
    machine = node(*(Card(model, mig=mig, state=state) for state in states))
    cards = [
        measured(machine.test(visible=str(index)), MODELS[model].name, f"gpu{index}", *mig)
        for index in range(len(states))
    ]

    judged = [judge(card, None, cards[:2]) for card in cards]

    assert [(each.outcome, each.finding and each.finding.severity) for each in judged] == [
        *[(verdict.PASSED, None)] * 2,
        *[(verdict.SLOW, FAULT)] * 2,
        (verdict.FAILED, FATAL),
        (verdict.FAILED, FAULT),
    ]
    assert judge(cards[0], None, []).outcome == verdict.PASSED
    assert all(card.result.simulated for card in cards)


def test_a_card_is_chosen_by_its_uuid(node):
    machine = node(Card("h100"), Card("t4"))

    assert machine.test(visible=uuid(machine, 1)).generation == "sm_75"


def test_several_visible_gpus_are_refused_so_that_no_card_passes_for_another(node):
    assert "2 GPUs are visible" in node(Card("h100"), Card("h100")).test(visible="0,1").not_run


def test_no_visible_gpu_is_an_error(node):
    assert node(Card("h100")).test(visible="").error == "cuInit gave CUDA_ERROR_NO_DEVICE (100)"


def test_a_card_that_the_job_may_not_open_is_not_seen(node):
    machine = node(Card("h100"), Card("t4"))
    fence = "os.open = lambda path, flags, real=os.open: real(path, flags) if path[-7:] != 'nvidia0' else exec(RAISE)"
    machine.sabotage("cuInit", fence.replace("RAISE", "'raise OSError(1, str())'"))

    assert machine.test(visible="0").generation == "sm_75"


def test_a_card_that_another_process_holds_is_not_measured(node):
    machine = node(Card("h100"))
    machine.write({"load.json": '{"0": {"used_mib": 600}}'})

    result = machine.test()

    assert (result.not_run, result.error, result.memory_gbps) == ("another process holds the GPU", "", None)


@pytest.mark.parametrize(
    ("call", "body", "cause"),
    [
        ("cuMemHostAlloc", "self.gpu().processes += 1", "another process holds the GPU"),
        ("cuMemGetInfo_v2", "self.gpu().used += 2**34", "another process holds 16.5 GiB"),
        ("cuMemAlloc_v2", "raise Refusal('OUT_OF_MEMORY')", "too little memory is free"),
        ("cuMemHostAlloc", "raise Refusal('OUT_OF_MEMORY')", "cannot be pinned"),
        ("cuModuleLoadData", "raise Refusal('INVALID_PTX')", "the kernels do not compile"),
        ("cuLaunchKernel", "raise Refusal('INVALID_VALUE')", "refused a call of the test"),
        ("cuLaunchKernel", "os.kill(os.getpid(), 9)", "was killed"),
    ],
)
def test_a_cause_that_says_nothing_of_the_card_is_a_test_not_run(node, call, body, cause):
    machine = node(Card("h100"))
    machine.sabotage(call, body)

    result = machine.test()

    assert cause in result.not_run and result.memory_gbps is None
    assert judge(measured(result, H100), None, []).outcome == verdict.NOT_RUN


@pytest.mark.parametrize(
    ("body", "error"),
    [
        ("ctypes.string_at(8)", "the driver crashed with SIGSEGV"),
        ("print('half a line', end='', flush=True); time.sleep(600)", "the driver gave no answer within 2 s"),
        ("self.gpu().faulted = True", "gave CUDA_ERROR_ILLEGAL_ADDRESS (700)"),
    ],
)
def test_a_driver_that_crashes_hangs_or_fails_is_an_error_and_loses_no_earlier_finding(node, body, error):
    machine = node(Card("h100", state="miscomputing"))
    machine.sabotage("cuMemHostAlloc", body)

    result = machine.test("--timeout", "2")

    assert error in result.error and result.wrong_answers and result.generation == "sm_90"


def test_one_stuck_bit_is_found(node):
    machine = node(Card("h100"))
    stuck = "buffer = self.objects[args[1]]; buffer.written[2**35] = bytes([buffer.read(2**35, 1)[0] | 1])"
    machine.sabotage("check", stuck)

    assert machine.test().wrong_words == 1


def test_a_copy_that_never_arrives_is_found(node):
    machine = node(Card("h100"))
    machine.sabotage("cuMemcpyHtoD_v2", "return self.spend(1, 1000)", when="args[2] > 2**20")

    assert machine.test().wrong_words >= 2**22


def test_a_memory_check_that_cannot_fail_is_no_pass(node):
    machine = node(Card("h100"))
    machine.sabotage("check", "return self.spend(1, 40)")

    assert "did not notice a bit" in machine.test().error


def test_a_product_that_never_ran_is_no_pass(node):
    machine = node(Card("h100"))
    machine.sabotage("multiply", "return self.spend(1, 140)")

    assert machine.test().wrong_answers >= 132 * 4 * 256


def test_a_busy_host_does_not_make_a_card_look_slow(node):
    machine = node(Card("h100"))
    steady = machine.test()
    # Two launches in three are delayed by up to 20 ms, which is three times a product's length.
    machine.sabotage("cuInit", "self.random = __import__('random').Random(1).random")
    machine.sabotage("cuLaunchKernel", "self.seconds += self.random() / 50", when="self.random() < 2 / 3")

    noisy = machine.test()

    assert noisy != steady and judge(measured(noisy, H100), steady, []).outcome == verdict.PASSED


def test_a_missing_library_is_an_error_and_no_stand_in_serves_a_root_that_is_not_simulated(node, tmp_path):
    machine = node(Card("h100"))
    (machine.root / "SIMULATED").unlink()
    (tmp_path / "libcuda.so.1").write_text("not a library")

    result = machine.test(env={"LD_LIBRARY_PATH": str(tmp_path)})

    assert "the driver's library does not load" in result.error and not result.simulated


def test_burn_reports_each_interval_and_lasts_its_time(node):
    results = list(map(from_json, node(Card("h100")).run(*SHORT_BURN)))

    assert 1 <= len(results) <= 3 and results[-1].seconds >= 0.3
    assert {judge(measured(result, H100), None, []) for result in results} == {verdict.Judgement(verdict.PASSED)}


def test_burn_ends_with_a_last_report_on_term(node):
    with node(Card("t4")).start("burn", "--seconds", "600", "--interval", "0.1") as process:
        first = process.stdout.readline()
        process.terminate()
        results = list(map(from_json, reports(first + process.stdout.read())))

    assert process.returncode == 0 and len(results) >= 2
    assert results[-1].memory_gbps and not (results[-1].not_run or results[-1].error)


def test_burn_counts_the_wrong_answers_of_each_interval_apart(node):
    machine = node(Card("h100"))
    machine.sabotage("cuMemHostAlloc", "self.gpu().card['state'] = 'ok'")
    machine.sabotage("cuModuleLoadData", "self.gpu().card['state'] = 'miscomputing'")

    with machine.start("burn", "--seconds", "600", "--interval", "0.1") as process:
        first, second = reports(process.stdout.readline() + process.stdout.readline())
        process.terminate()
        process.stdout.read()

    assert first["wrong_answers"] > first["wrong_repeats"] > 0 and second["wrong_answers"] == 0


@pytest.mark.parametrize("body", ["raise Refusal('UNKNOWN')", "os.abort()", "return"])
def test_a_heat_kernel_that_fails_from_the_start_fails_no_card(node, body):
    machine = node(Card("h100"))
    machine.sabotage("heat", body)

    judged = judge(measured(from_json(machine.run(*SHORT_BURN)[-1]), H100), None, [])

    assert (judged.outcome, judged.finding.severity) == (verdict.PASSED, WARNING)
    assert "without random data" in judged.finding.cause


def test_a_card_without_tensor_cores_is_tested_and_burnt_in(node):
    machine = node(Card("t4"))
    machine.sabotage("cuDeviceGet", "self.devices[0].speeds = self.devices[0].speeds._replace(generation='61')")

    tested, burnt = machine.test(), from_json(machine.run(*SHORT_BURN)[-1])

    assert {judge(measured(result, "GTX 1080"), None, []).outcome for result in (tested, burnt)} == {verdict.PASSED}
    assert tested.generation == "sm_61" and "no tensor cores" in burnt.note


def test_burn_on_a_lost_card_gives_one_error(node):
    (report,) = node(Card("h100", state="fallen")).run(*SHORT_BURN)

    assert "cuDevicePrimaryCtxRetain" in report["error"] and not report["not_run"]


def test_copies_cover_every_ordered_pair_and_go_on_past_a_lost_card(node):
    machine = node(Card("h100"), Card("h100", state="fallen"), Card("h100"), Card("rtx4090"))

    found = {(pair["from"], pair["to"]): pair for pair in machine.run("copies", visible="0,1,2,3")}

    assert len(found) == 12
    assert all(bool(pair["error"]) == (1 in key) and not pair["wrong_words"] for key, pair in found.items())
    assert found[2, 0]["peer"] and not found[0, 3]["peer"] and found[2, 0]["gbps"] > 10 * found[0, 3]["gbps"]


def test_a_copy_between_gpus_that_is_lost_is_found(node):
    machine = node(Card("h100"), Card("h100"))
    machine.sabotage("cuMemcpyPeer", "return self.spend(1, 300)", when="self.current is self.devices[1]")

    assert [bool(pair["wrong_words"]) for pair in machine.run("copies", visible="0,1")] == [False, True]


def test_one_gpu_has_no_pair(node):
    assert node(Card("h100")).run("copies") == []


@pytest.mark.parametrize("seconds", ["0", "-1", "nan", "inf", "soon"])
def test_a_duration_that_is_none_is_wrong_usage(program, seconds):
    done = subprocess.run([*program, "burn", "--vendor=nvidia", f"--seconds={seconds}"], capture_output=True, text=True)

    assert done.returncode == 2 and "not a number of seconds" in done.stderr


def runtime(folder, name, script):
    (folder / name).write_text(f"#!/bin/sh\n{script}\n")
    (folder / name).chmod(0o755)


@pytest.mark.parametrize(
    ("image", "installed", "cause"),
    [
        ("", "apptainer", "gpuyard_load_test_image names no image"),
        ("/absent.sqsh", "apptainer", "cannot be read"),
        (os.devnull, "docker", "neither Apptainer nor enroot"),
        ("rocm/pytorch", "enroot", "enroot starts only .sqsh files"),
        ("rocm/pytorch", "apptainer", "the test did not start: FATAL: docker://rocm/pytorch"),
    ],
)
def test_an_amd_test_that_cannot_start_says_why(node, tmp_path, image, installed, cause):
    complain = r'printf "\033[31mFATAL:  %s\n\033[0m" "$word" >&2'
    runtime(tmp_path, installed, f"for word; do case $word in docker:*) {complain}; esac; done; exit 255")

    result = node(Card("mi300x")).test("--image", image, vendor="amd", env={"PATH": str(tmp_path)})

    assert cause in result.not_run and (result.engine, result.error) == ("torch", "")
