"""A Slurm that times out or chatters, which a real one cannot be made to do on demand. Its commands are stand-ins."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from ansible_collections.gpuyard.cluster.plugins.module_utils.common.errors import GpuyardError
from click.testing import CliRunner

import gpuyard
from gpuyard.cli import main
from gpuyard.client import client as client_module
from gpuyard.client.client import Client
from gpuyard.core.run import Array, Checkpoint, Job, Run, Target
from tests.cluster.slurm import eventually
from tests.support.stand_in_slurm import printing, queue_row

RUN = Run("r", (Job("a", ("true",), secrets=("TOKEN",)),))
TIMES_OUT = "echo 'error: Socket timed out on send/recv operation' >&2; exit 1"


@pytest.fixture
def slurm(tmp_path, monkeypatch):
    """slurm(sbatch=SCRIPT, ...) sets the stand-ins, and gives the list of those that have been called."""
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    monkeypatch.setenv("TOKEN", "t")
    calls = tmp_path / "calls"
    calls.touch()

    def stand_in(**scripts):
        for name, script in scripts.items():
            (tmp_path / name).write_text(f"#!/bin/sh\necho {name} >> '{calls}'\n{script}\n")
            (tmp_path / name).chmod(0o755)
        return calls.read_text().split()

    stand_in(sbatch="echo 7", squeue="", sacct="exit 1", scancel="")
    return stand_in


@pytest.fixture
def client(tmp_path):
    return Client(tmp_path / "home")


def secret(record):
    return Path(record.work, "jobs/a/secrets.sh")


def test_a_job_that_may_be_queued_is_not_queued_again_nor_written_off(slurm, client):
    slurm(sbatch=TIMES_OUT, squeue=TIMES_OUT)

    with pytest.raises(GpuyardError, match="It may be queued"):
        client.submit(RUN, Target())

    record = client.records.find(None)
    assert slurm(squeue=printing(queue_row(f"a.{record.id}", 7, "PENDING", reason="Priority"))).count("sbatch") == 1
    assert client.status(record).state == "pending" and secret(record).exists()


@pytest.mark.parametrize(
    "scripts",
    [{"sbatch": "echo Welcome; echo '7;cluster'; echo Bye"}, {"sbatch": TIMES_OUT, "squeue": "echo 7 PENDING"}],
)
def test_the_job_is_found_behind_a_banner_or_a_time_out(slurm, client, scripts):
    slurm(**scripts)

    assert client.submit(RUN, Target()).events()[0]["ids"] == {"a": "7"}


def test_the_cluster_that_this_shell_names_is_put_on_record(slurm, client, monkeypatch):
    monkeypatch.setenv("SBATCH_CLUSTERS", "elsewhere")
    slurm(sbatch='[ "$1" = --clusters=elsewhere ] && echo "7;elsewhere"')

    assert client.records.load(client.submit(RUN, Target()).id).target.cluster == "elsewhere"


def test_only_slurm_takes_a_cluster(client):
    with pytest.raises(GpuyardError, match="local takes no --clusters"):
        client.submit(RUN, Target("local", cluster="elsewhere"))


def test_a_part_that_cannot_be_withdrawn_is_not_written_off(slurm, client):
    refuses_b = 'case "$*" in *jobs/b*) echo "sbatch: error: Invalid account" >&2; exit 1 ;; esac; echo 7'
    slurm(sbatch=refuses_b, scancel=TIMES_OUT)

    with pytest.raises(GpuyardError, match="It may be queued"):
        client.submit(Run("r", (*RUN.jobs, Job("b", ("true",)))), Target())

    assert client.records.find(None).events() == []


def test_an_outage_skips_no_job_behind_one_that_was_found_faulty_later(slurm, client):
    record = client.submit(Run("r", (*RUN.jobs, Job("b", ("true",), after=("a",)))), Target())
    record.add_event("ended", tasks=[{"job": "a", "index": None, "state": "succeeded", "exit_code": 0}])
    record.add_event("rejected", job="a", reason="it has no metric")

    slurm(squeue=TIMES_OUT)
    client.status(record)

    slurm(squeue=printing(queue_row(f"b.{record.id}", 8, "RUNNING", nodes="n1")))
    assert client.status(record).counts == {"failed": 1, "running": 1}


def test_without_the_queue_even_a_clean_exit_is_not_final(slurm, client):
    record = client.submit(RUN, Target())
    Path(record.work, "jobs/a/state").write_text("started 7 n1\nexited 0\n")

    slurm(squeue=TIMES_OUT)
    assert client.status(record).state == "unknown"

    slurm(squeue="")
    assert client.status(record).state == "succeeded" and not secret(record).exists()


def test_a_job_that_has_left_the_queue_without_a_trace_loses_its_secret(slurm, client):
    record = client.submit(RUN, Target())

    slurm(squeue=TIMES_OUT)
    assert client.status(record).state == "unknown" and secret(record).exists()
    slurm(squeue=printing(queue_row(f"a.{record.id}", 7, "A_NEW_STATE")))
    assert client.status(record).state == "unknown" and secret(record).exists()
    slurm(squeue="")
    assert client.statuses([record], look_only=True)[0].state == "unknown" and secret(record).exists()
    assert client.status(record).state == "unknown" and not secret(record).exists()


def test_a_secret_that_could_not_be_removed_goes_at_the_next_look(slurm, client):
    record = client.submit(RUN, Target())
    Path(record.work, "jobs/a/state").write_text("started 7 n1\nexited 1\n")

    slurm(rm="kill -KILL $PPID")
    assert client.status(record).state == "failed" and secret(record).exists()
    slurm(rm='exec /bin/rm "$@"')
    assert client.status(record).state == "failed" and not secret(record).exists()


@pytest.mark.parametrize("after", [":", TIMES_OUT], ids=["goes on", "silent"])
def test_cancel_fails_unless_the_run_is_known_to_have_ended_and_still_stops_the_others(
    slurm, client, monkeypatch, tmp_path, after
):
    monkeypatch.setenv("GPUYARD_HOME", str(tmp_path / "home"))
    monkeypatch.setattr(client_module, "_STOP_S", 0)
    record, other = client.submit(RUN, Target()), client.submit(RUN, Target())
    running = printing(queue_row(f"a.{record.id}", 7, "RUNNING", nodes="n1"))
    slurm(squeue=f"! grep -q scancel {tmp_path}/calls || {{ {after}; }}; {running}")

    done = CliRunner().invoke(main, ["cancel", record.id, other.id])

    assert done.exit_code == 1 and f"Run {record.id} was told to stop, but is not known to have ended" in done.stderr
    assert secret(record).exists() and slurm().count("scancel") == 1 + (after != TIMES_OUT)
    with pytest.raises(GpuyardError):
        gpuyard.attach(record.id).cancel()


def test_a_run_that_may_be_on_its_way_keeps_its_secret_until_it_is_old_or_cancelled(slurm, client):
    slurm(sbatch=TIMES_OUT, squeue=TIMES_OUT)
    for _ in range(2):
        with pytest.raises(GpuyardError, match="It may be queued"):
            client.submit(RUN, Target())
    record, old = map(client.records.load, client.records.ids())
    os.utime(old.folder / "run.json", (0, 0))
    slurm(squeue="")

    client.statuses([record, old])
    assert secret(record).exists() and not secret(old).exists()

    client.cancel(record)

    assert "scancel" in slurm() and not secret(record).exists()


def test_a_large_array_is_one_sbatch_and_one_look_at_the_queue(slurm, client):
    record = client.submit(Run("r", (Job("a", ("true",), array=Array(5000)),)), Target())
    for index in range(5000):
        Path(record.work, f"jobs/a/state-{index}").write_text(f"started {index} n1\nexited {int(index == 9)}\n")

    assert client.status(record).counts == {"succeeded": 4999, "failed": 1}
    assert slurm() == ["sbatch", "squeue", "sacct"]


def test_a_job_cancelled_between_attempts_is_cancelled_once_slurm_has_forgotten_it(slurm, client):
    record = client.submit(Run("r", (Job("a", ("true",), checkpoint=Checkpoint()),)), Target())
    Path(record.work, "jobs/a/state").write_text("started 7 n1\ninterrupted time 1 again\nstopped 0\n")

    assert str(client.status(record)).startswith("unknown: it reached its time limit, and it left the queue")
    assert client.cancel(record).state == "cancelled"


def test_a_command_that_gets_term_while_it_submits_names_the_run_and_queues_no_more(slurm, tmp_path):
    program = f"""
import os, sys
from pathlib import Path
from {Client.__module__} import Client
from {Job.__module__} import Job, Run, Target
os.environ["CLIENT"] = str(os.getpid())
import logging
logging.basicConfig(level=logging.INFO, format="%(message)s", stream=sys.stdout)
client = Client(Path(sys.argv[1]))
client.submit(Run("r", tuple(Job(name, ("true",)) for name in "abc")), Target())"""
    stops = 'kill "$CLIENT"; until [ -e jobs/c/cancelled ]; do sleep 0.05; done'
    slurm(sbatch=f'case "$*" in *jobs/b*) {stops} ;; esac; echo 7', scancel=f'echo "$@" >> {tmp_path}/cancels')

    done = subprocess.run(
        [sys.executable, "-c", program, tmp_path / "home"], capture_output=True, text=True, timeout=120
    )

    record = Client(tmp_path / "home").records.find(None)
    assert done.returncode == -signal.SIGTERM and f"Stopped while run {record.id}" in done.stdout
    # The script outlives the command, and withdraws the job that was on its way.
    eventually(lambda: (tmp_path / "cancels").read_text().count(f"--name=b.{record.id}") == 2)
    assert slurm().count("sbatch") == 2
