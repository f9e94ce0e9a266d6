"""A database and fair use are turned on in one run, on a cluster with running and pending jobs."""

import pytest

from gpuyard.lab.cluster import USER
from tests.cluster.slurm import eventually

pytestmark = [pytest.mark.last, pytest.mark.usefixtures("restored")]

FAIR_USE = {"gpus_per_user": 2, "default_time": "4h", "accounts": [{"name": "team", "users": [USER]}]}


@pytest.fixture
def turn_on(playbook, slurm, tmp_path):
    """Turns both on under two jobs, which have to end well. The run needs no yes."""
    (tmp_path / "more.yml").write_text("slurm_database: {hosts: {controller: }}")

    def run():
        running = slurm.start_job("--gres=gpu:1 --mem=50M")
        submit = f"sbatch --parsable --gres=gpu:1 --mem=50M -o /dev/null --dependency=afterok:{running.id} --wrap true"
        queued = slurm.sh(submit, user=USER)
        assert "accounting_storage/slurmdbd" not in slurm.sh("scontrol show config")

        result = playbook("-i", tmp_path / "more.yml", variables={"slurm_fair_use": FAIR_USE})

        assert result.code == 0
        eventually(lambda: slurm.sh(f"squeue --noheader --jobs={queued} --format='%r %l'") == "Dependency UNLIMITED")
        assert "QOSMaxGRESPerUser" in slurm.lab.run("controller", "sbatch -N2 --gres=gpu:2 --wrap true", USER).stderr
        running.assert_alive()
        running.end()
        eventually(lambda: slurm.sh(f"squeue --noheader --states=all --jobs={queued} --format=%T") == "COMPLETED", 90)

    return run


def test_both_come_in_one_run_and_no_job_is_held_or_lost(turn_on):
    turn_on()


@pytest.mark.slow
def test_both_come_back_in_one_run_after_half_an_inventory_took_them_away(playbook, slurm, turn_on):
    if "accounting_storage/slurmdbd" not in slurm.sh("scontrol show config"):
        turn_on()
    throughout = slurm.start_job("--mem=50M")
    assert playbook(variables={"gpuyard_confirm": True}).code == 0

    turn_on()

    throughout.assert_alive()
