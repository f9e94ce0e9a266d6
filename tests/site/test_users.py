"""Declared users, their limits, the guard on SSH and the proof of their home."""

import subprocess

import pytest

from tests.cluster.slurm import eventually
from tests.site.logins import DECLARED, guard_ssh, log_in, make_key, run_module

NODE = "compute-01"
PAM_FILE = "/etc/pam.d/sshd"


def test_a_declared_user_logs_in_and_is_the_same_everywhere(lab, slurm, ssh_as):
    expected = "uid=20001(ada) gid=20001(ada) groups=20001(ada),20000(research)"

    assert ssh_as("ada", "login", "id; pwd").stdout.split("\n") == [expected, "/home/ada", ""]
    assert {slurm.sh("id ada", node) for node in lab.nodes()} == {expected}


@pytest.mark.slow
def test_a_removed_key_and_a_removed_user_no_longer_get_in(lab, slurm, tmp_path):
    old, new = tmp_path / "old", tmp_path / "new"
    old_key, new_key = make_key(old), make_key(new)
    usual = {"ssh_keys": [], "shell": None, "state": "present"}

    def declare(*keys, listed=True):
        visitor = [{"name": "visitor", "uid": 20099, "groups": [], "ssh_keys": keys}] * listed
        users = [usual | user for user in (*DECLARED["gpuyard_users"], *visitor)]
        done = run_module(lab, "login", "_users", {"desired": {"users": users, "groups": {}, "homes": "/home"}})
        assert done.returncode == 0, done.stdout

    def gets_in(key):
        return log_in(lab, "login", "visitor", key).returncode == 0

    try:
        declare(old_key)
        eventually(lambda: gets_in(old))
        own = (
            f"mkdir .ssh; echo {new_key} > .ssh/authorized_keys; setsid sleep 300 >/dev/null 2>&1 </dev/null & echo $!"
        )
        process = log_in(lab, "login", "visitor", old, own).stdout.strip()
        declare()
        eventually(lambda: gets_in(new))
        assert not gets_in(old)

        declare(listed=False)
        assert not gets_in(new)
        assert slurm.sh(f"stat -c %U /proc/{process} /home/visitor/.ssh", "login").split() == ["visitor"] * 2
    finally:
        lab.run("login", "pkill -u visitor; userdel --force --remove visitor", "root")
        declare(listed=False)


@pytest.mark.slow
def test_an_id_that_is_taken_is_refused_before_anything_changes(playbook):
    result = playbook(variables={"gpuyard_users": [{"name": "visitor", "uid": 2000}]})

    assert "the uid 2000 of visitor is that of alice here" in result.failure
    assert result.changed == 0


def test_ssh_to_a_node_needs_a_job_there_and_joins_it(slurm, ssh_as):
    submit = f"sbatch --parsable -w {NODE} --gres=gpu:1 --mem=100M -t 5 -o /dev/null --wrap 'sleep 300'"
    job = ssh_as("ben", "login", submit).stdout.strip()
    try:
        eventually(lambda: slurm.sh(f"squeue -h -j {job} -o %T") == "RUNNING")
        inside = eventually(lambda: ssh_as("ben", NODE, "cat /proc/self/cgroup /dev/nvidia[01] 2>&1").stdout)
        assert f"job_{job}/step_extern" in inside
        assert inside.count("Operation not permitted") == 1

        program, *words = ssh_as.command("ben", "compute-02")
        refused = subprocess.run([program, "-o", "LogLevel=INFO", *words, "true"], capture_output=True, text=True)
        assert refused.returncode == 255
        assert "you have no active jobs on this node" in refused.stderr
    finally:
        slurm.sh(f"scancel {job}")
    eventually(lambda: ssh_as("ben", NODE).returncode == 255)


def test_a_job_has_slurmds_memlock_and_not_the_submitters(slurm, ssh_as):
    # Without CAP_SYS_RESOURCE, as in the lab, nothing can go above the limit that the node was started with.
    ceiling = slurm.sh("ulimit -Hl unlimited 2>/dev/null; ulimit -Hl", NODE)

    inside = ssh_as("ada", "login", f"ulimit -l 64; srun -w {NODE} --mem=100M sh -c 'ulimit -l'")

    assert inside.stdout.strip() == ceiling != "64", inside.stderr
    assert slurm.sh("systemctl show --property=LimitMEMLOCK --value slurmd", NODE) == "infinity"


def test_the_running_logind_keeps_shared_memory(slurm):
    ask = "busctl get-property org.freedesktop.login1 /org/freedesktop/login1 org.freedesktop.login1.Manager RemoveIPC"

    assert slurm.sh(ask, NODE) == "b false"


@pytest.fixture
def hostile_pam(lab, slurm):
    """A rule of the site's that refuses every login, root's too, while the guard is on trial."""
    kept = slurm.sh(f"base64 -w0 {PAM_FILE}", NODE)
    rule = "account required pam_exec.so quiet /usr/bin/test ! -e /etc/pam.d/.sshd.unguarded"
    slurm.sh(f"echo '{rule}' >> {PAM_FILE}; sed -i '/ingroup wheel/d' {PAM_FILE}", NODE)
    yield
    eventually(lambda: lab.run(NODE, f"echo {kept} | base64 -d > {PAM_FILE}", "root").ok, 150)


def _root_gets_in(lab):
    return subprocess.run([*lab.ssh_command(NODE, "root"), "true"], stdin=subprocess.DEVNULL).returncode == 0


@pytest.mark.slow
def test_a_guard_that_locks_the_admin_out_is_undone(lab, slurm, playbook, hostile_pam, tmp_path):
    result = guard_ssh(playbook, NODE, tmp_path)

    assert f"a fresh login to {NODE} did not confirm the guard, so it was undone" in result.failure
    assert _root_gets_in(lab)
    assert "pam_slurm_adopt" not in slurm.sh(f"cat {PAM_FILE}", NODE)


@pytest.mark.slow
def test_the_node_undoes_it_alone_when_ansible_is_gone(lab, slurm, hostile_pam):
    begun = run_module(lab, NODE, "_ssh_guard", {"step": "begin", "request": {"node": NODE, "seconds": 10}})
    assert "on_trial" in begun.stdout

    eventually(lambda: _root_gets_in(lab))
    assert "pam_slurm_adopt" not in slurm.sh(f"cat {PAM_FILE}", NODE)
    assert "has undone it" in run_module(lab, NODE, "_ssh_guard", {"step": "keep"}).stdout
    assert run_module(lab, NODE, "_ssh_guard", {"step": "undo"}).returncode == 0


@pytest.mark.slow
def test_the_proof_names_a_node_whose_home_is_its_own(slurm, playbook):
    slurm.sh("mount -t tmpfs -o uid=20001,gid=20001 none /home/ada", NODE)
    try:
        result = playbook(name="playbooks/verify.yml")
    finally:
        slurm.sh("umount --lazy /home/ada", NODE)

    assert f"{NODE}: the home /home/ada is not shared" in result.failure
    assert "compute-02:" not in result.failure and "ada's home is shared" in " ".join(result.output.split())
    assert ".gpuyard-proof" not in slurm.sh("runuser -u ada -- ls -A /home/ada", "login")
