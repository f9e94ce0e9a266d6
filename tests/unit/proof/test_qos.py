import pytest
from ansible_collections.gpuyard.cluster.plugins.module_utils.cluster.proof import jobs
from ansible_collections.gpuyard.cluster.plugins.module_utils.slurm.config import load
from ansible_collections.gpuyard.cluster.plugins.module_utils.slurm.live import NodeState
from ansible_collections.gpuyard.cluster.plugins.plugin_utils.cluster.features import fair_use, registry

OFF = dict.fromkeys(("gpus_per_user", "default_time", "debug_time", "accounts", "qos"))
NEEDS = fair_use.for_slurm({"slurm_fair_use": OFF, "slurm_conf_extra": {}}, {"slurm_database": ["db"]})
FAIR_USE = "".join(f"{key}={each[0]}\n" for key, each in registry.with_needs({}, [NEEDS], {}).items())


@pytest.fixture
def options(tmp_path, monkeypatch):
    """Return what a proof's job is submitted with, and what Slurm was asked for that."""

    def find(conf, refusal=""):
        for name in ("scontrol", "runuser"):
            (tmp_path / name).write_text(f'#!/bin/sh\necho "$*" >> {tmp_path}/asked\necho {refusal} >&2\n')
            (tmp_path / name).chmod(0o755)
        (tmp_path / "asked").touch()
        monkeypatch.setenv("PATH", str(tmp_path))
        submitter = jobs.Submitter("n1", NodeState(["IDLE"], partitions=["gpu"]), load({"slurm.conf": conf}), "nobody")
        return submitter.options[2:], (tmp_path / "asked").read_text().splitlines()

    return find


@pytest.mark.parametrize("conf", ["", "AccountingStorageEnforce=associations,limits,qos,safe\n"])
def test_slurm_is_asked_nothing_without_fair_use(options, conf):
    assert options(conf) == ([], [])


@pytest.mark.parametrize(("refusal", "wanted"), [("", ["--qos=uncapped"]), ("error: Invalid qos", [])])
def test_the_qos_is_tried_in_the_proofs_own_partition(options, refusal, wanted):
    found, (asked,) = options(FAIR_USE, refusal)

    assert found == wanted and "sbatch --test-only" in asked and "--partition=gpu" in asked


TIERS = "NodeName=n1\nPartitionName=high Nodes=n1 PriorityTier=9\nPartitionName=low Nodes=n1 AllowGroups=all\n"


@pytest.mark.parametrize(
    ("conf", "up", "partition", "preempts"),
    [
        ("", ["high", "low"], "high", False),
        ("PreemptType=preempt/partition_prio", ["high", "low"], "low", False),
        ("PreemptType=preempt/partition_prio", ["high"], "high", True),
        ("PreemptType=preempt/qos", ["high", "low"], "high", True),
    ],
)
def test_the_proof_knows_when_its_jobs_could_preempt_a_users(conf, up, partition, preempts):
    submitter = jobs.Submitter("n1", NodeState(["MIXED"], partitions=up), load({"slurm.conf": TIERS + conf}), "nobody")

    assert (submitter.options[1], submitter.may_preempt) == (f"--partition={partition}", preempts)
