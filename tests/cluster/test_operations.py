"""The options that reshape a cluster: a manual GPU list, configless mode, a takeover, accounting, log rotation."""

import base64

import pytest
from ansible_collections.gpuyard.cluster.plugins.plugin_utils.backends.transports import Ssh
from ansible_collections.gpuyard.cluster.plugins.plugin_utils.jobs.client import Client

from gpuyard.lab.cluster import USER
from tests.cluster.slurm import eventually

pytestmark = pytest.mark.usefixtures("restored")

NODES = ("compute-01", "compute-02", "compute-03")


@pytest.mark.slow
def test_logs_rotate_and_the_daemons_write_on(slurm):
    for node, daemon in (("controller", "slurmctld"), ("compute-03", "slurmd")):
        slurm.sh(f"logrotate --debug /etc/logrotate.conf && logrotate --force /etc/logrotate.d/{daemon}", node)
        slurm.sh("sleep 1; srun --gres=gpu:h100:1 true", user=USER)
        slurm.sh(f"test -s /var/log/slurm/{daemon}.log.1 && test -s /var/log/slurm/{daemon}.log", node)


@pytest.mark.slow
def test_the_guides_variables_shape_each_node(playbook, slurm, tmp_path):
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

    result = playbook("-i", tmp_path / "more.yml")

    assert result.code == 0 and "Nodes: 3 passed" in result.output
    assert [slurm.gres(node) for node in ("renamed", *NODES)] == ["gpu:fast:1", "", "gpu:ampere:4", "(null)"]
    assert slurm.sh("srun --partition=cpu hostname", user=USER) == "compute-03"
    assert playbook(variables={"gpuyard_verify": "never"}).code == 0


@pytest.mark.slow
def test_the_sites_own_key_and_packages_are_used_and_the_key_is_never_shown(playbook, slurm, lab, tmp_path):
    key = base64.b64encode(b"a planted secret of more than 32 bytes").decode()
    variables = {"slurm_packages": {"login": ["slurm-client", "tree"]}, "gpuyard_verify": "never"}
    (tmp_path / "secret.yml").write_text(f"slurm_munge_key: {key}\n")

    result = playbook("-vvv", "--diff", "-e", f"@{tmp_path}/secret.yml", variables=variables)

    assert result.code == 0 and key not in result.output
    assert {slurm.sh("base64 -w0 /etc/munge/munge.key", node) for node in lab.nodes()} == {key}
    assert not lab.run("controller", f"(journalctl; cat /var/lib/gpuyard/*.json) | grep -F {key}").ok
    assert slurm.sh("tree --version && srun --gres=gpu:1 true", user=USER)


@pytest.mark.slow
def test_configless_mode_comes_and_goes_under_a_running_job(playbook, slurm):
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


@pytest.mark.slow
def test_a_hand_made_cluster_is_taken_over_only_when_asked(playbook, slurm, lab):
    slurm.sh("systemctl stop slurmctld; install -d -o slurm /var/spool/by-hand")
    for node in lab.nodes():
        slurm.sh(
            "rm -r /var/lib/gpuyard; sed -i -e 1d -e s/=gpuyard$/=by-hand/ -e /^HealthCheck/d "
            "-e s,/var/lib/slurm/slurmctld,/var/spool/by-hand, -e s/PartitionName=gpu/PartitionName=main/ "
            "/etc/slurm/slurm.conf",
            node,
        )
    slurm.sh("systemctl start slurmctld")
    for node in NODES:
        slurm.sh("systemctl restart slurmd", node)
    job = slurm.start_job("--gres=gpu:a100:1")
    by_hand, key = slurm.slurm_confs(), slurm.sh("sha256sum /etc/munge/munge.key")
    asked = {"slurm_takeover": True, "slurm_partitions": [{"name": "main"}], "gpuyard_verify": "never"}

    assert "was not written by gpuyard" in playbook().failure
    assert f'Removing partition "main" would kill job {job.id}' in playbook("-e", "slurm_takeover=true").failure
    bad = {"slurm_conf_extra": {"TopologyPlugin": "topology/tree"}, "slurm_extra_files": {"topology.conf": "Bad=1\n"}}
    assert "rolled back" in playbook(variables=asked | bad).failure
    assert slurm.slurm_confs() == by_hand
    assert playbook(variables=asked).code == 0

    conf = slurm.sh("cat /etc/slurm/slurm.conf")
    assert "ClusterName=by-hand" in conf and "StateSaveLocation=/var/spool/by-hand" in conf
    assert slurm.sh("cat /var/lib/gpuyard/before-takeover/slurm.conf", "compute-01") == by_hand["compute-01"].strip()
    assert slurm.sh("sha256sum /etc/munge/munge.key") == key
    job.end()


@pytest.mark.slow
def test_accounting_is_added_under_a_running_job_and_sacct_shows_gpus(playbook, slurm, tmp_path):
    (tmp_path / "more.yml").write_text("slurm_database: {hosts: {controller: }}")
    running = slurm.start_job("--gres=gpu:h100:1")
    kept = {"slurm_partitions": [{"name": slurm.sh("sinfo --noheader --format=%R")}]}

    assert playbook("-i", tmp_path / "more.yml", variables=kept).code == 0

    job = slurm.start_job("--gres=gpu:a100:2")
    job.end()
    running.end()
    sacct = f"sacct --noheader --parsable2 --allocations --jobs={job.id} --format=State,AllocTRES"
    used = eventually(lambda: "COMPLETED" in (line := slurm.sh(sacct, user=USER)) and line)
    assert "gres/gpu:a100=2" in used and "gres/gpu=2" in used
    assert playbook("-i", tmp_path / "more.yml", variables=kept).changed == 0

    slurm.sh("systemctl stop mariadb")
    try:
        assert "Accounting does not answer" in playbook("--limit=compute-03", name="playbooks/verify.yml").failure
    finally:
        slurm.sh("systemctl start mariadb && systemctl restart slurmdbd")


@pytest.mark.slow
def test_the_accounts_tell_how_a_job_ended_when_nothing_else_does(gpuyard, slurm, monkeypatch):
    class EmptyQueue:
        def execute(self, script, *args, **options):
            return Ssh("controller").execute(f"squeue() {{ :; }}\n{script}", *args, **options)

    run = gpuyard("submit", "--host=controller", "sh", "-c", "exit 5").stdout.strip()
    eventually(lambda: "FAILED" in slurm.sh(f"sacct --allocations --name=sh.{run}", user=USER))
    slurm.sh(f"rm -r .local/share/gpuyard/work/{run}", user=USER)
    monkeypatch.setenv("GPUYARD_SSH", gpuyard.ssh)
    client = Client(gpuyard.home, EmptyQueue())

    found = client.status(client.records.find(run)).deciding

    assert (found.state, found.exit_code) == ("failed", 5)
