"""What a run says and does when a user changes or leaves. The controller is outside the --limit throughout."""

import subprocess

import pytest

from tests.cluster.slurm import eventually
from tests.site.logins import DECLARED, make_key

ONLY = ("--limit", "login")
ADA, BEN = DECLARED["gpuyard_users"]


def said(result):
    return " ".join(result.output.split())


def test_the_plan_names_a_new_key_and_a_diff_shows_it(playbook, slurm, tmp_path):
    key = make_key(tmp_path / "key")
    listing = subprocess.run(["ssh-keygen", "-l", "-f", tmp_path / "key.pub"], capture_output=True, text=True)
    _, fingerprint, comment, _ = listing.stdout.split()

    result = playbook("--check", "--diff", *ONLY, variables={"gpuyard_users": [ADA | {"ssh_keys": [key]}, BEN]})

    assert result.code == 0
    assert f'login: change the user ada: add the key "{comment}" ({fingerprint}).' in said(result)
    assert f"\n+{key}\n" in result.output
    assert slurm.sh("cat /etc/ssh/gpuyard-keys/ada 2>/dev/null; true", "login") == ""


@pytest.fixture
def submit(slurm, playbook):
    """submit(options) gives the id of a job of ben's."""
    yield lambda options="": slurm.sh(
        f"cd / && runuser -u ben -- sbatch --parsable --mem=50M -o /dev/null {options} --wrap 'sleep 900'", "login"
    )
    slurm.sh("scancel --user=ben")
    slurm.cancel_all()
    assert playbook(*ONLY).code == 0


def test_a_leaver_needs_a_yes_once_and_starts_no_more_jobs(slurm, playbook, ssh_as, submit):
    def states():
        return slurm.sh(f"squeue --noheader --sort=i --jobs={running},{queued},{array} --format='%T %r'").splitlines()

    running = submit()
    queued, array = submit(f"--dependency=afterany:{running}"), submit("--hold --array=1-3")
    others = slurm.sh("sbatch --parsable --begin=now+1hour --mem=50M -o /dev/null --wrap true", user="alice")
    before = ["RUNNING None", "PENDING Dependency", "PENDING JobHeldUser"]
    eventually(lambda: states() == before)
    gone = {"gpuyard_users": [ADA, BEN | {"state": "absent"}]}

    refused = playbook(*ONLY, variables=gone)

    assert (refused.changed, states()) == (0, before) and ssh_as("ben", "login").returncode == 0
    assert "login: the user ben" in refused.failure and "The right of ben to submit" in refused.failure

    done = playbook(*ONLY, variables=gone | {"gpuyard_confirm": True})

    assert done.code == 0 and done.changed and ssh_as("ben", "login").returncode != 0
    assert states() == ["RUNNING None", "PENDING JobHeldAdmin", "PENDING JobHeldAdmin"]
    assert f"ben is removed, but has jobs. Still running: job {running}. Held: job " in said(done)
    assert slurm.sh(f"squeue --noheader --jobs={others} --format=%r") == "BeginTime"

    slurm.sh(f"scontrol release {queued}")
    again = playbook(*ONLY, variables=gone)

    assert (again.code, again.changed) == (0, 0) and "JobHeld" not in states()[1]
