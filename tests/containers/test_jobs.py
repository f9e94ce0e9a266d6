"""An image goes from a registry with a password to two nodes, and is the same under every runtime."""

import json
import re
import shlex

import pytest

from gpuyard.client.client import Client
from gpuyard.core.run import Artifact, Job, Run, Target
from tests.cluster.slurm import eventually

SHARED = "/home/alice/.local/share/gpuyard"


@pytest.fixture(scope="module")
def login(registry):
    return registry.environment


@pytest.fixture(scope="module")
def image_file(gpuyard, alice, image_uri, login):
    assert gpuyard("submit", "--host=controller", "--wait", "--image", image_uri, "true", env=login).returncode == 0
    host = re.search(r"[\d.]+:\d+", image_uri)[0].replace(":", "+")
    return alice.check_output(f"ls {SHARED}/images/{host}/team+busybox+1.sqsh")


@pytest.fixture
def contained(gpuyard, image_file, runtime):
    def run(*options, script, image=image_file, env=None):
        common = ["--host=controller", "--wait", "--format=json", f"--runtime={runtime}", f"--image={image}"]
        result = json.loads(gpuyard("submit", *common, *options, "--", "sh", "-c", script, env=env).stdout)
        return result | {"lines": gpuyard("logs", result["id"]).stdout.splitlines()}

    return run


def test_an_image_from_the_registry_runs_on_two_nodes_with_the_gpus_fenced(contained, image_uri, login, slurm):
    probe = 'test -e /inside-the-image && cat /dev/nvidia[0-9]* 2>&1 | sed "s/.*: /$(hostname) /"'

    result = contained("--nodelist=compute-[01-02]", "--gpus=1", script=probe, image=image_uri, env=login)

    assert result["state"] == "succeeded"
    assert sorted(result["lines"]) == [
        f"{node} {answer}"
        for node in ("compute-01", "compute-02")
        for answer in ("No such device or address", "Operation not permitted")
    ]
    password = shlex.quote(login["GPUYARD_REGISTRY_PASSWORD"])
    assert not slurm.lab.run("controller", f"grep -rlF -e {password} /home /var/lib/slurm /var/log/slurm").ok


def test_the_environment_user_and_folders_are_the_same_under_every_runtime(contained, alice):
    alice.check_output("mkdir -p 'my data' results && echo shared > 'my data/in' && touch in-my-home")
    text = "a,b  'c' \"$d\" `e` ${f} \\"
    script = """
        printf '%s\\n' "$FROM_IMAGE" "$OVERRIDDEN" "$PATH" "$PWD" "$HOME" "$(id -u)" "$CUDA_VISIBLE_DEVICES" "$TOKEN"
        echo "${CAME_THROUGH_ENTRYPOINT-no entrypoint}, ${SSH_CONNECTION-no leak}, rank $SLURM_PROCID"
        cat '/the data/in'; touch '/the data/in' 2> /dev/null || echo read-only
        test -e "$HOME/in-my-home" || echo no home
        touch /scratch && echo kept > /results/$GPUYARD_RUN_ID"""
    mounts = ["--mount=my data:/the data:ro", "--mount=results:/results"]

    result = contained(
        "--gpus=1", f"--env=OVERRIDDEN={text}", "--secret=TOKEN", *mounts, script=script, env={"TOKEN": "t"}
    )

    assert result["lines"] == [
        *(
            "baked in",
            text,
            "/usr/local/bin:/usr/bin:/bin",
            "/srv/work",
            "/home/alice",
            str(alice.user().uid),
            "0",
            "t",
        ),
        *("no entrypoint, no leak, rank 0", "shared", "read-only", "no home"),
    ]
    assert alice.check_output(f"cat results/{result['id']}") == "kept"


def test_a_failure_in_one_container_gives_its_exit_code(contained):
    result = contained("--nodes=2", script="[ $GPUYARD_RANK = 0 ] && exec sleep 600; sleep 2; exit 3")

    assert (result["state"], result["exit_code"]) == ("failed", 3)


def test_each_task_can_speak_to_slurms_mpi_server(contained):
    hello = "echo cmd=init pmi_version=2 pmi_subversion=0 >&$PMI_FD; read -r reply <&$PMI_FD; echo $PMI_RANK $reply"

    result = contained("--nodes=2", "--tasks-per-node=2", "--launcher=mpi", "--srun=--mpi=pmi2", script=hello)

    assert sorted(line[:24] for line in result["lines"]) == [f"{rank} cmd=response_to_init r" for rank in range(4)]


def test_a_staged_image_is_copied_to_each_node_once(contained, image_file, slurm):
    def copies():
        return [slurm.sh("stat -c %i /var/tmp/gpuyard-*/*", node) for node in ("compute-01", "compute-02")]

    staged = ["--nodelist=compute-[01-02]", "--stage-image"]
    slurm.sh("rm -rf /var/tmp/gpuyard-*", "compute-02")
    assert contained(*staged, script="ls /inside-the-image")["lines"] == ["/inside-the-image"] * 2
    first = copies()

    assert contained(*staged, script="ls /inside-the-image")["lines"] == ["/inside-the-image"] * 2

    assert copies() == first
    assert slurm.sh(f"cmp {image_file} /var/tmp/gpuyard-*/*.sqsh && echo same", "compute-02") == "same"


def test_an_artifact_passes_from_one_job_to_the_next(gpuyard, image_file, monkeypatch):
    monkeypatch.setenv("GPUYARD_SSH", gpuyard.ssh)
    client = Client(gpuyard.home)
    make = Job(
        "make", ("sh", "-c", "mkdir /o; echo weights > /o/model"), image_file, outputs=(Artifact("model", "/o"),)
    )
    use = Job("use", ("cat", "/in/model"), image_file, after=("make",), inputs=(Artifact("model", "/in"),))

    record = client.submit(Run("two", (make, use)), Target(host="controller"))

    assert client.wait(record).state == "succeeded"
    assert b"".join(client.log(record, "use")) == b"weights\n"


def test_a_missing_image_file_is_named(gpuyard):
    done = gpuyard("submit", "--host=controller", "--wait", "--image=/nowhere/x.sqsh", "true")

    assert done.returncode == 1 and "Warning: there is no /nowhere/x.sqsh" in done.stderr
    assert re.search(r"failed with exit code 1: compute-0\d cannot read the image /nowhere/x.sqsh", done.stderr)


def test_a_job_that_is_told_to_stop_can_still_save_its_work(gpuyard, image_file, runtime):
    script = "trap 'sleep 2; cat /entrypoint > /dev/null && echo saved; exit' TERM; echo up; while :; do sleep 1; done"
    options = ["--host=controller", f"--runtime={runtime}", f"--image={image_file}"]
    run = gpuyard("submit", *options, "sh", "-c", script).stdout.strip()
    eventually(lambda: "up" in gpuyard("logs", run).stdout.splitlines())

    gpuyard("cancel", run)

    assert "saved" in gpuyard("logs", "--follow", run).stdout.splitlines()
    assert "cancelled" in gpuyard("status", run).stdout


def test_enroot_removes_what_it_unpacked_and_what_a_killed_job_left(gpuyard, image_file, require_runtime, slurm):
    require_runtime("enroot")
    slurm.sh(
        f"enroot create --name gpuyard-compute-01-0 {image_file} && enroot create --name mine {image_file}",
        "compute-01",
        "alice",
    )
    options = ["--host=controller", "--wait", "--nodelist=compute-01", "--runtime=enroot", f"--image={image_file}"]

    assert gpuyard("submit", *options, "true").returncode == 0

    assert slurm.sh("enroot list; enroot remove --force mine", "compute-01", "alice") == "mine"
