"""What an admin sees of a run, with the checkout's callback."""

import pytest

KEYS = [f"ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAI{letter * 43} {letter}" for letter in "AB"]


def declaring(key):
    return {"gpuyard_users": [{"name": "dora", "uid": 20077, "ssh_keys": [key]}], "gpuyard_ssh_guard": False}


@pytest.fixture
def dora(lab, slurm, playbook):
    yield
    slurm.cancel_all()
    result = playbook(variables={"gpuyard_confirm": True})
    for node in lab.nodes():
        lab.run(node, "userdel --force --remove dora; groupdel dora", "root")
    assert result.code == 0


def test_a_change_of_one_users_key_takes_under_40_lines(lab, slurm, playbook, dora):
    job = slurm.start_job("--nodelist=compute-01 --gres=gpu:1")
    assert playbook(variables=declaring(KEYS[0]), callback=None).code == 0

    result = playbook(variables=declaring(KEYS[1]) | {"gpuyard_confirm": True}, callback=None)

    assert result.code == 0 and len(result.output.splitlines()) < 40
    summary = result.output.partition("\nSummary: the run succeeded.\nChanged:\n")[2]
    assert "change the user dora" in summary and " passed, 0 failed" in summary and "Left undone" not in summary
    assert KEYS[1] in slurm.sh("cat /etc/ssh/gpuyard-keys/dora")
    job.assert_alive()
