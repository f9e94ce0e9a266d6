import itertools
import json

import pytest
from ansible_collections.gpuyard.cluster.plugins.module_utils.common.errors import GpuyardError
from hypothesis import given
from hypothesis import strategies as st

from gpuyard.formats.nccl.log.reader import parse_baseline, parse_log
from gpuyard.formats.nccl.rank_count import inferred_ranks
from gpuyard.formats.nccl.report import as_json
from gpuyard.formats.nccl.verdict import Expectation, judge
from tests.unit.nccl.logs import (
    A3_TABLE,
    FOOTER,
    GIB,
    HEADER,
    OWN_TEST,
    log,
    notes,
    parse,
    problems,
    row,
    tagged,
    verdict,
)


def test_a_good_run_passes_with_nothing_to_say():
    expected = {"min_busbw": 100, "ranks": 4, "hosts": 2}

    assert verdict(log(), **expected).passed
    assert notes(log(), **expected) == ""
    assert "Bandwidth was not judged" in notes(log())


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (log(rows=[row(wrong="2")]), "Wrong values: 2, first at 1 GiB"),
        (log(rows=[row(in_place_wrong="1e+06")]), "Wrong values: 1,000,000"),
        (log(rows=[row(wrong="nan")]).replace("#wrong", "error"), "Wrong values"),
        (log().replace("0 OK", "50 FAILED"), "50 out of bounds"),
        (log().replace("80.0772", "80.0772 FAILED"), "NCCL_TESTS_MIN_BW"),
        (log().removesuffix(FOOTER), "cut short after 1 GiB"),
        (log().removesuffix(FOOTER) + log(), "cut short"),
        (log(rows=[]), "No result rows"),
        ("", "no output of a collective test"),
        ("USAGE: all_reduce_perf \n\t[-t,--nthreads <num threads>]\n", "usage text"),
        (log() + "USAGE: all_gather_perf \n", "usage text"),
        (log() + "a2: Test CUDA failure common.cu:9 'out of memory'\n", "a2: Test CUDA failure"),
        (tagged(log(), "0: ") + "3: a2: Test NCCL failure common.cu:9 'internal error'\n", "Test NCCL failure"),
        (log() + "srun: error: a2: task 3: Killed\n", "task 3: Killed"),
        (log() + "slurmstepd: error: *** STEP 7.0 ON a1 CANCELLED AT 2026 DUE TO TIME LIMIT ***\n", "TIME LIMIT"),
        (log().replace("Rank  2", "Rank  3").replace("Rank  3 Group  0 Pid    103", "Rank 4"), "Missing ranks"),
        (log(rows=[row(ranks=2)]), "4 are listed, but busbw / algbw shows 2"),
        (log(hosts=["a1"], each=1), "Only one rank"),
    ],
)
def test_faults_fail_without_any_expectation(text, words):
    assert not verdict(text).passed
    assert words in problems(text)


def test_nothing_to_judge_and_the_callers_own_problem_both_fail():
    result = judge(parse(log()), problems=["The job timed out."], label="run 7")

    assert not judge([]).passed
    assert (result.passed, result.runs[0].passed, result.all_problems) == (False, True, ["The job timed out."])


def test_ranks_and_nodes_must_be_as_expected():
    assert "Missing ranks: 4 took part, and 16 should have" in problems(log(), ranks=16)
    assert "Too many ranks" in problems(log(), ranks=2)
    assert "Missing nodes: 2 (a[1-2]) took part" in problems(log(), hosts=3)
    assert verdict(log(hosts=["a1"], each=1), ranks=1).passed


def test_without_rank_lines_the_figures_show_the_ranks():
    assert verdict(A3_TABLE, ranks=16).passed
    assert "Missing ranks: 16 (by busbw / algbw)" in problems(A3_TABLE, ranks=17)
    assert "nothing here confirms" in problems(HEADER + row(ranks=2) + FOOTER, ranks=2)
    assert "nothing here confirms" in problems(HEADER + row(busbw=0.5, ranks=64) + FOOTER, ranks=64)
    assert "no Rank lines to confirm" in problems(A3_TABLE, hosts=2)


@given(st.integers(1, 100_000), st.floats(0.1, 900))
def test_inference_never_rules_out_the_true_number(ranks, busbw):
    [run] = parse("# Collective test starting: all_reduce_perf\n" + HEADER + row(busbw=busbw, ranks=ranks))
    bounds = inferred_ranks(run)

    assert bounds.fewest <= ranks <= bounds.most


def test_split_communicators_are_not_missing_ranks():
    text = log(rows=[row(ranks=2)]).replace("Rank  3 Group  0", "Rank  3 Group  1")

    assert verdict(text, ranks=4).passed
    assert "split into groups" in notes(text)


ALONE = [log(hosts=[host], each=8) for host in ("a1", "a2")]


@pytest.mark.parametrize(
    "text",
    [
        "".join(ALONE),
        tagged(ALONE[0], "0: ") + tagged(ALONE[0], "1: "),
        "".join(itertools.chain(*zip(*(text.splitlines(True) for text in ALONE), strict=True))),
    ],
)
@pytest.mark.parametrize("ranks", [None, 16])
def test_one_table_per_node_or_task_fails(text, ranks):
    assert "One table per node or task" in problems(text, ranks=ranks)


def test_tests_of_single_nodes_pass_when_they_are_meant():
    apart = [run for index, text in enumerate(ALONE) for run in parse_log([text.encode()], f"{index}.log")]

    assert verdict("".join(ALONE), ranks=8).passed
    assert verdict(ALONE[0] * 2).passed
    assert judge(apart).passed


def test_the_floor_is_held_against_the_largest_size_and_not_the_peak_or_the_average():
    rising = log(rows=[row(1024, 0.1), row(GIB, 100)])
    falling = log(rows=[row(GIB // 2, 100), row(GIB, 9)])
    one_slow_type = log(rows=[row(GIB, 100), row(GIB - 16, 9, datatype="half"), row(GIB, 100, datatype="double")])

    assert verdict(rising, min_busbw=100).passed
    assert "9 GB/s at 1 GiB is below the floor of 50" in problems(falling, min_busbw=50)
    assert "under half of its peak" in notes(falling)
    assert not verdict(one_slow_type, min_busbw=50).passed


def test_a_floor_without_a_large_size_is_never_silent():
    assert "No large size was measured" in notes(log(sizes=[1024]), min_busbw=50)
    assert "No large size was measured" in problems(log(1, sizes=[1024]), min_busbw=50)
    assert "set to reach 1 GiB" in notes(log(rows=[row(GIB // 2)]))


def test_a_platforms_floor_holds_only_for_its_own_kind_of_run():
    node = {"hosts": ["a1"], "each": 8, "sizes": [16 * GIB]}
    other = log(hosts=["a1"], each=8, name="sendrecv")

    assert verdict(log(470, **node) + other, platform="h100").passed
    assert "below the floor of 460 GB/s for h100 (Azure" in problems(log(370, **node), platform="h100")
    assert verdict(log(370, **node), platform="h100", min_busbw=360).passed
    assert "fits no run here" in problems(other, platform="h100")
    assert "fits no run here" in problems(log(500, each=4), platform="h100")


def test_gpu_floors_are_never_held_against_cpus():
    result = verdict(OWN_TEST + log(1, ["a1"], 8, model="CPU"), platform="h100")

    assert (result.runs[0].floor, result.runs[0].passed, result.passed) == (None, True, False)
    assert "Too slow" in problems(OWN_TEST + log(1, model="CPU"), min_busbw=2)


def test_a_measured_figure_is_shown_but_is_no_floor():
    with pytest.raises(GpuyardError, match=r"No floor is published for a3-high.*85 GB/s"):
        Expectation(platform="a3-high")

    assert "(not a floor): 85 GB/s" in notes(A3_TABLE, platform="a3-high", min_busbw=80)


@pytest.mark.parametrize(
    ("line", "sockets"),
    [
        ("Using network Socket", True),
        ("Channel 00/0 : 1[0] -> 2[0] [send] via NET/Socket/0", True),
        ("NET/OFI Selected provider is tcp, fabric is 192.0.2.0/24", True),
        ("Bootstrap : Using eth0:192.0.2.1<0>", False),
        ("NET/Socket : Using [0]eth0:192.0.2.1<0>", False),
        ("NCCL_SOCKET_IFNAME set by environment to eth0", False),
        ("Using network GPUDirectTCPX_v7", False),
        ("Using network FastSocket", False),
        ("Using network AWS Libfabric", False),
    ],
)
def test_a_fall_back_to_sockets_is_said_of_the_run_that_fell_back(line, sockets):
    result = verdict(log() + log().replace(HEADER, f"a1:7:7 [0] NCCL INFO {line}\n{HEADER}"))

    assert result.passed
    assert [any("fell back to TCP sockets" in note for note in run.notes) for run in result.runs] == [False, sockets]


def baseline(text):
    return parse_baseline([text.encode()], "before.log")


@pytest.mark.parametrize("stored", [lambda text: text, lambda text: json.dumps(as_json(verdict(text)))])
def test_a_regression_beyond_the_tolerance_fails(stored):
    before = baseline(stored(log(10, name="sendrecv") + log(100)))

    assert verdict(log(90, hosts=["b1", "b2"]), baseline=before).passed
    assert verdict(log(200), baseline=before).passed
    assert "down 11.0% from 100 GB/s" in problems(log(89), baseline=before)
    assert not verdict(log(97), baseline=before, tolerance=2).passed
    assert "Compared only at 1 GiB" in notes(log(sizes=[GIB, 2 * GIB]), baseline=before)


@pytest.mark.parametrize(
    "other",
    [
        log(name="reduce"),
        log(each=4),
        log(hosts=["a1"], each=4),
        log(model="A100"),
        log(sizes=[1024]),
        log().replace("float", "half"),
        OWN_TEST + log(),
        A3_TABLE,
    ],
)
def test_unlike_runs_are_not_compared_and_do_not_pass(other):
    assert "Nothing could be compared" in problems(log(), baseline=baseline(other))


def test_a_bare_table_serves_as_a_baseline():
    assert "Slower than before" in problems(log(40, each=8), baseline=baseline(A3_TABLE))


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (log().removesuffix(FOOTER), "no complete run"),
        (json.dumps(as_json(verdict(log(rows=[row(wrong="1")])))), "no complete run"),
        ('{"format": 2, "runs": []}', "has format 2"),
        ('{"format": 1, "runs": [7]}', "is not as"),
    ],
)
def test_an_unusable_baseline_is_refused(text, words):
    with pytest.raises(GpuyardError, match=words):
        baseline(text)
