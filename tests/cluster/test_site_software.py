"""site.yml on a cluster in use whose Slurm is not the distribution's. tests/services has the rules one by one."""

import pytest

from tests.support.slurm_smd import as_debians, as_slurm_smd

NODES = ("controller", "compute-01")


@pytest.fixture
def job(lab, slurm):
    for node in NODES:
        as_slurm_smd(lab, node)
    running = slurm.start_job("--nodelist=compute-01")
    yield running
    for node in NODES:
        as_debians(lab, node)
    running.assert_alive()
    running.end()


def state_of(slurm):
    packages = {node: slurm.sh("dpkg-query --show", node) for node in NODES}
    return packages, slurm.pids(), slurm.slurm_confs()


def test_the_roles_leave_schedmds_packages_as_they_are(playbook, slurm, job):
    before = state_of(slurm)
    for node in NODES:
        slurm.sh("rm /var/lib/gpuyard/receipt.json", node)

    result = playbook(variables={"gpuyard_verify": "never"})

    assert result.code == 0 and state_of(slurm) == before
    assert all(slurm.lab.run(node, "test -e /var/lib/gpuyard/receipt.json").ok for node in NODES)


def test_packages_that_would_replace_them_are_refused_before_any_change(playbook, slurm, job, tmp_path):
    before = state_of(slurm)
    (tmp_path / "more.yml").write_text("all: {hosts: {compute-01: {slurm_packages: {compute: [slurmd]}}}}")

    result = playbook("-i", tmp_path / "more.yml", variables={"slurm_conf_extra": {"KillWait": 41}})

    # Debian 12's apt does not offer the removal, and names the conflict instead.
    why = {
        "22.05": "apt cannot install slurmd: slurm-smd : Conflicts: slurm-wlm-basic-plugins",
        "24.11": "installing slurmd would remove slurm-smd, slurm-smd-client",
    }
    assert f"compute-01: {why[slurm.release]}" in result.failure
    assert result.changed == 0 and state_of(slurm) == before
