"""Checkpoints, requeues and interactive jobs. Slurm's shortest limit is a minute, so the signal comes early in it."""

import shlex
from dataclasses import replace

import pytest

from gpuyard.core.run import Array, Checkpoint, Job, Placement
from tests.cluster.long_jobs import EARLY, ENDLESS, MINUTE, SMALL, TRAIN, jobs  # noqa: F401
from tests.cluster.slurm import eventually

# ruff: noqa: F811


@pytest.fixture(scope="module")
def started(jobs):
    """These wait for their signals and second attempts side by side."""
    return {
        "resumes": jobs.start(TRAIN, replace(MINUTE, nodes=2), secrets=("TOKEN",)),
        "endless": jobs.start(ENDLESS, then=[Job("next", ("true",), resources=SMALL, after=("long",))]),
        "array": jobs.start(
            TRAIN, checkpoint=replace(EARLY, signal="INT"), array=Array(2), environment={"SIGNAL": "INT"}
        ),
    }


def test_a_crash_on_one_node_stops_the_rest_and_is_not_requeued(jobs, started):
    script = f"[ $GPUYARD_RANK = 0 ] || {{ sleep 1; exit 3; }}; {ENDLESS}"
    record = jobs.start(script, replace(SMALL, nodes=2), Checkpoint())

    task = jobs.end(record)

    assert (task.state, task.exit_code) == ("failed", 3)
    assert "saved" not in jobs.lines(record)


def test_a_server_shows_its_endpoint_until_it_is_cancelled_which_is_final(jobs):
    record = jobs.start(
        f'echo "http://$GPUYARD_ADDRESS:1" > "$GPUYARD_OUTPUT/.endpoint"; {ENDLESS}', SMALL, Checkpoint()
    )
    job_id = jobs.at_work(record)
    assert jobs.task(record).endpoint == f"http://{jobs.task(record).nodes}:1"

    jobs.slurm.sh(f"scancel {job_id}")

    task = jobs.end(record)
    assert (task.state, task.endpoint) == ("cancelled", "")
    assert "saved" not in jobs.lines(record)


def test_an_interactive_shell_has_the_jobs_gpus_and_secrets_and_its_end_is_on_record(jobs):
    typed = 'test -t 0 && echo "<$TOKEN $(nvidia-smi -L | wc -l) $GPUYARD_RANK>"; exit 4\n'

    shown, code, record = jobs.interact(typed, resources=replace(SMALL, gpus_per_node=1), secrets=("TOKEN",))

    assert "<hush 1 0>" in shown and code == 4
    task = jobs.end(record)
    assert (task.state, task.exit_code) == ("failed", 4)


def test_a_requeued_job_resumes_on_every_node_with_its_secrets_and_a_new_port(jobs, started):
    lines = jobs.lines(started["resumes"], follow=True)

    resumed = [line.split() for line in lines if line.startswith("resumed")]
    assert [(words[1], words[4], words[6]) for words in resumed] == [("2", "1", "hush")] * 2
    assert resumed[0][2] == resumed[1][2] != resumed[0][5]
    assert sum(line.startswith("gpuyard: attempt 2 ") for line in lines) == 1
    assert jobs.task(started["resumes"]).state == "succeeded"


def test_each_task_of_an_array_is_requeued_by_itself(jobs, started):
    assert jobs.client.wait(started["array"]).counts == {"succeeded": 2}
    for index in (0, 1):
        assert [line.split()[1] for line in jobs.lines(started["array"], index) if "resumed" in line] == ["2"]


def test_a_job_that_never_finishes_times_out_after_its_last_requeue(jobs, started):
    jobs.wait_for(started["endless"], lambda: jobs.task(started["endless"]).state.ended)

    task = jobs.task(started["endless"])

    assert (task.state, task.reason) == ("timed_out", "it reached its time limit 2 times")
    assert jobs.lines(started["endless"]).count("saved") == 2


@pytest.mark.slow
def test_what_waits_for_a_job_that_timed_out_is_skipped(jobs, started):
    assert [task.state for task in jobs.client.wait(started["endless"]).tasks] == ["timed_out", "skipped"]


@pytest.mark.slow
def test_a_job_that_is_cancelled_while_it_saves_or_waits_stays_cancelled(jobs):
    saving = jobs.start("trap 'echo saving; sleep 5; exit' USR1; echo at work; while :; do sleep 1; done")
    waiting = jobs.start(ENDLESS)
    eventually(lambda: "saving" in jobs.lines(saving))
    jobs.slurm.sh(f"scancel {jobs.task(saving).scheduler_id}")
    eventually(lambda: "it reached its time limit, and attempt 2 follows" in jobs.task(waiting).reason)
    jobs.client.cancel(waiting)

    for record in (saving, waiting):
        assert jobs.end(record).state == "cancelled"
        assert jobs.lines(record).count("at work") == 1


@pytest.mark.slow
def test_a_job_that_goes_on_after_the_signal_is_requeued_at_the_limit(jobs):
    script = "[ $GPUYARD_ATTEMPT = 2 ] && exit; trap 'echo saved' USR1; for _ in $(seq 95); do sleep 1; done"

    record = jobs.start(script, checkpoint=Checkpoint(before_s=10, requeues=1))

    assert jobs.end(record).state == "succeeded"
    lines = jobs.lines(record)
    assert lines.count("saved") == 1 and any("DUE TO TIME LIMIT" in line for line in lines)


@pytest.fixture(scope="module")
def preempt(lab, slurm):
    """preempt() takes a node from the jobs in the partitions named here, and from no other."""
    node = lab.nodes("slurm_compute")[-1]
    lines = ["PreemptType=preempt/partition_prio", "PreemptMode=REQUEUE", "JobRequeue=0"]
    lines += [f"PartitionName=urgent Nodes={node} PriorityTier=9 PreemptMode=OFF"]
    lines += [
        f"PartitionName={mode}-{grace} Nodes={node} PreemptMode={mode} GraceTime={grace} DefMemPerCPU=50"
        for mode in ("requeue", "cancel")
        for grace in (0, 20)
    ]
    change = "sed -i.before '/^PartitionName=/s/$/ PreemptMode=OFF/' slurm.conf"
    for each in lab.nodes():
        slurm.sh(f"cd /etc/slurm && {change} && printf '%s\\n' {shlex.join(lines)} >> slurm.conf", each)
    try:
        slurm.sh("scontrol reconfigure")
        yield lambda: slurm.sh("timeout 200 srun --partition=urgent --exclusive --mem=10 true", user="alice")
    finally:
        for each in lab.nodes():
            slurm.sh("mv /etc/slurm/slurm.conf.before /etc/slurm/slurm.conf", each)
        slurm.sh("scontrol reconfigure")


@pytest.mark.parametrize("partition", ["requeue-0", "requeue-20", "cancel-0", "cancel-20"])
@pytest.mark.slow
def test_a_preempted_job_gets_its_signal_and_only_so_many_requeues(jobs, preempt, partition):
    record = jobs.start(ENDLESS, SMALL, Checkpoint(requeues=1), placement=Placement(partition))

    for attempt in (1, 2):
        jobs.at_work(record, attempt)
        preempt()

    task = jobs.end(record)
    assert (task.state, task.reason) == ("cancelled", "it was preempted 2 times")
    assert jobs.lines(record).count("saved") == 2
