"""Who may open the device files of a simulated AMD node. No udev runs in the lab, so they start open to all."""

import pytest

from gpuyard.lab.cluster import USER
from gpuyard.lab.simulation import Card
from tests.cluster.slurm import eventually

pytestmark = pytest.mark.slow

# A simulated device has no driver, so "No such device" is as far as anyone gets.
TRY = "for path in /dev/kfd /dev/dri/renderD*; do (: <> $path) 2>&1 | sed 's/.*: //'; done"
REACHED, FENCED, CLOSED = "No such device or address", "Operation not permitted", "Permission denied"
# site.yml gives a simulated machine no udev rule.
AS_IF_REAL = """
- hosts: NODE
  gather_facts: false
  vars: {_gpuyard_host: {vendors: [amd], site: {job_hooks: {}}}}
  tasks:
    - file: {path: /etc/udev/rules.d, state: directory}
    - include_role: {name: gpuyard.cluster.slurm_compute, tasks_from: amd.yml}
"""


@pytest.fixture
def node(lab, slurm, playbook):
    name = lab.nodes("slurm_compute")[-1]
    machine, accept = lab.machine(name), {"gpuyard_accept_hardware": [name]}
    slurm.set_cards(name, [Card("mi210"), Card("mi210")])
    try:
        assert playbook(variables=accept).code == 0
        yield name
    finally:
        slurm.cancel_all()
        lab.set_machine(name, machine)
        slurm.sh("rm -f /etc/udev/rules.d/99-gpuyard-amdgpu.rules", name)
        assert playbook(variables=accept).code == 0


def test_only_a_user_with_a_job_opens_them_and_slurm_still_fences_the_job(slurm, playbook, node, tmp_path):
    def login(user=USER):
        return slurm.sh(f"runuser -u {user} -- bash << 'END'\n{TRY}\nEND", node).splitlines()

    def in_job(options):
        return slurm.sh(f"srun -w {node} --mem=50M {options} bash << 'END'\n{TRY}\nEND", user=USER).splitlines()

    (tmp_path / "rule.yml").write_text(AS_IF_REAL.replace("NODE", node))
    job = slurm.start_job(f"-w {node} --mem=50M --gpus=1")
    assert playbook(name=tmp_path / "rule.yml").code == 0 and login("nobody") == [REACHED] * 3

    slurm.sh(f"srun -w {node} --mem=50M true")

    # The job from before keeps its user in.
    assert login() == [REACHED] * 3 and login("nobody") == [CLOSED] * 3
    assert in_job("--gpus=1") == [REACHED, FENCED, REACHED]
    assert in_job("") == [REACHED, FENCED, FENCED]

    job.end()
    eventually(lambda: login() == [CLOSED] * 3)

    proof = playbook("--limit", node, name="playbooks/verify.yml")

    # It gets past the fence, as far as the load test, whose image only tests/containers has.
    assert "is not proven by the load test: AMD GPUs are tested with PyTorch" in proof.failure
    assert "0 failed" in proof.output
