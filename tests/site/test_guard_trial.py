"""The guard stays on a node only once an ordinary user's login has joined a job there."""

import pytest

from tests.cluster.slurm import eventually
from tests.site.logins import guard_ssh, run_module

NODE = "compute-02"
LEFT_BEHIND = """
ls -d /etc/ssh/*trial* /etc/ssh/sshd_config.d/*trial* /etc/pam.d/.sshd* /etc/systemd/system/*ssh-guard* 2>/dev/null
scontrol show reservation | grep gpuyard-guard; true
"""


@pytest.fixture
def guard(lab, slurm, playbook, tmp_path):
    """The node has no guard, and a job runs on it throughout. guard() runs the playbook's step."""
    job = slurm.start_job(f"--nodelist={NODE} --mem=50M")
    kept = slurm.sh("tar -cz -C /etc/pam.d . | base64 -w0", NODE)
    assert run_module(lab, NODE, "_ssh_guard", {"step": "undo"}).returncode == 0
    yield lambda: guard_ssh(playbook, NODE, tmp_path)
    slurm.sh(f"echo {kept} | base64 -d | tar -xz -C /etc/pam.d", NODE)
    job.assert_alive()
    slurm.cancel_all()
    assert slurm.sh(LEFT_BEHIND, NODE) == ""


def pam(slurm, node=NODE):
    return slurm.sh("cat /etc/pam.d/sshd", node)


def test_the_first_run_guarded_the_new_nodes_and_left_nothing_behind(lab, slurm):
    for node in lab.nodes("slurm_compute"):
        assert "An ordinary user's login was adopted" in pam(slurm, node)
        assert slurm.sh(LEFT_BEHIND, node) == ""


def test_a_node_that_is_kept_from_users_and_admits_only_some_is_guarded(slurm, ssh_as, guard):
    terms = "StartTime=now Duration=UNLIMITED Flags=MAINT,IGNORE_JOBS Users=root"
    slurm.sh(f"scontrol create reservation ReservationName=held Nodes={NODE} {terms}")
    rule = "/etc/ssh/sshd_config.d/50-site.conf"
    slurm.sh(f"echo 'AllowUsers root ada' > {rule}; systemctl reload ssh", NODE)
    try:
        eventually(lambda: ssh_as("ada", NODE).returncode == 0)
        result = guard()
        refused = ssh_as("ada", NODE)
    finally:
        slurm.sh(f"rm {rule}; systemctl reload ssh", NODE)
        slurm.sh("scontrol delete ReservationName=held")

    assert (result.code, result.changed, refused.returncode) == (0, 1, 255)
    assert "pam_slurm_adopt" in pam(slurm)


@pytest.mark.parametrize(
    ("stand_in", "cause"),
    [
        # As under SELinux without Slurm's policy: the admin gets in, and no user does.
        ("pam_deny.so", "gpuyard-proof was refused although job"),
        pytest.param("pam_permit.so", "the login of gpuyard-proof did not join job", marks=pytest.mark.slow),
    ],
)
def test_a_guard_that_adopts_no_login_is_not_kept(slurm, ssh_as, guard, stand_in, cause):
    module = slurm.sh("ls /usr/lib/*/security/pam_slurm_adopt.so", NODE)
    before = pam(slurm)
    slurm.sh(f"mount --bind $(dirname {module})/{stand_in} {module}", NODE)
    try:
        result = guard()
    finally:
        slurm.sh(f"umount --lazy {module}", NODE)

    assert result.code != 0 and "so it was undone" in result.failure and cause in result.failure
    assert pam(slurm) == before and ssh_as("ada", NODE).returncode == 0


def test_on_a_full_or_drained_node_the_trial_is_put_off_and_reported(slurm, guard):
    before = pam(slurm)
    memory = int(slurm.sh(f"sinfo --noheader --Node --nodes={NODE} --format=%m | head -1"))
    filler = slurm.start_job(f"--nodelist={NODE} --mem={memory - 50}M")

    full = guard()
    filler.end()
    slurm.sh(f"scontrol update NodeName={NODE} State=DRAIN Reason=fan")
    try:
        drained = guard()
        assert slurm.node(NODE) == "draining|fan"
    finally:
        slurm.sh(f"scontrol update NodeName={NODE} State=RESUME")

    for result, why in ((full, "it has no room for a job"), (drained, "it is mixed+drain (fan)")):
        assert (result.code, result.changed) == (0, 0)
        # The flag "planned" stays from the first trial's queued job until the backfill scheduler runs again.
        assert f"{NODE}: SSH is not guarded yet: {why}" in " ".join(result.output.split()).replace("+planned", "")
    assert pam(slurm) == before
