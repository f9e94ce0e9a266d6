"""The order of the causes for which a task ends, and the one reader of squeue."""

from hypothesis import given
from hypothesis import strategies as st

from gpuyard.backends import outcome
from gpuyard.backends.slurm import squeue
from gpuyard.core.status import State
from gpuyard.core.task_script import TIMED_OUT_LINE


def test_a_cause_comes_before_those_that_it_may_bring_about():
    causes = {"cancelled": True, "skipped_for": "a", "timed_out": True, "out_of_memory": True}
    states = []
    while ending := outcome.interruption(**causes):
        states.append(ending.state)
        del causes[next(iter(causes))]

    assert states == [State.CANCELLED, State.SKIPPED, State.TIMED_OUT, State.OUT_OF_MEMORY]


def test_our_own_lines_explain_a_failure_before_the_programs_do():
    no_gpu, timed_out = "gpuyard: n1 has no GPU.", f"[node 1] {TIMED_OUT_LINE}"

    assert outcome.failure(1, ["it says gpuyard: n1 has no GPU"], "Error") == (State.FAILED, 1, "Error")
    assert outcome.failure(1, [no_gpu], "Error") == (State.FAILED, 1, "n1 has no GPU")
    assert outcome.failure(1, [no_gpu, timed_out], "Error").state == State.TIMED_OUT


@given(st.lists(st.text("a| \n/é", max_size=8).map(str.strip), max_size=4))
def test_rows_are_read_whatever_a_name_holds_and_whatever_a_wrapper_prints(names):
    printed = "".join(f"{number}{squeue.MARK}{name}{squeue.MARK}\n" for number, name in enumerate(names))

    rows = squeue.rows(f"CLUSTER: east\n{printed}Goodbye\n", ("JobID", "Name"))

    assert list(rows) == [{"JobID": str(number), "Name": name} for number, name in enumerate(names)]
