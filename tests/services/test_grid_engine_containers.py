"""Jobs in real Apptainer on Debian's Grid Engine."""

import io
import json
import subprocess
import sys
import tarfile
from pathlib import Path

import pytest

from gpuyard.client.client import Client
from gpuyard.core.run import Array, Artifact, Job, Run, Target
from tests.support.engine import docker
from tests.support.gridengine import HOST, grid_engine
from tests.support.projects import by_model, context, make_project
from tests.support.registry import busybox_layer

ROOT = Path(__file__).parents[2]
IMAGE = "/srv/busybox.sqsh"
# As for the lab's nodes.
NESTING = ["--cap-add=SYS_ADMIN", "--security-opt=seccomp=unconfined", "--security-opt=apparmor=unconfined"]
NESTING += ["--device-cgroup-rule=c 10:229 rwm", "--tmpfs=/tmp:exec"]
PACKAGES = ("fuse3", "fuse-overlayfs", "libseccomp2", "squashfs-tools", "squashfuse")


def busybox_tar():
    root = io.BytesIO()
    with tarfile.open(fileobj=root, mode="w") as tar:
        for info, data in busybox_layer():
            tar.addfile(info, io.BytesIO(data))
    return root.getvalue()


@pytest.fixture(scope="module")
def grid(tmp_path_factory):
    subprocess.run(["scripts/set-up", "apptainer"], cwd=ROOT, check=True)
    with grid_engine(tmp_path_factory.mktemp("grid"), NESTING, PACKAGES) as grid:
        docker("cp", str(ROOT / ".venv/apptainer.deb"), f"{grid.container}:/srv")
        docker("exec", "--interactive", grid.container, "sqfstar", IMAGE, stdin=busybox_tar())
        grid.run("dpkg --install /srv/apptainer.deb && touch /etc/localtime", "root")
        grid.run((ROOT / "gpuyard/lab/containers.sh").read_text(), "root")
        yield grid


@pytest.fixture(autouse=True)
def laptop(grid, tmp_path, monkeypatch):
    (tmp_path / "config.toml").touch()
    monkeypatch.setenv("GPUYARD_CONFIG", str(tmp_path / "config.toml"))
    monkeypatch.setenv("GPUYARD_HOME", str(tmp_path / "home"))
    monkeypatch.setenv("GPUYARD_SSH", grid.ssh)


def on_the_grid(folder, *words):
    command = [Path(sys.executable).with_name("gpuyard"), *words, "--backend=sge", f"--host={HOST}", "--format=json"]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=240)


@pytest.mark.slow
def test_an_artifact_goes_from_one_container_to_an_array_of_others():
    made = (Artifact("made", "/made.txt"),)
    read = 'echo "$(cat /made.txt) $GPUYARD_ARRAY_INDEX $GPUYARD_RANK ${SGE_ROOT:-clean}"'
    jobs = (
        Job("make", ("sh", "-c", "echo handed on > /made.txt"), IMAGE, outputs=made),
        Job("read", ("sh", "-c", read), IMAGE, inputs=made, after=("make",), array=Array(2)),
    )
    client = Client()

    record = client.submit(Run("contained", jobs), Target("sge", HOST))
    status = client.wait(record)

    logs = [b"".join(client.log(record, *task.key)).decode() for task in status.tasks]
    assert status.state == "succeeded", (status.tasks, logs)
    assert logs == ["", "handed on 0 0 clean\n", "handed on 1 0 clean\n"]


@pytest.mark.slow
def test_a_pipeline_resumes_with_the_artifact_of_its_first_run(tmp_path):
    def start(command, *words):
        made = [{"name": "made", "path": "/made.txt"}]
        stages = [
            {"name": "make", "command": "sh -c 'echo yes > /made.txt'", "artifacts": {"outputs": made}},
            {"name": "read", "command": command, "depends_on": ["make"], "artifacts": {"inputs": made}},
        ]
        pipeline = {"name": "two", "experiment_id": "1", "image": "unused/name:1"}
        pipeline["stages"] = [{**stage, "type": "custom"} for stage in stages]
        (tmp_path / "pipeline.yaml").write_text(json.dumps(pipeline))
        done = on_the_grid(tmp_path, "pipeline", "start", "--image", IMAGE, *words)
        assert '"stages"' in done.stdout, done.stdout + done.stderr
        return done.returncode, json.loads(done.stdout)["stages"]

    code, first = start("grep no /made.txt")
    assert (code, [stage["state"] for stage in first]) == (1, ["succeeded", "failed"])

    code, second = start("grep yes /made.txt", "--resume")
    assert code == 0 and second[0]["run"] == first[0]["run"] != second[1]["run"]


@pytest.mark.slow
def test_each_model_gets_its_true_status(grid, tmp_path):
    good = 'echo "performance: 12.5 samples_per_second"\n'
    scripts = {"good": good, "crash": f"{good}exit 7", "late": f"trap 'exit 0' TERM; {good}sleep 100 & wait"}
    project = make_project(tmp_path / "project", "unused", scripts, good={"n_gpus": "-1"}, late={"timeout": 2})
    keys = context(slurm={"partition": "all.q", "exclusive": False}, MAD_CONTAINER_IMAGE=IMAGE)

    without_devices = on_the_grid(project, "model", "run", "-t", "good", *keys)
    grid.run("for name in 0 1 ctl; do mknod -m 666 /dev/nvidia$name c 1 3; done", "root")
    done = on_the_grid(project, "model", "run", "-t", "all", *keys)

    assert "0 of the job's 2 GPUs" in by_model(without_devices)["good"]["reason"]
    assert done.returncode == 3, done.stdout + done.stderr
    ends = {name: (row["status"], (row["reason"] or "").partition(" ")[0]) for name, row in by_model(done).items()}
    assert ends == {"good": ("SUCCESS", ""), "crash": ("FAILURE", "failed"), "late": ("FAILURE", "timed_out")}
