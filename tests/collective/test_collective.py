"""The real program, on real torch, with gloo between processes on loopback."""

import pytest

from gpuyard.formats.nccl.report import as_html, as_json, as_table
from gpuyard.formats.nccl.verdict import Expectation, judge

# busbw / algbw on three ranks.
FACTORS = {
    "all_reduce": 4 / 3,
    **dict.fromkeys(["all_gather", "reduce_scatter", "alltoall", "scatter", "gather"], 2 / 3),
    **dict.fromkeys(["broadcast", "reduce", "sendrecv"], 1),
}
QUICK = "-n 1 -w 0"


@pytest.fixture(scope="module")
def every_collective(launch):
    outcome = launch(3, *(f"{name} -b 96 -e 384K -f 64 -d all -o all -r 1 {QUICK}" for name in FACTORS))
    assert outcome.codes == [0, 0, 0], outcome.outputs
    return {run.collective: run for run in outcome.runs}


@pytest.mark.parametrize("name", FACTORS)
def test_each_collective_is_right_for_every_type_and_reduction(every_collective, name):
    run = every_collective[name]

    assert judge([run], Expectation(ranks=3, hosts=1)).all_problems == []
    assert run.row_count == 3 * 8 * (4 if name in ("all_reduce", "reduce") else 1)
    assert {row.judged.wrong for row in run.rows} == {0}
    assert {row.size for row in run.rows} == {96, 6144, 393216}
    for row in run.rows:
        assert row.judged.algbw == pytest.approx(row.size / row.judged.time_us / 1000, rel=0.01, abs=1e-4)
        assert row.judged.busbw == pytest.approx(row.judged.algbw * FACTORS[name], rel=0.02, abs=2e-4)


def test_only_the_placement_that_was_measured_has_figures(every_collective):
    in_place = {name for name, run in every_collective.items() if run.rows[0].in_place}
    out_of_place = {name for name, run in every_collective.items() if run.rows[0].out_of_place}

    assert in_place == {"all_reduce", "broadcast", "reduce"}
    assert out_of_place == set(FACTORS) - in_place


def test_the_program_runs_as_a_file_and_every_report_says_cpu_and_gloo(launch):
    outcome = launch(2, "all_reduce_perf -b 1M -e 64M -f 8 -g 1 -w 1 --iters 2")
    verdict = judge(outcome.runs, Expectation(ranks=2))

    assert outcome.codes == [0, 0]
    assert "size" not in outcome.outputs[1]
    assert verdict.passed
    assert verdict.runs[0].measurement.data_checked
    assert verdict.runs[0].large_busbw > 0
    assert all("CPU, gloo" in text for text in (as_table(verdict), as_html(verdict), as_json(verdict)["label"]))


def test_corrupted_values_are_counted_over_all_ranks(launch):
    commands = [f"all_reduce -b 1K -e 1M -f 1024 {QUICK}", f"alltoall -b 1M -e 1M -c 2 {QUICK}"]
    outcome = launch(3, *commands, f"all_reduce -b 1K -e 1K -c 0 {QUICK}", fault="corrupt")
    reduced, exchanged, unchecked = outcome.runs

    # Rank 0's results are right, rank 1 has one wrong value and rank 2 has two.
    assert [row.judged.wrong for row in reduced.rows] == [3, 3]
    assert (reduced.out_of_bounds, exchanged.out_of_bounds) == (6, 6)
    assert outcome.codes == [1, 1, 1]
    assert not judge([reduced]).passed
    assert not unchecked.data_checked


@pytest.mark.parametrize("fault", ["idle", "misplace"])
def test_a_collective_that_moves_nothing_or_misplaces_blocks_is_caught(launch, fault):
    runs = launch(2, *(f"{name} -b 256K -e 256K -o all {QUICK}" for name in FACTORS), fault=fault).runs

    assert [run.collective for run in runs] == list(FACTORS)
    assert all(row.judged.wrong > row.count / 3 for run in runs for row in run.rows)


@pytest.mark.parametrize(("fault", "words"), [("hang", "timed out after 8 s while running"), ("crash", "Error")])
def test_a_lost_rank_ends_the_run_with_the_rows_so_far(launch, fault, words):
    outcome = launch(2, f"all_reduce -b 1K -e 1M -f 2 -T 8 {QUICK}", fault=fault)
    [run] = outcome.runs

    assert all(outcome.codes)
    assert [row.size for row in run.rows] == [1024]
    assert words in run.failures[0]


def test_a_rank_that_never_starts_is_a_timeout(launch):
    outcome = launch(2, "all_reduce -T 1", started=1)

    assert outcome.codes == [1]
    assert "timed out after 1 s while waiting for all ranks" in judge(outcome.runs).all_problems[0]


@pytest.mark.parametrize(
    ("command", "code", "words"),
    [
        ("all_reduce --backend nccl", 1, "cannot use the GPUs"),
        ("all_reduce --no-such-flag", 2, "unrecognized arguments"),
        ("reduce_scatter -o max", 1, "with -o sum only"),
        ("all_gather -b 1 -e 2", 1, "no size from 1 to 2 bytes"),
    ],
)
def test_what_cannot_run_is_an_error(launch, command, code, words):
    outcome = launch(1, command)

    assert outcome.codes == [code]
    assert words in outcome.outputs[0]


def test_a_job_with_gpus_that_torch_cannot_use_does_not_fall_back(evaluate):
    code = """
os.path.exists = lambda path: path == "/proc/driver/nvidia/gpus"
print(choose_device("gloo"))
del os.environ["CUDA_VISIBLE_DEVICES"]
print(choose_device("auto"))
os.environ["CUDA_VISIBLE_DEVICES"] = "99"
print(choose_device("auto"))
"""
    asked, without_gpus, with_gpus = evaluate(code, CUDA_VISIBLE_DEVICES="99").splitlines()

    assert (asked, without_gpus) == ("cpu", "cpu")
    assert "cannot use the GPUs" in with_gpus


def test_values_stay_exact_in_small_types_on_many_ranks(evaluate):
    code = """
for ranks in 1, 2, 17, 300:
    for bound in set(TYPES.values()):
        for op, combine in ("sum", torch.sum), ("prod", torch.prod):
            result = combine(torch.stack([pattern(rank, ranks, op, bound, 5) for rank in range(ranks)]), 0)
            print(bool(1 <= result.min() < result.max() <= bound))
"""
    assert evaluate(code).split() == ["True"] * 40
