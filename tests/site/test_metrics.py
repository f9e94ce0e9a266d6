"""A real Prometheus and the monitor, on the exporters of simulated GPUs."""

import json
import re
import subprocess
from pathlib import Path

import pytest

from tests.cluster.slurm import eventually
from tests.support.prometheus import program, promtool

NODE = "compute-01"
ROOT = "/var/lib/gpuyard-lab/root"
FOLDER = "/var/tmp/test-prometheus"
GET = "python3 -c 'import sys, urllib.request as u; print(u.urlopen(sys.argv[1]).read().decode())'"


@pytest.fixture
def prometheus(lab, slurm):
    """On the controller's loopback, with the files that site.yml wrote."""
    more = "global: {evaluation_interval: 1s}\nrule_files: [/etc/gpuyard/prometheus/rules.yml]"
    with Path(program("prometheus")).open("rb") as binary:
        copy = f"mkdir -p {FOLDER} && cat > {FOLDER}/prometheus && chmod +x {FOLDER}/prometheus"
        subprocess.run([*lab.ssh_command("controller", "root"), copy], stdin=binary, check=True)
    try:
        slurm.sh(f"""
            cd {FOLDER} && {{ cat /etc/gpuyard/prometheus/scrape.yml; echo '{more}'; }} > config.yml &&
            systemd-run --collect --unit=test-prometheus {FOLDER}/prometheus --config.file={FOLDER}/config.yml \\
                --storage.tsdb.path={FOLDER}/data --web.listen-address=127.0.0.1:9811""")

        def query(expression):
            answer = lab.run("controller", f"{GET} 'http://127.0.0.1:9811/api/v1/query?query={expression}'")
            return json.loads(answer.stdout)["data"]["result"] if answer.ok else []

        yield query
    finally:
        slurm.sh(f"systemctl stop test-prometheus; rm -rf {FOLDER}")


@pytest.fixture
def jobs(slurm):
    """A job on each GPU of the node, by Slurm's index. Only the first GPU works."""
    load = json.dumps({"0": {"percent": 93, "used_mib": 40000, "watts": 612.5}})
    slurm.sh(f"echo '{load}' > {ROOT}/load.json", NODE)
    started = []
    try:
        started.extend(slurm.start_job(f"--nodelist={NODE} --gpus=1 --mem=50M --time=5") for _ in range(2))
        yield sorted((job.id for job in started), key=lambda job: "IDX:1" in slurm.sh(f"scontrol -d show job {job}"))
    finally:
        slurm.sh(f"rm -f {ROOT}/load.json {ROOT}/HANG", NODE)
        # In case Slurm's own round of it met the hung tool.
        slurm.sh("/usr/local/libexec/gpuyard-health", NODE)
        for job in started:
            job.end()


def test_the_idle_job_is_named_and_a_hung_tool_names_none(slurm, prometheus, jobs, gpuyard):
    busy, idle = jobs

    def monitor():
        data = json.loads(gpuyard("monitor", "--backend", "slurm", "--host", "login", "--format", "json").stdout)
        cluster = data["cluster"]["data"]
        load = {job["id"]: job["use_percent"] for job in cluster["queue"]}
        named = {job["id"]: job["idle"][0]["index"] for job in cluster["use"]["idle_jobs"] if job["id"] in jobs}
        return load[busy], load[idle], named

    def firing():
        alerts = [each["metric"] for each in prometheus('ALERTS{alertname="GpuyardGpuHeldIdle",alertstate="firing"}')]
        return [(each["slurm_job"], each["user"], each["gpu"]) for each in alerts if each["slurm_job"] in jobs]

    def scraped(node):
        return slurm.sh(f"{GET} http://{node}:9809/metrics") + "\n"

    assert eventually(firing, 120) == [(idle, "alice", "0000:3b:00.0")]
    eventually(lambda: [each["value"][1] for each in prometheus("up")] == ["1"] * 4)
    assert monitor() == (93, 0, {idle: 1})
    shown = gpuyard("monitor", "--backend", "slurm", "--host", "login").stdout
    assert re.search(rf"^{idle} +wrap +alice +1 of 1 .* {NODE}:1", shown, re.MULTILINE)
    assert f'gpuyard_gpu_power_watts{{node="{NODE}",gpu="0000:18:00.0"}} 612.5\n' in scraped(NODE)
    assert f'gpuyard_node_gpus_allocated{{node="{NODE}"}} 2\n' in scraped("controller")
    assert slurm.sh("ps -o uid= -p $(systemctl show -p MainPID --value gpuyard-metrics)", NODE) != "0"
    for node in (NODE, "controller"):
        promtool("check", "metrics", stdin=scraped(node))

    slurm.sh("/usr/local/libexec/gpuyard-health", NODE)
    eventually(lambda: f'gpuyard_gpu_healthy{{node="{NODE}",gpu="0000:18:00.0"}} 1\n' in scraped(NODE))

    slurm.sh(f"touch {ROOT}/HANG", NODE)
    eventually(lambda: f'gpuyard_gpu_sample_success{{node="{NODE}",gpu="0000:18:00.0"}} 0\n' in scraped(NODE))
    assert not re.search("utilization|watts|idle", scraped(NODE))
    assert monitor() == (None, None, {})


def test_a_node_answers_the_hosts_that_watch_and_refuses_another_node(lab, slurm):
    """To a node's exporter, another compute node is as much a stranger as any host outside the cluster."""
    refused = lab.run("compute-02", f"{GET} http://{NODE}:9809/metrics")

    assert "HTTP Error 403" in refused.stderr
    eventually(lambda: "Add it to gpuyard_metrics_allow" in slurm.sh("journalctl -u gpuyard-metrics", NODE))
    for asker, host in (("login", NODE), ("controller", NODE), (NODE, "localhost"), ("compute-02", "controller")):
        assert "# HELP gpuyard_" in slurm.sh(f"{GET} http://{host}:9809/metrics", asker)


@pytest.mark.parametrize("unit", ["slurmdbd", pytest.param("mariadb", marks=pytest.mark.slow)])
def test_a_database_that_is_down_has_a_metric_and_an_alert(slurm, unit):
    def metric():
        # A new exporter asks at once.
        slurm.sh("systemctl reset-failed gpuyard-metrics; systemctl restart gpuyard-metrics")
        pattern = r"^gpuyard_slurmdbd_up (.)"
        return eventually(lambda: re.findall(pattern, slurm.sh(f"{GET} http://localhost:9809/metrics"), re.MULTILINE))

    def told():
        slurm.sh("systemctl start gpuyard-alerts")
        # No receiver listens, so the events wait.
        waiting = json.loads(slurm.sh("cat /var/lib/gpuyard/alerts.json"))["waiting"]["webhook"]
        return [event["kind"] for event in waiting if event["kind"].startswith("database")][-1:]

    job = slurm.start_job(f"--nodelist={NODE} --mem=50M --time=10")
    slurm.sh(f"systemctl stop {unit}")
    try:
        assert metric() == ["0"]
        eventually(lambda: told() == ["database_silent"], 240)
        job.assert_alive()
    finally:
        slurm.sh("systemctl start mariadb slurmdbd")
        job.end()

    eventually(lambda: told() == ["database_returned"])
    assert metric() == ["1"]
