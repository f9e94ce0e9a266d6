import shutil
import subprocess
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpuyard.formats.nccl.report.search import SearchReport
from gpuyard.formats.nccl.run import runs
from gpuyard.formats.nccl.run.search import Result, Search, Trial
from gpuyard.lab.simulation import Machine, files
from tests.unit.nccl.logs import OWN_TEST, log, notes, problems, tagged, verdict

CAUSE = "Likely cause: on a2, port mlx5_1:1 runs at 100 of 400 Gb/s."


@pytest.fixture(scope="module")
def record(tmp_path_factory):
    """What the job's own script prints on a node with these ports. It has no program but sh."""

    def lines(node, *ports, rank=0):
        root = tmp_path_factory.mktemp("node")
        for path, text in files(Machine(cores=1, ports=ports)).items():
            (root / path).parent.mkdir(parents=True, exist_ok=True)
            (root / path).write_text(text)
        env = {
            "GPUYARD_SIMULATED_ROOT": str(root),
            "SLURMD_NODENAME": node,
            "GPUYARD_LOCAL_RANK": str(rank),
            "PATH": "",
        }
        command = [shutil.which("sh"), Path(runs.__file__).with_name("watch.sh"), "few", "true"]
        done = subprocess.run(command, env=env, capture_output=True, text=True, check=True)
        assert not done.stdout
        return done.stderr

    return lines


@pytest.fixture(scope="module")
def good(record):
    return record("a1", "400", "400")


@pytest.fixture(scope="module")
def one_slow(good, record):
    return good + record("a2", "400", "100")


def test_only_a_node_s_first_task_writes_and_only_if_there_are_ports(record):
    assert record("a1") == record("a1", "400", rank=1) == ""


@pytest.mark.parametrize("tag", ["", "3: "])
def test_a_slow_run_names_the_port(one_slow, tag):
    assert verdict(tagged(one_slow, tag) + log(20), min_busbw=80).all_problems[1:] == [CAUSE]


@pytest.mark.parametrize("rest", ["", "srun: error: a2: task 1: Exited with exit code 1\n"])
def test_a_run_that_hung_or_died_names_the_port(one_slow, rest):
    assert CAUSE in problems(one_slow + rest)


@pytest.mark.parametrize(("port", "words"), [("down", "mlx5_1:1 is down"), ("missing", "only 1 of 2 ports are there")])
def test_a_port_that_is_down_or_gone_is_named(good, record, port, words):
    assert words in problems(good + record("a2", "400", port) + log(20), min_busbw=80)


def test_a_healthy_run_s_verdict_does_not_change(one_slow):
    healthy = "a1:1:1 [0] NCCL INFO Using network IB\n" + log()

    assert verdict(one_slow + healthy, min_busbw=80).passed
    assert notes(one_slow + healthy, min_busbw=80) == notes(healthy, min_busbw=80)


def test_no_port_is_blamed_for_what_it_cannot_cause(one_slow, record):
    alike = record("a1", "400", "down") + record("a2", "400", "down")
    alone = record("a1", "400", "400", "down") + log(20, hosts=["a1"])

    for text in (alike + log(20), alone, one_slow + OWN_TEST + log(20)):
        assert "Too slow" in problems(text, min_busbw=80) and "Likely" not in problems(text, min_busbw=80)
    assert "Likely" not in problems(one_slow + log(), ranks=8)


def test_each_job_in_a_log_has_its_own_ports(good, one_slow, record):
    first, second = verdict(one_slow + log(20) + good + record("a2", "400", "400") + log(20), min_busbw=80).runs

    assert (first.problems[1:], second.problems[1:]) == ([CAUSE], [])


def test_a_search_names_the_port_of_a_node_that_is_only_slower_than_the_others(one_slow):
    search, verdicts = Search(["a1", "a2", "a3", "a4"], 0.2), []
    while pairs := search.next_pairs():
        rates = [20 if "a2" in pair else 100 for pair in pairs]
        verdicts += [verdict(one_slow * (rate == 20) + log(rate)) for rate in rates]
        search = search.after(
            [Trial(search.rounds + 1, p, Result.PASSED, r) for p, r in zip(pairs, rates, strict=True)]
        )

    report = SearchReport(search.nodes, search.finding(), verdicts, [])

    assert report.as_json()["problems"][1:] == [CAUSE]
    assert report.drain_reasons["a2"].endswith("port mlx5_1:1 runs at 100 of 400 Gb/s")


@given(st.lists(st.text("a1:. |-", max_size=4), min_size=7, max_size=7))
def test_a_damaged_line_fails_no_run(fields):
    assert verdict(f"# gpuyard port: a1|8|mlx5_0|1|{'|'.join(fields)}|\n" + log()).passed
