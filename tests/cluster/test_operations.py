"""The options that reshape a cluster: a manual GPU list, the site's own key, configless mode, log rotation."""

import base64

import pytest

from gpuyard.lab.cluster import USER

pytestmark = [pytest.mark.changes, pytest.mark.slow]

NODES = ("compute-01", "compute-02", "compute-03")


def test_logs_rotate_and_the_daemons_write_on(slurm):
    for node, daemon in (("controller", "slurmctld"), ("compute-03", "slurmd")):
        slurm.sh(f"logrotate --debug /etc/logrotate.conf && logrotate --force /etc/logrotate.d/{daemon}", node)
        slurm.sh("sleep 1; srun --gres=gpu:h100:1 true", user=USER)
        slurm.sh(f"test -s /var/log/slurm/{daemon}.log.1 && test -s /var/log/slurm/{daemon}.log", node)


def test_the_guides_variables_shape_each_node(playbook, slurm, tmp_path, put_back):
    (tmp_path / "more.yml").write_text(
        """
        all:
          hosts:
            compute-01:
              slurm_gres_gpu_devices: [{device_file: /dev/nvidia1, type: fast}]
              slurm_compute_node_name: renamed
            compute-02: {slurm_gres_gpu_type: ampere, slurm_node_options: {CoreSpecCount: 0, Features: ib}}
            compute-03: {slurm_gres_enabled: false}
        """
    )

    result = playbook("-i", tmp_path / "more.yml", variables={"gpuyard_confirm": True})

    assert result.code == 0 and "Nodes: 3 passed" in result.output
    assert [slurm.gres(node) for node in ("renamed", *NODES)] == ["gpu:fast:1", "", "gpu:ampere:4", "(null)"]
    assert slurm.sh("srun --partition=cpu hostname", user=USER) == "compute-03"


def test_the_sites_own_key_and_packages_are_used_and_the_key_is_never_shown(playbook, slurm, lab, tmp_path, put_back):
    key = base64.b64encode(b"a planted secret of more than 32 bytes").decode()
    variables = {"slurm_packages": {"login": ["slurm-client", "tree"]}, "gpuyard_verify": "never"}
    (tmp_path / "secret.yml").write_text(f"slurm_munge_key: {key}\n")

    result = playbook("-vvv", "--diff", "-e", f"@{tmp_path}/secret.yml", variables=variables)

    assert result.code == 0 and key not in result.output
    assert {slurm.sh("base64 -w0 /etc/munge/munge.key", node) for node in lab.nodes()} == {key}
    assert not lab.run("controller", f"(journalctl; cat /var/lib/gpuyard/*.json) | grep -F {key}").ok
    assert slurm.sh("tree --version && srun --gres=gpu:1 true", user=USER)


def test_configless_mode_comes_and_goes_under_a_running_job(playbook, slurm, put_back):
    job = slurm.start_job("--gres=gpu:a100:1")
    configless = {"slurm_configless": True}

    assert playbook(variables=configless).code == 0
    assert not any(slurm.slurm_confs()[node] for node in NODES)

    configless |= {"slurm_conf_extra": {"KillWait": 41}, "gpuyard_verify": "never"}
    assert playbook(variables=configless).code == 0
    assert "KillWait=41" in slurm.sh("cat /run/slurm/conf/slurm.conf", "compute-01")
    assert playbook(variables=configless).changed == 0

    assert playbook(variables={"gpuyard_verify": "never"}).code == 0
    assert len(set(slurm.slurm_confs().values())) == 1
    job.end()
