"""When the TCPX prolog acts, and whom it runs after itself. tests/containers has it drive a real Docker."""

import pytest
from ansible_collections.gpuyard.cluster.plugins.module_utils.cluster.containers import tcpx


@pytest.fixture
def script(host, monkeypatch):
    host.program("docker", f'echo "$1" >> {host["/calls"]}; echo "no engine" >&2; exit 1')
    host.program("logger", "true")
    host.write("/etc/gpuyard/tcpx.json", '{"format": 1, "manager": "m", "plugin": "p"}')
    monkeypatch.setenv("SLURM_CONF", str(host.write("/slurm.conf")))

    def run(context, **env):
        for name, value in {"SLURM_SCRIPT_CONTEXT": f"{context}_slurmd", "SLURM_JOB_ID": "7", **env}.items():
            monkeypatch.setenv(name, value)
        return tcpx.main(host.root, settle_seconds=0)

    return run


@pytest.mark.parametrize(
    ("a3", "env", "acts"),
    [
        (False, {"SLURM_JOB_NUM_NODES": "2"}, False),
        (True, {"SLURM_JOB_NUM_NODES": "1"}, False),
        (True, {"SLURM_NODELIST": "a3-1"}, False),
        (True, {"SLURM_NODELIST": "a3-[1-2]"}, True),
        (True, {"SLURM_JOB_NUM_NODES": "2"}, True),
    ],
)
def test_only_a_job_on_several_a3_nodes_needs_docker(host, script, a3, env, acts):
    if a3:
        host.write(tcpx.TOPOLOGY)

    assert (script("prolog", **env), script("epilog"), host["/calls"].exists()) == (int(acts), 0, acts)


def test_the_epilog_does_not_drain_a_node_whose_docker_is_down(host, script, capsys):
    host.write("/run/tcpx-7/socket")

    assert script("epilog") == 0
    assert "no engine" in capsys.readouterr().err and not host["/run/tcpx-7"].exists()


def test_nothing_is_removed_without_a_job_id(host, script):
    host.write("/run/tcpx-/kept")

    assert script("epilog", SLURM_JOB_ID="") == 2 and host["/run/tcpx-/kept"].exists()


def test_the_sites_scripts_run_in_slurms_order_and_their_failure_counts(host, script):
    for name, status in (("1", 0), ("2", 5), ("3", 0)):
        host.write(f"/e.d/{name}", f"#!/bin/sh\necho {name}:$SLURM_JOB_ID >> {host['/ran']}; exit {status}", 0o755)
    host.write("/slurm.conf", f"{tcpx.CHAINED}Epilog={host['/e.d']}/*\n{tcpx.CHAINED}Prolog=/no/such\n")

    assert (script("epilog"), script("prolog")) == (5, 1)
    assert host["/ran"].read_text().split() == ["3:7", "2:7"]
