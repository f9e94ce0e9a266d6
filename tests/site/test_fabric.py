"""The ports are simulated files. The packages, the drains and the jobs are real."""

import contextlib
import shlex

import pytest

from gpuyard.lab.cluster import USER
from gpuyard.lab.node_files import HARDWARE_ROOT
from tests.cluster.slurm import eventually
from tests.unit.nccl.logs import log

NODE = "compute-03"
PORT = f"{HARDWARE_ROOT}/sys/class/infiniband/mlx5_1/ports/1"
CHECK = "/usr/local/libexec/gpuyard-node health"
DOWN = {"state": "1: DOWN", "phys_state": "2: Polling"}
SLOW = {"rate": "100 Gb/sec (4X EDR)"}
IS_SLOW = "port mlx5_1:1 runs at 100 of 400 Gb/s"


@contextlib.contextmanager
def port_with(slurm, files):
    def write(texts):
        slurm.sh("; ".join(f"echo {shlex.quote(text)} > {PORT}/{name}" for name, text in texts.items()), NODE)

    before = {name: slurm.sh(f"cat {PORT}/{name}", NODE) for name in files}
    write(files)
    try:
        yield
    finally:
        write(before)
        slurm.sh(CHECK, NODE)


def test_compute_nodes_have_the_rdma_tools(slurm):
    assert "ibstat" in slurm.sh("command -v ibv_devinfo && command -v ibstat", NODE)


@pytest.mark.slow
def test_a_port_that_is_down_or_slow_drains_its_node_by_name_until_it_is_mended(slurm):
    for fault, words in ((DOWN, "port mlx5_1:1 is down (Polling)"), (SLOW, IS_SLOW)):
        with port_with(slurm, fault):
            slurm.sh(CHECK, NODE)
            state, _, reason = slurm.node(NODE).partition("|")

            assert state.startswith("drain") and reason == f"gpuyard hardware: {words}"
        eventually(lambda: slurm.in_service(NODE))


@pytest.mark.slow
def test_a_slow_job_s_verdict_names_the_port_and_so_does_a_report_on_its_log(slurm, gpuyard, tmp_path):
    # Stands in for all_reduce_perf, with made-up figures. It waits for the other node, as a collective would.
    table = log(20, hosts=("compute-02", NODE), each=1)
    script = f"""#!/bin/sh
touch "$0.$SLURM_PROCID"
[ "$SLURM_PROCID" = 0 ] || exit 0
until [ -e "$0.1" ]; do sleep 0.1; done
printf %s {shlex.quote(table)}
"""
    folder = slurm.sh("mktemp -d -p ~", user=USER)
    slurm.sh(f"printf %s {shlex.quote(script)} > {folder}/perf; chmod +x {folder}/perf", user=USER)
    cause = f"Likely cause: on {NODE}, {IS_SLOW}."
    try:
        with port_with(slurm, SLOW):
            ran = gpuyard(
                *("nccl", "run", "--host", "login", "--binary", f"{folder}/perf", "--nodelist", f"compute-02,{NODE}"),
                *("--no-exclusive", "--cpus", 1, "--memory", "100M", "--time", "2m", "--queue-time", "2m"),
                *("--gpus-per-node", 1, "--min-busbw", 80, "--env", f"GPUYARD_SIMULATED_ROOT={HARDWARE_ROOT}"),
            )
    finally:
        slurm.sh(f"rm -r {folder}", user=USER)

    assert ran.returncode == 1 and cause in ran.stdout
    (tmp_path / "job.log").write_text(gpuyard("logs", ran.stdout.partition("gpuyard logs ")[2].split()[0]).stdout)
    assert cause in gpuyard("nccl", "report", tmp_path / "job.log", "--min-busbw", 80).stdout
    assert gpuyard("nccl", "report", tmp_path / "job.log", "--min-busbw", 10).returncode == 0
