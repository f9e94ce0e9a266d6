"""The RxDM prolog and epilog: on a real Docker engine with a stand-in image, and under the lab's Slurm."""

import contextlib
import io
import os
import shutil
import tarfile
from types import SimpleNamespace

import pytest
from ansible_collections.gpuyard.cluster.plugins.module_utils.cluster.containers import tcpx
from ansible_collections.gpuyard.cluster.plugins.module_utils.cluster.containers.layout import record_text

from gpuyard.lab.cluster import USER
from gpuyard.lab.engine import connect
from tests.cluster.slurm import eventually
from tests.support.registry import busybox_layer, entry, require_programs

# The engine gets everything but the flags that would give a test container the machine.
_DOCKER = """#!/bin/bash
echo "$*" >> {log}
kept=()
for word; do
    case $word in
    --privileged | --cap-add=* | --network=* | --gpus=* | --ulimit=*) ;;
    run) kept+=(run --network=none --user={uid}) ;;
    *) kept+=("$word") ;;
    esac
done
exec {docker} "${{kept[@]}}"
"""
_MANAGER = """#!/bin/sh
grep -q broken "$4" && { echo "no such NIC"; exit 1; }
trap exit TERM
touch "$8/socket"
sleep 300 & wait
"""
_INSTALLER = "#!/bin/sh\nmkdir -p /var/lib/tcpx/lib64 && touch /var/lib/tcpx/lib64/libnccl-net.so\n"
JOB = str(90_000_000 + os.getpid())


@pytest.fixture(scope="module")
def stand_in(lab):
    require_programs(["busybox", "docker"])
    own = [entry("tcpgpudmarxd/build/app/tcpgpudmarxd", _MANAGER, 0o755), entry("usr/bin/install", _INSTALLER, 0o755)]
    archive = io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w") as tar:
        for info, data in [*busybox_layer(), *own]:
            tar.addfile(info, io.BytesIO(data))
    client, name = connect(), f"gpuyard-test-rxdm:{JOB}"
    client.api.import_image_from_data(archive.getvalue(), *name.split(":"), changes=["ENV PATH=/usr/bin:/bin"])
    yield name
    client.images.remove(name, force=True)


@pytest.fixture
def a3(stand_in, tmp_path, monkeypatch):
    """a3(context, job) runs the script for a job on two nodes, below tmp_path."""
    shim = _DOCKER.format(log=tmp_path / "calls", docker=shutil.which("docker"), uid=os.getuid())
    config = record_text(manager=stand_in, plugin=stand_in)
    for path, text in {tcpx.TOPOLOGY: "", "/etc/gpuyard/tcpx.json": config, "/bin/docker": shim}.items():
        (tmp_path / path[1:]).parent.mkdir(parents=True)
        (tmp_path / path[1:]).write_text(text)
    for folder in ("run", "var/lib/nvidia/lib64"):
        (tmp_path / folder).mkdir(parents=True)
    (tmp_path / "bin/docker").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}/bin:{os.environ['PATH']}")
    monkeypatch.setenv("SLURM_CONF", os.devnull)
    monkeypatch.setenv("SLURM_JOB_NUM_NODES", "2")

    def has_settled(job):
        manager = containers_of(stand_in)[f"receive-datapath-manager-{job}"]
        return manager.status == "exited" or (tmp_path / f"run/tcpx-{job}/socket").exists()

    def run(context, job=JOB):
        # In place of the prolog's fixed pause, which a busy engine outlasts.
        monkeypatch.setattr(tcpx, "time", SimpleNamespace(sleep=lambda _: eventually(lambda: has_settled(job))))
        monkeypatch.setenv("SLURM_SCRIPT_CONTEXT", f"{context}_slurmd")
        monkeypatch.setenv("SLURM_JOB_ID", job)
        return tcpx.main(tmp_path)

    yield run
    for container in containers_of(stand_in).values():
        container.remove(force=True)


def containers_of(image):
    return {each.name: each for each in connect().containers.list(all=True, filters={"ancestor": image})}


def test_the_epilog_removes_its_own_container_and_no_other(a3, stand_in, tmp_path):
    stranger = connect().containers.create(stand_in, ["true"], name=f"stranger-{JOB}", network_mode="none")
    neighbour = f"{JOB}1"
    assert (a3("prolog"), a3("prolog", neighbour)) == (0, 0)
    assert (tmp_path / f"run/tcpx-{JOB}/socket").exists() and (tmp_path / "var/lib/tcpx/lib64/libnccl-net.so").exists()

    assert a3("epilog") == 0

    left = {name: container.status for name, container in containers_of(stand_in).items()}
    assert left == {stranger.name: "created", f"receive-datapath-manager-{neighbour}": "running"}
    assert [path.name for path in (tmp_path / "run").iterdir()] == [f"tcpx-{neighbour}"]
    calls = (tmp_path / "calls").read_text()
    assert calls.count(" install\n") == 1
    assert calls.count("--privileged --cap-add=NET_ADMIN --network=host --gpus=all") == 2


def test_a_requeued_job_gets_a_new_manager(a3, stand_in):
    a3("prolog")
    [first] = containers_of(stand_in).values()

    assert a3("prolog") == 0

    [second] = containers_of(stand_in).values()
    assert second.id != first.id and second.status == "running"


def test_a_manager_that_dies_fails_the_prolog_in_its_own_words(a3, stand_in, tmp_path, capsys):
    (tmp_path / tcpx.TOPOLOGY[1:]).write_text("broken")

    assert (a3("prolog"), a3("epilog")) == (1, 0)

    assert "stopped at once: no such NIC" in capsys.readouterr().err
    assert containers_of(stand_in) == {}


# A node has no Docker engine. This one has a manager running, and is down by the time of the epilog.
_LAB_DOCKER = """#!/bin/sh
echo "$*" >> /run/docker-calls
case $1 in
run) mkdir -p /var/lib/tcpx/lib64; touch /var/lib/tcpx/lib64/libnccl-net.so ;;
inspect) echo true ;;
ps) [ "$SLURM_SCRIPT_CONTEXT" = prolog_slurmd ] ;;
esac
"""


@contextlib.contextmanager
def looking_like_a3(slurm, node):
    folder = os.path.dirname(tcpx.TOPOLOGY)
    slurm.sh(f"cat > /usr/local/bin/docker << 'END'\n{_LAB_DOCKER}END\nchmod +x /usr/local/bin/docker", node)
    slurm.sh(f"mkdir {folder} && touch {tcpx.TOPOLOGY}", node)
    try:
        yield
    finally:
        slurm.sh(f"rm -rf {folder} /usr/local/bin/docker /run/docker-calls /var/lib/tcpx", node)


@pytest.mark.slow
def test_slurm_runs_it_on_a3_nodes_of_a_job_on_several_beside_the_sites_epilog(lab, slurm):
    *_, plain, node = (name for name in lab.nodes("slurm_compute") if lab.machine(name).cards)
    look = "sh -c 'echo $SLURM_JOB_ID $(hostname) $(ls -d /run/tcpx-$SLURM_JOB_ID 2> /dev/null)'"

    with looking_like_a3(slurm, node):
        alone = slurm.sh(f"srun -w {node} {look}", user=USER).split()
        lines = sorted(slurm.sh(f"srun -N2 -w {plain},{node} {look}", user=USER).splitlines())
        job = lines[0].split()[0]
        eventually(lambda: lab.run(node, f"grep -qx {job} /run/site-epilogs").ok)
        calls = slurm.sh("cat /run/docker-calls", node)

    assert alone[1:] == [node]
    assert lines == [f"{job} {plain}", f"{job} {node} /run/tcpx-{job}"]
    assert f"--name=receive-datapath-manager-{job} " in calls
    assert not lab.run(node, f"test -e /run/tcpx-{job}").ok
    eventually(lambda: slurm.in_service(node))
