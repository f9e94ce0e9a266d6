import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gpuyard.core.status import State, TaskStatus
from gpuyard.formats.models.results import verdict
from gpuyard.formats.models.results.log_scan import Findings

COLUMNS = {"model": "m", "n_gpus": "8"}
DONE = TaskStatus("m", None, State.SUCCEEDED, 0)
GOOD = Findings("12", "it/s")
HEADER = b"model,performance,metric\n"


@pytest.fixture(scope="module")
def judged(tmp_path_factory):
    path = tmp_path_factory.mktemp("results") / "out.csv"

    def judged(data, task=DONE):
        path.write_bytes(data)
        return verdict.judge(COLUMNS, task, GOOD, path)

    return judged


def test_success_needs_a_metric_and_a_clean_log():
    def one(findings, **options):
        return verdict.judge(COLUMNS, DONE, findings, None, **options)[0]

    assert one(GOOD).row == {**COLUMNS, "performance": "12", "metric": "it/s", "status": "SUCCESS"}
    assert "performance: nan" in one(Findings(near_miss="performance: nan x")).reason
    assert one(Findings("12", "it/s", "ValueError: x")).status == "FAILURE"
    assert one(Findings(), needs_metric=False).status == "SUCCESS"


@pytest.mark.parametrize("state", [state for state in State if state != State.SUCCEEDED])
def test_no_other_state_is_a_success_whatever_the_model_wrote(judged, state):
    task = TaskStatus("m", None, state, 0)

    for (result,) in (
        verdict.judge(COLUMNS, task, GOOD, None, False),
        judged(HEADER + b"a,1,x", task),
        judged(b"", task),
    ):
        assert (result.status, result.row["performance"]) == ("FAILURE", "")
        assert str(state) in verdict.table([result]).splitlines()[1]


def test_each_row_of_a_multiple_results_file_is_judged(judged):
    rows = judged(b" model , performance,metric,batch,status\na,1.5,x,32,\nb,,x,,SUCCESS\nc,nan,x\nd,2,x,,FAILURE\n")

    assert rows[0].row == {
        **COLUMNS,
        "model": "m_a",
        "performance": "1.5",
        "metric": "x",
        "batch": "32",
        "status": "SUCCESS",
    }
    assert [(row.status, row.reason[:9]) for row in rows[1:]] == [("FAILURE", f"out.csv:{line}") for line in (3, 4, 5)]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_spreadsheet_s_file_reads_the_same(judged, encoding):
    assert judged("Title\r\nModel;Performance;Metric\r\n;;\r\na;1,5;x\r\n".encode(encoding)) == judged(
        HEADER + b"a,1.5,x"
    )


@pytest.mark.parametrize(
    ("data", "reason"),
    [
        (b"", "it is empty"),
        (HEADER, "no rows"),
        (b"model,speed\na,1", "needs a header"),
        (HEADER + b"a,1,234,x", "out.csv:2: found 4 cells"),
        (HEADER + b'a,"1,234",x', "Write a finite number"),
        (HEADER + b'"a,1,x', "out.csv:2: this row is not valid CSV"),
    ],
)
def test_a_bad_file_is_a_failure_that_says_why(judged, data, reason):
    (result,) = judged(data)

    assert result.status == "FAILURE"
    assert reason in result.reason


def test_a_missing_file_is_a_failure_despite_a_metric_in_the_log(tmp_path):
    assert "did not write" in verdict.judge(COLUMNS, DONE, GOOD, tmp_path / "out.csv")[0].reason


@settings(max_examples=60)
@given(st.sampled_from([b"", HEADER]), st.binary() | st.text('a1,"\n\r\x1b;').map(str.encode))
def test_any_bytes_give_a_verdict_and_a_harmless_table(judged, header, data):
    rows = judged(header + data)

    assert rows
    assert all(row.reason or float(row.row["performance"]) is not None for row in rows)
    assert verdict.table(rows).replace("\n", "").isprintable()
