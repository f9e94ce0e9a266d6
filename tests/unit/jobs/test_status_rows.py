"""`status` of a large sweep fits on a screen."""

from pathlib import Path

from gpuyard.cli.common.output import echo_status
from gpuyard.core.records import Record
from gpuyard.core.run import Run, Target
from gpuyard.core.status import RunStatus, State, TaskStatus


def shown(capsys, tasks):
    echo_status(Record("ID", Run("r", ()), Target(), "/work", Path()), RunStatus(tuple(tasks)))
    return [" ".join(line.split()) for line in capsys.readouterr().out.splitlines()[2:]]


def test_like_tasks_share_a_row(capsys):
    tasks = [TaskStatus("t", n, State.SUCCEEDED, 0, "", f"n{n % 3}", "7") for n in range(10_000)]
    tasks[5] = TaskStatus("t", 5, State.FAILED, 2, "KeyError: lr", "n1", "7")

    assert shown(capsys, [*tasks, TaskStatus("post", None, State.PENDING)]) == [
        "t[0-4,6-9999] (9,999 tasks) 7 succeeded 0 n[0-2]",
        "t[5] 7 failed 2 n1 KeyError: lr",
        "post - pending - -",
    ]


def test_tasks_that_all_differ_are_cut_short_with_the_failed_ones_kept(capsys):
    tasks = [TaskStatus("t", n, State.FAILED if n > 9990 else State.PENDING, None, str(n)) for n in range(10_000)]

    *rows, note = shown(capsys, tasks)

    assert len(rows) == 50 and sum("failed" in row for row in rows) == 9
    assert note == "9,950 more tasks are not shown. For all of them: gpuyard status ID --format json"


def test_a_small_array_has_a_row_for_each_task(capsys):
    assert len(shown(capsys, [TaskStatus("t", n, State.PENDING) for n in range(50)])) == 50
