"""From the exporters' answers to the jobs that hold GPUs idle."""

import json
import re

import pytest

from gpuyard.backends.slurm import survey
from gpuyard.cli.monitor import view
from gpuyard.monitor import totals
from tests.support.monitored import MARK, job, node


def gpu(percent, idle_s=0):
    return {"percent": percent, "used_mib": 1, "total_mib": 2, "watts": None, "idle_s": idle_s}


def answer(gpus):
    return json.dumps({"format": 1, "idle_after_s": 900, "nodes": {"a1": {"gpus": gpus}}})


def seen(use, state="RUNNING", time="2:00:00"):
    """Job 1 has GPU 0, and job 2 has GPUs 1 and 2."""
    details = "".join(
        f"JobId={number} x JOB_GRES=gpu Nodes=a1 CPU_IDs=0 Mem=1 GRES=gpu:h100:{held} MinCPUsNode=1\n"
        for number, held in ((1, "1(IDX:0)"), (2, "2(IDX:1-2)"))
    )
    jobs = job(1, NodeList="a1", TimeUsed="2:00:00") + job(2, state, NodeList="a1", TimeUsed=time)
    parts = [node("a1", 3, Gres="gpu:h100:4"), jobs, details, use]
    return totals.describe(survey.parse(f"@{MARK}@\n".join(parts), MARK))


def shown(data, capsys):
    feed = {"stale": False, "age_s": 0, "error": None}
    view.echo({"backend": "slurm", "host": "", "cluster": {**feed, "data": data}, "runs": {**feed, "data": {}}})
    return capsys.readouterr().out


ONE_IDLE = answer([gpu(90), gpu(80), gpu(0, 1000), gpu(0, 9000)])


def test_the_job_with_the_idle_gpu_is_named(capsys):
    data = seen(ONE_IDLE)

    assert [(each["id"], each["idle"]) for each in data["use"]["idle_jobs"]] == [
        ("2", [{"node": "a1", "index": 2, "seconds": 1000}])
    ]
    assert [each["use_percent"] for each in data["queue"]] == [90, 40]
    text = shown(data, capsys)
    assert "Real use 42%   1 held idle" in text
    assert re.search(r"^2 +train +alice +1 of 2 +16 min +a1:2", text, re.MULTILINE)


@pytest.mark.parametrize(
    "data",
    [
        seen(ONE_IDLE, time="14:59"),
        seen(ONE_IDLE, time="INVALID"),
        seen(ONE_IDLE, state="SUSPENDED"),
        seen(answer([gpu(0, 899)] * 4)),
    ],
)
def test_a_short_pause_or_an_earlier_jobs_idleness_names_nobody(data):
    assert data["use"]["idle_jobs"] == []


@pytest.mark.parametrize("gpus", [[None] * 4, [gpu(None, 9000)] * 4, [gpu(0, 9000)] * 3, [gpu("x")] * 4, None])
def test_unknown_is_never_idle(gpus, capsys):
    data = seen(answer(gpus))

    assert (data["use"]["idle_jobs"], data["use"]["percent"], data["use"]["not_measured"]) == ([], None, 4)
    assert "Real use ?   4 not measured" in shown(data, capsys)


@pytest.mark.parametrize(
    ("use", "problem"), [("", None), ("Cannot read it", "Cannot read"), ('{"format": 2}', "later")]
)
def test_without_an_answer_the_rest_stands(use, problem, capsys):
    data = seen(use)
    text = shown(data, capsys)

    assert (data["use"], data["gpus"]["used"]) == (None, 3)
    assert "LOAD" not in text
    assert problem in text if problem else "Real use" not in text
