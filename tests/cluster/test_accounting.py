"""Accounting is added to a cluster that is in use."""

import pytest

from gpuyard.client.client import Client
from gpuyard.lab.cluster import USER
from gpuyard.target.transports.ssh import Ssh
from tests.cluster.slurm import eventually

pytestmark = [pytest.mark.changes, pytest.mark.last, pytest.mark.usefixtures("older_job")]


@pytest.fixture(scope="module")
def database(tmp_path_factory):
    """The options that add a database host to the inventory."""
    path = tmp_path_factory.mktemp("inventory") / "more.yml"
    path.write_text("slurm_database: {hosts: {controller: }}")
    return "-i", path


@pytest.fixture(scope="module")
def older_job(playbook, slurm, database, restored):
    """Turn accounting on, and return the job that was running by then."""
    job = slurm.start_job("--gres=gpu:h100:1")
    assert playbook(*database).code == 0
    return job


def test_a_job_from_before_accounting_ends_well(older_job):
    older_job.assert_alive()
    older_job.end()


def test_sacct_shows_a_jobs_gpus(slurm):
    job = slurm.start_job("--gres=gpu:a100:2")
    job.end()

    sacct = f"sacct --noheader --parsable2 --allocations --jobs={job.id} --format=State,AllocTRES"
    used = eventually(lambda: "COMPLETED" in (line := slurm.sh(sacct, user=USER)) and line)
    assert "gres/gpu:a100=2" in used and "gres/gpu=2" in used


def test_a_second_run_changes_nothing(playbook, database):
    result = playbook(*database)

    assert (result.code, result.changed) == (0, 0)


@pytest.mark.slow
def test_the_proof_fails_while_the_database_is_down(playbook, slurm, database):
    slurm.sh("systemctl stop mariadb")
    try:
        result = playbook(*database, "--limit=compute-01", name="playbooks/verify.yml")
    finally:
        slurm.sh("systemctl start mariadb && systemctl restart slurmdbd")
        eventually(lambda: slurm.lab.run("controller", "sacctmgr --noheader list cluster").ok)

    assert "Accounting does not answer" in result.failure


def test_the_accounts_tell_how_a_job_ended_when_nothing_else_does(gpuyard, slurm, monkeypatch):
    class EmptyQueue:
        def execute(self, script, *args, **options):
            return Ssh("controller").execute(f"squeue() {{ :; }}\n{script}", *args, **options)

    run = gpuyard("submit", "--host=controller", "sh", "-c", "exit 5").stdout.strip()
    # A short job's state can reach the database before its exit code does.
    ending = f"sacct --allocations --noheader --parsable2 --format=State,ExitCode --name=sh.{run}"
    eventually(lambda: slurm.sh(ending, user=USER) == "FAILED|5:0")
    slurm.sh(f"rm -r .local/share/gpuyard/work/{run}", user=USER)
    monkeypatch.setenv("GPUYARD_SSH", gpuyard.ssh)
    client = Client(gpuyard.home, EmptyQueue())

    found = client.status(client.records.find(run)).deciding

    assert (found.state, found.exit_code) == ("failed", 5)
