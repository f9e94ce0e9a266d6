"""Success is reported only on evidence of it. The lines here are in the shapes that 22.05 and 24.11 print."""

import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpuyard.backends.slurm.evidence import LOG_PATTERN, Entry, StateFile, judge
from gpuyard.backends.slurm.listing import Listing, parse_accounting, parse_queue
from tests.support.stand_in_slurm import queue_row

TASK = ("train", None)
STOP = "slurmstepd: error: *** JOB 7 ON a CANCELLED AT 2026-01-01T10:00:00{} ***"
STEP = "slurmstepd: error: *** STEP 7.0 ON a CANCELLED AT 2026-01-01T10:00:00{} ***"
FIRST_THEN_KILLED = ["Exited with exit code 3", "Terminated"]
OOM = "slurmstepd: error: Detected 1 oom_kill event in StepId=7.0. Some of the step tasks have been OOM Killed."


def written(*ending):
    return StateFile.parse(["started 7 a", *ending])


@pytest.mark.parametrize(
    ("file", "log", "state", "code"),
    [
        (None, [], "unknown", None),
        (written(), [], "unknown", None),
        (written("exited 0"), [], "succeeded", 0),
        (written("exited"), [], "unknown", None),
        (written("stopped 0"), [], "unknown", None),
        (written("exited 3"), [STEP.format("")], "failed", 3),
        (written("exited 3"), [STEP.format(" DUE TO TASK FAILURE")], "failed", 3),
        (written("exited 143"), [f"srun: error: a: task 1: {how}" for how in FIRST_THEN_KILLED], "failed", 3),
        (written("exited 1"), [OOM], "out_of_memory", 1),
        (written("exited 1"), [OOM.replace("7.0", "70.0")], "failed", 1),
        (written("stopped 0"), [STEP.format(" DUE TO TIME LIMIT")], "timed_out", None),
        (written("stopped 143"), [STOP.format("")], "cancelled", 143),
        (written("stopped 143"), [STOP.format(" DUE to SIGNAL Terminated")], "cancelled", 143),
        (written(), [STOP.format(" DUE TO NODE FAILURE, SEE SLURMCTLD LOG FOR DETAILS")], "failed", None),
        (written("stopped 0"), [STOP.format(" DUE TO JOB REQUEUE")], "unknown", None),
        (written("exited 2"), [STOP.format(" DUE TO PREEMPTION"), "gpuyard: attempt 2 of job 7"], "failed", 2),
    ],
)
def test_a_job_that_slurm_has_forgotten(file, log, state, code):
    found = judge(TASK, None, file, log)

    assert (found.state, found.exit_code) == (state, code)


@given(
    st.none() | st.builds(Entry, st.just("7"), st.sampled_from(["COMPLETED", "FAILED", "RUNNING", "TIMEOUT", "NEW"])),
    st.none() | st.builds(StateFile, st.just("7"), st.just("a"), st.none() | st.integers(0, 2), st.booleans()),
    st.lists(st.text() | st.sampled_from([OOM, STOP.format("")])),
)
def test_success_needs_a_witness_and_no_dissent(entry, file, log):
    if judge(TASK, entry, file, log).state == "succeeded":
        assert entry.state == "COMPLETED" if entry else file.exit_code == 0
        assert not file or not (file.stopped or file.exit_code)


@pytest.mark.parametrize(
    ("printed", "code"), [("768", 3), ("3:0", 3), ("9", 137), ("0:9", 137), ("0:53", None), ("", None)]
)
def test_exit_codes_of_old_and_new_releases(printed, code):
    ((_, entry),) = parse_queue(
        queue_row(
            "train.x", 7, "FAILED", code=printed, nodes="a", start="2026-01-01T10:00:00", reason="NonZeroExitCode"
        )
    )

    assert judge(TASK, entry, None).exit_code == code


@pytest.mark.parametrize(
    ("reason", "words"),
    [
        ("PartitionTimeLimit", "will not start unless"),
        ("QOSMaxJobsPerUserLimit", "reached a limit (QOSMaxJobsPerUserLimit)"),
        ("QOSMaxGRESPerUser", "over your cap on GPUs, so it waits for your other jobs to end"),
        ("ReqNodeNotAvail, UnavailableNodes:a|b", "drained or reserved (ReqNodeNotAvail, UnavailableNodes:a|b)"),
        ("SomethingNew", "(SomethingNew)"),
    ],
)
def test_a_pending_job_says_why(reason, words):
    ((_, entry),) = parse_queue(queue_row("train.x", 7, "PENDING", reason=reason))

    assert words in judge(TASK, entry, None).reason


def test_the_accounts_list_tasks_that_never_started_as_a_range():
    found = dict(parse_accounting("s.x|7_0|COMPLETED|0:0|a\ns.x|7_[1-2,4%2]|CANCELLED by 1000|0:0|None assigned\n"))

    assert {index: (entry.state, entry.nodes) for (_, index), entry in found.items()} == {
        0: ("COMPLETED", "a"),
        **dict.fromkeys([1, 2, 4], ("CANCELLED", "")),
    }


def test_memory_that_ran_out_while_pyxis_unpacked_is_told_apart():
    pyxis = "slurmstepd-a: error: pyxis: failed to create container filesystem for image: /i.sqsh"

    assert re.search(LOG_PATTERN, pyxis)
    assert "while unpacking its image" in judge(TASK, None, written("exited 1"), [pyxis, OOM]).reason
    assert "unpacking" not in judge(TASK, None, written("exited 1"), [OOM]).reason


ONE_LINE = st.text(st.sampled_from("|/ _7aZ:é"), max_size=12)


@given(ONE_LINE, ONE_LINE)
def test_a_renamed_job_is_found_whatever_its_name_and_folder_hold(name, top):
    folder = f"/{top}/work/RUN/jobs/train"
    lines = {
        parse_queue: queue_row(name, 7, "RUNNING", nodes="a", folder=folder),
        parse_accounting: f"{name}|7|CANCELLED by 5|0:0|a|Unknown|{folder}",
    }
    for parse, line in lines.items():
        listed = Listing(parse(line))

        assert listed.tasks("RUN", "train", "7")[None].nodes == "a"
        assert listed.tasks("RUN", "train", "8") == listed.tasks("OTHER", "train", "7") == {}


@pytest.mark.parametrize(
    ("log", "words"),
    [
        ([], "on a (limit 2,048 MiB)"),
        (
            [
                "srun: error: b: task 1: Out Of Memory",
                "gpuyard: memory on a: limit 100 MiB, peak 100 MiB",
                "gpuyard: memory on b: limit 100 MiB, peak 99 MiB",
            ],
            "on b (limit 100 MiB, peak 99 MiB)",
        ),
    ],
)
def test_out_of_memory_names_the_node_the_figures_and_the_flag(log, words):
    reason = judge(TASK, None, written("exited 1"), [OOM, *log], memory_mib=2048).reason

    assert reason == f"it used more memory than it was given {words}. Ask for more with --memory"
