import os
import subprocess
import sys

import pytest
from ansible_collections.gpuyard.cluster.plugins.module_utils.cluster.node import around_jobs
from ansible_collections.gpuyard.cluster.plugins.module_utils.cluster.node.strays import stray_processes
from ansible_collections.gpuyard.cluster.plugins.module_utils.hardware.model import Gpu

from gpuyard.lab.simulation import Card

IDLE = ("IDLE", "")


@pytest.fixture
def prolog(node, monkeypatch):
    def run(state, gpus):
        node.simulate(Card("a100"), Card("a100")).accept(max_drained=0)
        node.simulate(Card("a100"), Card("a100", state=state))
        monkeypatch.setenv("SLURM_JOB_ID", "7")
        monkeypatch.setenv("SLURM_JOB_GPUS", gpus)
        return node.run("prolog")

    return run


@pytest.mark.parametrize("state", ["xid", "ecc", "fallen", "missing", "needs_reset"])
def test_a_fatal_fault_of_its_own_card_stops_a_job_and_tells_it_why(node, prolog, state):
    assert prolog(state, "0,1") == around_jobs.STOP_THE_JOB

    assert node.state()[0] == "IDLE+DRAIN" and "GPU 0000:3b:00.0" in node.state()[1] and node.held
    assert node.slurm("to_jobs")[-1].startswith("notify 7 gpuyard did not start this job on n1: GPU 0000:3b:00.0")
    assert "update JobId=7 Requeue=1" in node.slurm("to_jobs")


@pytest.mark.parametrize(("state", "gpus"), [("xid", "0"), ("throttled", "1"), ("program_xid", "1"), ("ok", "1")])
def test_nothing_else_stops_a_job(node, prolog, state, gpus):
    assert (prolog(state, gpus), node.state()) == (0, IDLE)


def test_a_tool_that_hangs_stops_no_job(node, prolog, monkeypatch):
    prolog("ok", "1")
    monkeypatch.setattr(around_jobs, "_TOOL_TIMEOUT", 0.2)
    node.write({"HANG": ""})

    assert node.run("prolog") == 0


def test_the_job_is_stopped_although_the_controller_is_away(node, prolog):
    prolog("xid", "0")
    node.slurm_has(away_for=99, n1=IDLE)
    os.environ["SLURM_JOB_GPUS"] = "1"

    assert node.run("prolog") == around_jobs.STOP_THE_JOB


@pytest.fixture
def holder(tmp_path):
    """holder(job) starts a real process that has the card's file open."""
    device, started = tmp_path / "nvidia0", []
    device.touch()

    def start(job=None):
        with device.open() as file:
            env = {"SLURM_JOB_ID": job} if job else {}
            command = [sys.executable, "-c", "import os; os.write(2, b'.'); input()"]
            started.append(
                subprocess.Popen(command, stdin=subprocess.PIPE, stdout=file, stderr=subprocess.PIPE, env=env)
            )
        # Popen returns in the middle of the exec, when /proc still shows an empty environment.
        started[-1].stderr.read(1)
        return started[-1]

    start.gpus = [Gpu("A", "nvidia", None, "a100", "0000:18:00.0", [str(device)])]
    yield start
    for process in started:
        process.communicate(b"\n")


def test_a_process_of_an_ended_job_is_named_and_lives_and_a_daemon_is_not_named(holder):
    stray, _, _ = holder("900007"), holder(), holder("900008")

    [finding] = stray_processes(holder.gpus, ended="900007")

    assert f"GPU 0000:18:00.0 is still held by process {stray.pid} " in finding.cause and not finding.drains
    assert stray.poll() is None


@pytest.mark.parametrize(("cgroup", "environ"), [("0::/slurm/job_8/step_0\n", ""), ("0::/\n", "A=b\0SLURM_JOB_ID=8\0")])
def test_a_running_jobs_process_is_not_named(node, holder, cgroup, environ):
    node.write({"5/comm": "python\n", "5/cgroup": cgroup, "5/environ": environ, "5/fd/0": ""})
    (node.root / "5/fd/3").symlink_to(holder.gpus[0].devices[0])
    assert len(stray_processes(holder.gpus, proc=node.root)) == 1

    node.write({"4/comm": "slurmstepd\n", "4/cmdline": "slurmstepd: [8.batch]\0"})
    assert stray_processes(holder.gpus, proc=node.root) == []
