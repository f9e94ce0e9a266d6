"""Hardware that changes under a running cluster, and every kind of GPU."""

import pytest

from gpuyard.lab.cluster import USER
from gpuyard.lab.simulation import Card
from tests.cluster.slurm import eventually

pytestmark = pytest.mark.usefixtures("restored")

HEALTH = "env -i /usr/local/libexec/gpuyard-health"


def test_the_health_check_drains_within_its_cap_and_a_fault_that_is_held_back_fails_the_proof(playbook, slurm):
    slurm.change_card("compute-02", 1, state="throttled")
    slurm.sh(HEALTH, "compute-02")
    # Only now, or Slurm's own round of the check could drain this node first.
    slurm.change_card("compute-03", 0, state="power_brake")
    slurm.sh(HEALTH, "compute-03")

    assert slurm.node("compute-02").startswith("drained|gpuyard health: ") and "heat" in slurm.node("compute-02")
    assert slurm.in_service("compute-03")
    failure = playbook("--limit=compute-01", name="playbooks/verify.yml").failure
    assert "compute-03: GPU 0000:18:00.0 is slowed by its power brake. It is STILL IN SERVICE" in failure

    for node, card in (("compute-03", 0), ("compute-02", 1)):
        slurm.change_card(node, card, state="ok")
        slurm.sh(HEALTH, node)
    eventually(lambda: slurm.in_service("compute-02"))


def test_slurm_runs_the_health_check(slurm):
    slurm.change_card("compute-02", 0, state="nvlink_down")
    slurm.sh("systemctl restart slurmd", "compute-02")
    eventually(lambda: "NVLink" in slurm.node("compute-02"))

    slurm.change_card("compute-02", 0, state="ok")
    slurm.sh("systemctl restart slurmd", "compute-02")
    eventually(lambda: slurm.in_service("compute-02"))


def test_a_removed_gpu_drains_its_node_until_the_admin_accepts(playbook, slurm):
    address = slurm.sh("nvidia-smi --query-gpu=pci.bus_id --format=csv,noheader | tail -1", "compute-02")[4:].lower()
    slurm.change_card("compute-02", 3, state="missing")

    assert playbook().code != 0
    assert slurm.node("compute-02") == f"drained|gpuyard hardware: GPU {address} is missing"

    accepted = playbook("-e", "gpuyard_accept_hardware=compute-02")
    assert accepted.code == 0 and "Nodes: 3 passed" in accepted.output
    assert slurm.gres("compute-02") == "gpu:a100:3"


@pytest.mark.slow
def test_swapped_minors_are_caught_at_boot(playbook, slurm, lab):
    slurm.set_cards("compute-01", [Card("rtx4090", minor=1), Card("rtx4090", minor=0)])
    lab.restart("compute-01")

    eventually(lambda: "gpuyard hardware: /dev/nvidia0 was 0000:" in slurm.node("compute-01"))

    result = playbook()
    assert result.code == 0 and "Nodes: 3 passed" in result.output
    assert slurm.sh("grep -m1 compute-01 /etc/slurm/gres.conf").split()[3] == "File=/dev/nvidia1"


@pytest.mark.slow
def test_shards_amd_partitions_and_mixed_types_are_scheduled(playbook, slurm, tmp_path):
    slurm.set_cards("compute-01", [Card("rtx4090", minor=1), Card("l40s", minor=0)])
    slurm.set_cards("compute-03", [Card("mi300x", partition="cpx"), Card("mi300x", partition="cpx")])
    (tmp_path / "more.yml").write_text("all: {hosts: {compute-01: {slurm_gres_shared: true}}}")

    result = playbook("-i", tmp_path / "more.yml", "-e", "gpuyard_accept_hardware=compute-[01-03]")

    # tests/containers has the image that AMD cards are tested in.
    assert result.code == 0 and "Nodes: 2 passed" in result.output and "gpuyard_load_test_image" in result.output
    assert slurm.gres("compute-03") == "gpu:mi300x_cpx:16"
    variables = slurm.sh("srun --gres=gpu:mi300x_cpx:1 env", user=USER)
    assert "ROCR_VISIBLE_DEVICES=" in variables and "CUDA_VISIBLE_DEVICES" not in variables
    assert slurm.sh("srun --constraint=vram24gb hostname", user=USER) == "compute-01"
    sharers = [slurm.start_job("--gres=shard:1") for _ in range(3)]
    for job in sharers:
        job.end()


@pytest.mark.slow
def test_mig_instances_are_scheduled_and_come_back_at_boot(playbook, slurm, lab):
    slurm.set_cards("compute-02", [Card("a100", mig=("3g.20gb", "2g.10gb", "1g.5gb")), Card("a100")])
    slurm.set_cards("compute-03", [Card("h100")])
    accept = {"gpuyard_accept_hardware": ["compute-02", "compute-03"], "gpuyard_confirm": True}
    shared = accept | {"slurm_gres_shared": True}
    if slurm.release == "22.05":
        assert "takes each file of a MultipleFiles GPU" in playbook(variables=shared).failure

    result = playbook(variables=accept if slurm.release == "22.05" else shared)

    assert result.code == 0 and "Nodes: 3 passed" in result.output
    assert slurm.sh("srun --gres=gpu:a100_2g.10gb:1 hostname", user=USER) == "compute-02"

    slurm.sh("nvidia-smi mig -dci -i 0 && nvidia-smi mig -dgi -i 0", "compute-02")
    assert "MIG" not in slurm.sh("nvidia-smi -L", "compute-02")

    lab.restart("compute-02")

    assert slurm.sh("srun --gres=gpu:a100_3g.20gb:1 hostname", user=USER) == "compute-02"
    assert slurm.sh("nvidia-smi -L", "compute-02").count("MIG ") >= 3
