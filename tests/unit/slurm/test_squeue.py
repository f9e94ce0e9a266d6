import pytest
from ansible_collections.gpuyard.cluster.plugins.module_utils.common.errors import GpuyardError
from ansible_collections.gpuyard.cluster.plugins.module_utils.slurm import squeue
from hypothesis import given
from hypothesis import strategies as st

WORD = st.from_regex(r"[A-Za-z0-9_,()/-]{0,8}", fullmatch=True)
FREE_TEXT = st.text(st.characters(exclude_characters="\n"), max_size=12).map(str.strip)


@given(st.lists(st.tuples(WORD, WORD, FREE_TEXT).map(list), max_size=4))
def test_rows_come_back_as_printed_whatever_the_last_field_holds(rows):
    text = "".join("|".join(row) + "|\n" for row in rows)

    assert squeue.parse(text, ["JobID", "State", "Name"]) == rows


def test_a_line_break_in_a_jobs_name_hides_no_other_job():
    rows = squeue.parse("1|RUNNING|two\nlines|\n2|PENDING|b|\n", ["JobID", "State", "Name"])

    assert rows == [["1", "RUNNING", "two"], ["2", "PENDING", "b"]]


@pytest.mark.parametrize(("text", "last"), [("an error\n", "Name"), ("1|RUNNING|a|\nan error\n", "UserName")])
def test_a_line_that_is_no_job_leaves_the_queue_unknown(text, last):
    with pytest.raises(GpuyardError, match='squeue printed "an error"'):
        squeue.parse(text, ["JobID", "State", last])
