"""Real collectives between the lab's nodes, on CPUs with gloo. Tests named "slow" are left to `make test-slow`."""

import json
import os
import re
import shlex
import shutil
import signal
import socket
import subprocess
import sys
import tarfile
from pathlib import Path

import pytest
from ansible_collections.gpuyard.cluster.plugins.module_utils.common import process

from gpuyard.lab.cluster import USER
from gpuyard.lab.torch_image import install_torch_image
from tests.cluster.slurm import eventually
from tests.support.installs import galaxy_player
from tests.unit.nccl.logs import FOOTER, HEADER, row
from tests.unit.nccl.scripted import make_project

# pyxis would unpack the image for every job.
QUICK_START = ("--host", "controller", "--runtime", "apptainer")
ON_CPUS = (*QUICK_START, "--gpus-per-node", 0)
ONE_SIZE = ("-b", "512K", "-e", "512K", "-w", 1, "--iters", 2)

# Stands in for all_reduce_perf on two nodes with two GPUs each. Its figures are made up; its tasks and hosts are real.
STAND_IN = f"""#!/bin/sh
[ -n "$PMIX_NAMESPACE" ] && [ -e /usr/bin/make ] || exit 1
echo "$(uname -n):1:1 [0] NCCL INFO Using network Socket" > "$NCCL_DEBUG_FILE"
[ "$PMIX_RANK" = 0 ] || exit 0
sleep 1
rank=0
for host in $HOSTS; do
    for _ in 1 2; do echo "#  Rank $rank Group 0 Pid 1 on $host device 0 [0x1b] @FLAVOUR@"; rank=$((rank + 1)); done
done
cat << 'TABLE'
{HEADER}{row()}{FOOTER}TABLE
"""


@pytest.fixture(scope="module")
def image(lab):
    return install_torch_image(lab)


@pytest.fixture
def resumed(slurm):
    """Names the node that a test may drain."""
    yield "compute-03"
    if not slurm.in_service("compute-03"):
        slurm.sh("scontrol update NodeName=compute-03 State=RESUME")
        eventually(lambda: slurm.in_service("compute-03"))


@pytest.fixture
def throttled(slurm, resumed):
    """The node receives at 2 Mbit/s, hundreds of times less than its peers do even on a busy machine."""
    # This machine's end of the node's link.
    link = socket.if_indextoname(int(slurm.sh("ip -o link show eth0", resumed).partition("@if")[2].partition(":")[0]))
    assert link.startswith("veth")
    tc = [*([] if os.geteuid() == 0 else ["sudo", "-n"]), shutil.which("tc") or "/usr/sbin/tc", "qdisc"]
    limit = process.run([*tc, "add", "dev", link, "root", "tbf", "rate", "2mbit", "burst", "16k", "latency", "2s"])
    if not limit.ok:
        stop = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
        stop(f"throttling a node needs iproute2's tc, and root or sudo: {limit.complaint}")
    yield resumed
    process.output_of([*tc, "del", "dev", link, "root"])


@pytest.fixture
def broken(slurm, resumed):
    """The node has lost its container runtime."""
    program = slurm.sh("command -v apptainer", resumed)
    slurm.sh(f"mv {program} {program}.away", resumed)
    yield resumed
    slurm.sh(f"mv {program}.away {program}", resumed)


@pytest.fixture
def source(lab, slurm, tmp_path):
    """A git repository on the cluster, and a folder for what is built from it."""
    folder = slurm.sh("mktemp -d -p ~", user=USER)
    with tarfile.open(tmp_path / "source.tar", "w") as archive:
        archive.add(make_project(tmp_path / "source", STAND_IN), "source")
    with (tmp_path / "source.tar").open("rb") as content:
        subprocess.run([*lab.ssh_command("controller"), f"tar -xC {folder}"], stdin=content, check=True)
    yield folder
    slurm.sh(f"rm -rf {folder}")


def assert_real_all_reduce(report):
    (run,) = report["runs"]
    assert report["passed"] and report["label"] == "CPU, gloo"
    assert (run["collective"], run["ranks"], len(run["hosts"])) == ("all_reduce", 2, 2)
    assert run["data_checked"] and run["completed"] and run["large_busbw"] > 0


def test_two_nodes_all_reduce_by_command(gpuyard, image, runtime):
    done = gpuyard("nccl", "run", *ON_CPUS, "--image", image, "--runtime", runtime, "-e", "1M", "--format", "json")

    assert done.returncode == 0
    assert_real_all_reduce(json.loads(done.stdout))
    (gpuyard.home / "kept.log").write_text(gpuyard("logs").stdout)
    assert gpuyard("nccl", "report", "kept.log", "--ranks", 2).returncode == 0


def test_two_nodes_all_reduce_by_the_playbook_of_a_galaxy_install(lab, slurm, image, tmp_path):
    variables = {"user": USER, "image": image, "runtime": "apptainer", "gpus_per_node": 0, "max_bytes": "1M"}
    variables["report"] = f"{tmp_path}/r.json"
    text = "{{ 6 * 7 }} $(id) 'é'"
    (tmp_path / "vars.yml").write_text(f"gpuyard_nccl_env: {{TEXT: !unsafe {json.dumps(text)}}}")

    flags = ("-i", lab.inventory.resolve() / "hosts.yml", "-e", f"@{tmp_path}/vars.yml")
    output = galaxy_player(tmp_path)("nccl", prefixed(variables), *flags)

    assert "PASSED (CPU, gloo)" in output and not re.search("changed=[1-9]", output)
    assert_real_all_reduce(json.loads((tmp_path / "r.json").read_text()))
    (record,) = (json.loads(file.read_text()) for file in (tmp_path / "home").rglob("run.json"))
    assert record["run"]["jobs"][0]["environment"]["TEXT"] == text
    assert slurm.sh(f"stat -c %U {record['work']}") == USER


def prefixed(variables):
    return {f"gpuyard_nccl_{name}": value for name, value in variables.items()}


@pytest.mark.slow
def test_a_throttled_node_is_named_among_its_peers(gpuyard, slurm, image, throttled):
    search = ("--find-bad-node", "--tolerance", 98, "--format", "json")

    done = gpuyard("nccl", "run", *ON_CPUS, "--image", image, *ONE_SIZE, *search)

    report = json.loads(done.stdout)
    assert (done.returncode, report["bad_nodes"], report["rounds"]) == (1, [throttled], 3)
    assert {pair["result"] for pair in report["pairs"] if throttled in pair["nodes"]} == {"slow"}
    assert slurm.in_service(throttled)


def test_a_broken_node_is_named_and_drained_by_playbook(playbook, slurm, image, broken, tmp_path, monkeypatch):
    monkeypatch.setenv("GPUYARD_HOME", str(tmp_path))
    variables = {"user": USER, "image": image, "runtime": "apptainer", "gpus_per_node": 0, "min_bytes": "1M"}
    variables |= {"max_bytes": "1M", "min_busbw": 0.0001, "find_bad_node": True, "drain": True}

    result = playbook(name="playbooks/nccl.yml", variables=prefixed(variables))

    assert result.code != 0 and f"BAD NODE (CPU, gloo): {broken}" in result.failure
    assert slurm.sh("sinfo --noheader --list-reasons --format=%N") == broken
    assert "|NCCL test: failed with " in slurm.node(broken)


@pytest.mark.slow
def test_a_source_is_built_in_the_image_and_run_with_mpi(gpuyard, image, source):
    where = (*QUICK_START, "--folder", f"{source}/gpuyard", "--image", image)
    building = ("nccl", "build", f"{source}/source", "--make-option", "FLAVOUR=stand-in", *where, "--format", "json")
    assert [json.loads(gpuyard(*building).stdout)["built"] for _ in range(2)] == [True, False]

    hosts = ("--nodelist", "compute-[01-02]", "--env", "HOSTS=compute-01 compute-02")
    done = gpuyard("nccl", "run", *where, *hosts, "--fabric", "infiniband", "--format", "json")

    (run,) = json.loads(done.stdout)["runs"]
    assert (done.returncode, run["ranks"], run["models"]) == (1, 4, ["stand-in"])
    assert run["problems"] == ["The fabric is meant to be infiniband, but NCCL used TCP sockets."]


@pytest.mark.slow
def test_a_drain_by_command_outlasts_site_yml(gpuyard, playbook, slurm, source, resumed):
    # With no container, since Apptainer wants more of root than a lab's node is allowed.
    program = STAND_IN.replace("[ -e /usr/bin/make ]", f'[ "$(uname -n)" != {resumed} ]')
    program = program.replace("$HOSTS", "$(scontrol show hostnames)")
    slurm.sh(f"printf %s {shlex.quote(program)} > {source}/program; chmod +x {source}/program")
    where = ("--host", "root@controller", "--folder", f"{source}/gpuyard", "--binary", f"{source}/program")

    done = gpuyard("nccl", "run", *where, "--find-bad-node", "--drain")

    assert done.returncode == 1 and f"Drained {resumed}" in done.stdout
    assert "PLAY RECAP" in playbook().output
    assert "|NCCL test: failed with " in slurm.node(resumed)


@pytest.mark.slow
def test_gpus_that_torch_cannot_use_fail_the_test(gpuyard, image):
    done = gpuyard("nccl", "run", *QUICK_START, "--image", image)

    assert done.returncode == 1 and "cannot use the GPUs" in done.stdout


@pytest.mark.slow
def test_an_interrupt_frees_the_nodes(gpuyard, slurm, image):
    command = [Path(sys.executable).with_name("gpuyard"), "nccl", "run", *map(str, ON_CPUS), "--image", image]
    environment = {"PATH": "/usr/bin:/bin", "GPUYARD_HOME": str(gpuyard.home), "GPUYARD_SSH": gpuyard.ssh}
    environment["GPUYARD_SSH_PERSIST"] = "0"
    queued = "squeue --noheader --format=%j | grep ^broadcast || true"
    # A suite that runs in the background would otherwise pass on an ignored SIGINT, and wait for ever.
    command = ["env", "--default-signal=INT", *command]
    with subprocess.Popen([*command, "broadcast", "-n", "9999999"], env=environment, stderr=subprocess.PIPE) as running:
        next(line for line in running.stderr if b": running" in line)
        assert slurm.sh(queued)

        running.send_signal(signal.SIGINT)

        assert b"Cancelling" in running.communicate(timeout=120)[1] and running.returncode == 1
    eventually(lambda: not slurm.sh(queued))
