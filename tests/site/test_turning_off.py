"""Every feature goes, and comes back, while jobs run."""

import pytest
from ansible_collections.gpuyard.cluster.plugins.plugin_utils.cluster.features.registry import FEATURES

from tests.cluster.slurm import eventually

pytestmark = pytest.mark.slow

OFF = {
    "host_names": {"gpuyard_host_names": False},
    "clock": {"gpuyard_clock": False},
    "shared_home": {"gpuyard_shared_home": None},
    "users": {"gpuyard_users": None, "gpuyard_groups": None},
    "job_limits": {"gpuyard_job_limits": False},
    "job_hooks": {"slurm_job_hooks": False, "slurm_job_scratch": None, "slurm_health_check_interval": 0},
    "ssh_guard": {"gpuyard_ssh_guard": False},
    "fabric": {"gpuyard_fabric": False},
    "gpu_driver": {"gpuyard_driver": None},
    "fair_use": {"slurm_fair_use": None},
    "alerts": {"gpuyard_alerts_slack": None, "gpuyard_alerts_webhook": None},
    "metrics": {"gpuyard_metrics": False},
    "login_tools": {"gpuyard_login_tools": False},
}
# Each succeeds on its host only while its feature is on.
SIGNS = {
    "host_names": ("compute-01", "grep -q 'BEGIN gpuyard' /etc/hosts"),
    "job_limits": ("compute-01", "test -e /etc/systemd/system/slurmd.service.d/gpuyard-limits.conf"),
    "job_hooks": ("controller", "scontrol show config | grep -q '^Prolog.*gpuyard'"),
    "fair_use": ("controller", "scontrol show config | grep -q '^AccountingStorageEnforce.*limits'"),
    "alerts": ("controller", "systemctl is-active gpuyard-alerts.timer"),
    "metrics": ("compute-01", "systemctl is-active gpuyard-metrics"),
    "login_tools": ("login", "command -v gpuyard"),
}


@pytest.fixture
def cleared(slurm, playbook):
    yield
    slurm.cancel_all()
    assert playbook().code == 0


def test_all_parts_go_and_come_back_and_no_job_is_lost(lab, slurm, playbook, ssh_as, cleared):
    def features_that_are_on():
        on = {feature for feature, (node, command) in SIGNS.items() if lab.run(node, command, "root").ok}
        return on | ({"ssh_guard"} if ssh_as("ada", "compute-03").returncode else set())

    assert set(OFF) == set(FEATURES)
    everything, off = (
        features_that_are_on(),
        {name: value for feature in OFF.values() for name, value in feature.items()},
    )
    assert everything == {*SIGNS, "ssh_guard"}
    older = slurm.start_job("--nodelist=compute-01 --gres=gpu:1")

    planned = playbook("--check", variables=off | {"gpuyard_confirm": True}).output
    plan = planned.rpartition("Plan for Slurm")[2]
    going = " ".join(line for line in plan.splitlines() if "Turn off" in line)
    assert [feature for feature in FEATURES if feature not in going] == [] and planned.count("Plan for Slurm") == 1
    assert playbook(variables=off | {"gpuyard_confirm": True}).code == 0

    assert features_that_are_on() == set()
    assert ssh_as("ada", "login", "whoami").stdout == "ada\n"
    assert playbook(variables=off).changed == 0
    older.assert_alive()
    newer = slurm.start_job("--nodelist=compute-02 --gres=gpu:1")

    assert playbook().code == 0

    assert features_that_are_on() == everything
    for job in (older, newer):
        job.assert_alive()
        job.end()
    eventually(lambda: all(slurm.node(node) == "idle|none" for node in lab.nodes("slurm_compute")))
