import functools
import itertools
import json
from dataclasses import asdict, replace

import pytest
from ansible_collections.gpuyard.cluster.plugins.module_utils.cluster.health.finding import FATAL, FAULT, WARNING
from ansible_collections.gpuyard.cluster.plugins.module_utils.cluster.load_test import channel
from ansible_collections.gpuyard.cluster.plugins.module_utils.cluster.load_test.result import Result
from ansible_collections.gpuyard.cluster.plugins.module_utils.cluster.load_test.verdict import (
    FAILED,
    NOT_RUN,
    PASSED,
    SLOW,
    from_json,
    judge,
    like,
    summary,
    updated_record,
)
from hypothesis import given
from hypothesis import strategies as st

from tests.support.load import measured

H100, A100 = "NVIDIA H100 80GB HBM3", "NVIDIA A100-SXM4-80GB"
SOUND = Result(generation="sm_90", memory_gbps=3100, tensor_tflops=640, pcie_gbps=50)
AMPERE = Result(generation="sm_80", memory_gbps=1700, tensor_tflops=290, pcie_gbps=24)
JSON = st.recursive(st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=3), st.lists)


def paced(pace, result=SOUND):
    return replace(result, memory_gbps=result.memory_gbps * pace, tensor_tflops=result.tensor_tflops * pace)


def judged(result, record=None, peers=(), model=H100, **card):
    others = [measured(peer, model, node=f"peer{at}", **card) for at, peer in enumerate(peers)]
    return judge(measured(result, model, **card), record, others)


def grade(*arguments, **options):
    judgement = judged(*arguments, **options)
    return judgement.outcome, judgement.finding and judgement.finding.severity


def record_of(*paces):
    return functools.reduce(updated_record, map(paced, paces), None)


def test_the_best_and_worst_figures_of_four_real_h100s_pass_beside_each_other():
    extremes = [
        replace(SOUND, memory_gbps=memory, tensor_tflops=tensor, pcie_gbps=pcie)
        for memory, tensor, pcie in itertools.product((3054, 3197), (626, 657), (39.6, 55.2))
    ]

    assert {grade(one, other, [other]) for one in extremes for other in extremes} == {(PASSED, None)}


@pytest.mark.parametrize("figure", ["memory_gbps", "tensor_tflops"])
@pytest.mark.parametrize("standard", [{"record": SOUND}, {"record": record_of(1)}, {"peers": [SOUND]}])
@pytest.mark.parametrize(("pace", "expected"), [(0.905, (PASSED, None)), (0.895, (SLOW, FAULT))])
def test_ten_percent_behind_the_record_or_a_like_card_is_slow(figure, standard, pace, expected):
    assert grade(replace(SOUND, **{figure: getattr(SOUND, figure) * pace}), **standard) == expected


def test_a_finding_names_the_card_its_figure_and_the_standard():
    slow, sound = (replace(result, simulated=True) for result in (paced(0.75), SOUND))

    finding = judged(slow, peers=[sound]).finding

    assert finding.card == "0000:18:00.0"
    assert finding.cause == (
        "GPU 0000:18:00.0 is slow: its memory speed of 2,325 GB/s is 25% behind like cards (3,100) (simulated)"
    )


@pytest.mark.parametrize(
    "unlike",
    [
        {"model": "NVIDIA H200"},
        {"power_limit": 500},
        {"profile": "7g.80gb"},
        {"node": "n1"},
        *({"result": replace(SOUND, **change)} for change in ({"engine": "torch"}, {"simulated": True})),
        *({"result": replace(SOUND, **failure)} for failure in ({"wrong_words": 1}, {"error": "x"}, {"not_run": "x"})),
    ],
)
def test_an_unlike_or_failed_card_or_the_card_itself_is_no_standard(unlike):
    peer = replace(measured(SOUND, H100, node="n2"), **unlike)

    assert judge(measured(paced(0.8), H100), None, [peer]).outcome == PASSED
    assert judge(measured(replace(SOUND, wrong_words=1), H100), None, [peer]).finding.severity == FAULT


def test_cards_of_unknown_models_are_not_compared():
    assert grade(paced(0.3), peers=[SOUND], model=None) == (PASSED, None)


def test_one_fast_card_among_several_fails_no_other():
    assert grade(SOUND, peers=[SOUND, SOUND, paced(1.2)]) == (PASSED, None)


def test_a_slow_majority_does_not_set_the_standard():
    assert grade(paced(0.75), peers=[paced(0.75)] * 5 + [SOUND] * 2) == (SLOW, FAULT)


@pytest.mark.parametrize(
    ("result", "card", "outcome"),
    [
        (paced(0.51), {}, PASSED),
        (paced(0.49), {}, SLOW),
        (paced(0.1), {"model": "NVIDIA H100 PCIe"}, PASSED),
        (paced(0.1), {"model": "NVIDIA GH200"}, PASSED),
        (paced(0.3), {"power_limit": 200}, PASSED),
        (paced(0.12), {"profile": "1g.10gb"}, PASSED),
        (paced(0.12), {"profile": "1c.3g.40gb"}, PASSED),
        (paced(0.12), {"profile": "3g.40gb"}, SLOW),
        (paced(0.3, AMPERE), {"model": A100}, NOT_RUN),
    ],
)
def test_a_lone_new_card_fails_only_below_half_of_the_expected_figure(result, card, outcome):
    assert judged(result, **card).outcome == outcome


@pytest.mark.parametrize(
    ("pcie", "link", "card", "outcome"),
    [
        (25, None, {}, PASSED),
        (23, None, {}, SLOW),
        (22, 46, {}, SLOW),
        (6, 5.8, {}, PASSED),
        (2, 5.8, {}, SLOW),
        (7, 46, {"profile": "7g.80gb"}, PASSED),
        (26, None, {"model": "NVIDIA Z1"}, PASSED),
        (24, None, {"model": "NVIDIA Z1"}, SLOW),
    ],
)
def test_pcie_fails_only_below_half_of_what_the_card_and_its_slot_should_carry(pcie, link, card, outcome):
    assert judged(replace(SOUND, pcie_gbps=pcie, link_gbps=link), SOUND, [SOUND], **card).outcome == outcome


def test_a_card_that_its_slot_holds_back_passes_with_a_warning():
    assert grade(replace(SOUND, pcie_gbps=3, link_gbps=2.9)) == (PASSED, WARNING)


def test_a_partition_of_an_amd_card_is_not_failed_for_the_bandwidth_that_its_neighbours_take():
    part = Result("torch", generation="gfx942", memory_gbps=2000, tensor_tflops=80, pcie_gbps=50)
    card = {"model": "AMD Instinct MI300X", "profile": "cpx"}

    assert judged(replace(part, memory_gbps=500), part, [part], **card).outcome == PASSED
    assert judged(replace(part, tensor_tflops=60), part, [part], **card).outcome == SLOW


@pytest.mark.parametrize(
    ("sound", "failure", "alone", "beside_a_sound_card"),
    [
        (SOUND, {"wrong_words": 1}, (FAILED, FAULT), (FAILED, FATAL)),
        (SOUND, {"wrong_answers": 1, "not_run": "x", "error": "x"}, (FAILED, FAULT), (FAILED, FATAL)),
        (SOUND, {"wrong_answers": 2, "wrong_repeats": 2}, (NOT_RUN, WARNING), (FAILED, FATAL)),
        (SOUND, {"wrong_answers": 3, "wrong_repeats": 2}, (FAILED, FAULT), (FAILED, FATAL)),
        (SOUND, {"error": "x"}, (FAILED, FAULT), (FAILED, FAULT)),
        (SOUND, {"not_run": "x"}, (NOT_RUN, WARNING), (NOT_RUN, WARNING)),
        (SOUND, {"tensor_tflops": None}, (NOT_RUN, WARNING), (NOT_RUN, WARNING)),
        (SOUND, {"note": "x"}, (PASSED, WARNING), (NOT_RUN, WARNING)),
        (AMPERE, {"wrong_answers": 1}, (NOT_RUN, WARNING), (FAILED, FATAL)),
        (AMPERE, {"error": "x"}, (NOT_RUN, WARNING), (FAILED, FAULT)),
        (AMPERE, {"error": "x", "generation": ""}, (FAILED, FAULT), (FAILED, FAULT)),
        (replace(SOUND, engine="torch", generation="gfx942"), {"wrong_words": 1}, (FAILED, FAULT), (FAILED, FATAL)),
    ],
)
def test_what_a_failure_means_depends_on_whether_a_like_card_passes(sound, failure, alone, beside_a_sound_card):
    failed = replace(sound, **failure)

    assert grade(failed) == grade(failed, peers=[failed]) == alone
    assert grade(failed, peers=[failed, sound]) == beside_a_sound_card


def test_a_card_that_fades_slowly_is_caught():
    record, pace = None, 1
    while pace > 0.5 and judged(paced(pace), record).outcome == PASSED:
        record, pace = updated_record(record, paced(pace)), pace - 0.005

    assert 0.885 < pace < 0.9


@pytest.mark.parametrize("before", range(7))
def test_one_lucky_pass_does_not_stay_in_the_record(before):
    assert record_of(*[1] * before, 1.1, 1, 1).tensor_tflops == SOUND.tensor_tflops


def test_a_lucky_first_pass_is_forgiven_beside_peers_but_not_a_fall_of_them_all():
    assert judged(SOUND, record_of(1.15), [SOUND]).outcome == PASSED
    assert judged(paced(0.8), record_of(1), [paced(0.8)]).outcome == SLOW


def test_a_record_rises_once_a_card_stays_faster():
    assert record_of(1, 1, 1, *[1.25] * 4).tensor_tflops == 640
    assert record_of(1, 1, 1, *[1.25] * 5).tensor_tflops == 800


def test_a_failed_test_changes_neither_the_record_nor_what_a_card_is_like():
    assert updated_record(SOUND, Result(error="x")) == SOUND
    assert like(measured(Result(error="x"), H100)) == like(measured(SOUND, H100))


def test_a_record_survives_json_and_fields_of_a_later_release():
    record = record_of(1, 0.98, 1.01)

    assert from_json(json.loads(json.dumps({**asdict(record), "new": 1}))) == record


@given(st.sampled_from(list(asdict(SOUND))), JSON)
def test_any_value_in_a_report_gives_a_verdict(name, value):
    result = from_json({**asdict(SOUND), name: value})

    assert judged(result, result, [result]).outcome in (PASSED, SLOW, FAILED, NOT_RUN)
    assert summary([result, updated_record(result, SOUND)])


@pytest.mark.parametrize("data", [{}, [], None, {**asdict(SOUND), "memory_gbps": float("nan")}, {"wrong_words": "0"}])
def test_a_report_that_makes_no_sense_is_no_pass(data):
    assert judged(from_json(data)).outcome == NOT_RUN


@given(st.text() | JSON.map(json.dumps))
def test_stray_output_is_never_taken_for_the_workers_message(text):
    assert channel.parse(text) is None and channel.parse(channel.PREFIX + text) is None


def test_the_summary_has_the_lowest_figures_and_says_what_is_simulated_or_missing():
    simulated = [replace(SOUND, simulated=True, pcie_gbps=11.5), Result(not_run="x"), replace(SOUND, wrong_words=1)]

    assert summary([SOUND, paced(0.95)]) == "load test: memory 2,945 GB/s, tensor 608 TFLOPS, PCIe 50 GB/s"
    assert summary(simulated) == (
        "simulated load test: memory 3,100 GB/s, tensor 640 TFLOPS, PCIe 11.5 GB/s, went wrong on 1 of 3, "
        "not run on 1 of 3"
    )
    assert summary([]) == "load test: not run"
