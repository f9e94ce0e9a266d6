"""What becomes of the keys and presets that madengine has."""

import json

import pytest

from gpuyard.formats.models.context.merge import read_context
from gpuyard.formats.models.model import Machine
from tests.support.messages import warn_to
from tests.unit.models.test_run_script import GOOD, Card, Node

# Every key of the block `slurm` in the source, docs and examples of ROCm/madengine at ef87d05.
SLURM = {
    **dict.fromkeys(["account", "constraint", "partition", "qos", "reservation", "network_interface"], "a"),
    **dict.fromkeys(["output_dir", "results_dir", "shared_workspace"], "/a"),
    **dict.fromkeys(["exclusive", "enable_node_check", "verbose_node_check", "allow_submit_without_clean_nodes"], True),
    **{"nodes": 1, "gpus_per_node": 1, "time": "01:00:00", "mem": "1G", "nodelist": "a1", "exclude": "a2"},
    **{"mail_user": "alice", "mail_type": "END", "modules": ["rocm"], "auto_cleanup_nodes": False},
}


def settings(keys, warn=pytest.fail):
    warn_to(warn)
    return read_context(json.dumps(keys), None, environ={}).settings(None, Machine())


def test_only_sbatchs_own_options_go_to_sbatch():
    assert sorted(settings({"slurm": SLURM}).slurm.sbatch) == [
        "--mail-type=END",
        "--mail-user=alice",
        "--reservation=a",
    ]


@pytest.mark.parametrize("keys", [{"auto_cleanup_nodes": True}, {"allow_submit_without_clean_nodes": False}])
def test_what_gpuyard_does_not_do_is_named_with_the_reason(keys):
    said = []

    assert settings({"slurm": keys}, said.append).slurm.sbatch == ()
    assert len(said) == 1 and f"{next(iter(keys))}" in said[0] and "gpuyard" in said[0]


@pytest.mark.parametrize("verbose", [True, False])
def test_a_verbose_node_check_says_what_it_found(tmp_path, verbose):
    node = Node(tmp_path)
    node.install(Card("t4"), Card("t4"))

    done = node.run(GOOD, {"slurm": {"verbose_node_check": verbose, "gpus_per_node": 2}}, n_gpus=2)

    assert done.returncode == 0 and ("shows 2 GPUs" in done.stdout) == verbose


def test_no_preset_turns_off_peer_to_peer_over_pcie():
    environment = settings({"gpu_vendor": "NVIDIA", "k8s": {"gpu_count": 2}}).environment

    assert environment["NCCL_DEBUG"] == "INFO" and "NCCL_P2P_LEVEL" not in environment
