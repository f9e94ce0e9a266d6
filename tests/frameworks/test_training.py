"""Real steps on CPUs with gloo, started by the rendered task script. A node is a process tree of this machine."""

import os
import signal
from pathlib import Path

import pytest

from gpuyard.core.run import Checkpoint, Job, Parallel, Resources
from gpuyard.formats.models.context.settings import Distributed, Settings
from gpuyard.formats.models.run.distributed import plan_launch
from tests.support.launching import family, finish, output_folder, wait_until

PROGRAMS = Path(__file__).with_name("programs")
TWO_NODES = Resources(nodes=2)


def test_torchrun_joins_two_nodes_and_leaves_the_arguments_alone(run):
    # Each of these is an abbreviation of several of torchrun's own flags.
    arguments = ["--r", "1", "--log", "a b", "--", "-m"]
    job = Job("ddp", (str(PROGRAMS / "ddp_step.py"), *arguments), launcher="torchrun", resources=TWO_NODES)

    output = run(job, torchrun=True)

    for rank in (0, 1):
        assert f"rank {rank} of 2 on node {rank}: gradient 1.5 arguments {arguments}" in output


@pytest.mark.parametrize("command", [("-m", "ddp_step"), ("python3", "-u", "-m", "ddp_step")])
def test_two_processes_share_a_node_where_torchrun_is_not_on_path(run, command):
    output = run(Job("ddp", (*command, "--n"), launcher="torchrun", parallel=Parallel(processes=2)))

    assert "rank 1 of 2 on node 0: gradient 1.5 arguments ['--n']" in output


@pytest.mark.parametrize("checkpoint", [None, Checkpoint()])
def test_a_models_script_starts_its_own_workers(run, checkpoint):
    settings = Settings(target="slurm", nodes=2, distributed=Distributed("torchrun"), checkpoint=checkpoint)
    launch = plan_launch(settings, 0, "run.sh")
    script = "\n".join([*launch.lines, f'cd "{PROGRAMS}" && $MAD_MULTI_NODE_RUNNER ddp_step.py'])

    output = run(Job("model", ("sh", "-c", script), resources=TWO_NODES, environment=launch.environment))

    assert "rank 1 of 2 on node 1: gradient 1.5" in output


def test_deepspeed_takes_a_step_on_two_nodes(run):
    job = Job("zero", (str(PROGRAMS / "deepspeed_step.py"),), launcher="deepspeed", resources=TWO_NODES)

    output = run(job, "deepspeed-0.20.3")

    for rank in (0, 1):
        assert f"rank {rank} of 2: weights [-1.5, -1.5, -1.5, -1.5]" in output


def test_megatron_splits_a_layer_over_two_nodes(run):
    command = (str(PROGRAMS / "megatron_step.py"),)
    job = Job("split", command, launcher="megatron", resources=TWO_NODES, parallel=Parallel(tensor=2))

    output = run(job, "megatron-core-0.16.1")

    for rank in (0, 1):
        assert f"rank {rank}: weights [[0.5, 0.5], [0.5, 0.5]] gradient [4.0, 4.0]" in output


@pytest.mark.parametrize(("nodes", "code"), [(1, 0), (1, 3), (2, 3)])
def test_the_slower_rank_saves_before_any_node_ends(start, tmp_path, nodes, code):
    job = Job(
        "saving",
        (str(PROGRAMS / "saving.py"), str(code)),
        launcher="torchrun",
        resources=Resources(nodes=nodes),
        parallel=Parallel(processes=2 // nodes),
        checkpoint=Checkpoint(),
    )
    tasks = start(job)
    wait_until(lambda: len(list(tmp_path.glob("ready-*"))) == 2)

    for pid in [pid for task in tasks for pid in family(task.pid)]:
        os.kill(pid, signal.SIGUSR1)
    # A scheduler ends the other nodes as soon as one has failed.
    wait_until(lambda: any(task.poll() is not None for task in tasks))
    saved = sorted(path.name for path in tmp_path.glob("saved-*"))
    codes, outputs = finish(tasks[:1])

    assert saved == ["saved-0", "saved-1"]
    assert codes == [1 if code else 0], outputs[0]
    assert not list(output_folder(tmp_path, job).glob(".running-*"))


def test_a_crash_before_the_signal_still_ends_the_other_ranks(start):
    crash = "import os, time; time.sleep(600) if os.environ['RANK'] == '0' else os.abort()"
    job = Job(
        "crash", ("python3", "-c", crash), launcher="torchrun", parallel=Parallel(processes=2), checkpoint=Checkpoint()
    )

    codes, outputs = finish(start(job), timeout=100)

    assert codes == [1]
    assert "SIGABRT" in outputs[0]
