"""The backend k8s on a real API server, as a user who has only the Role of docs/backends/kubernetes.md."""

import json
import os
import random
import re
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest
import yaml
from ansible_collections.gpuyard.cluster.plugins.module_utils.common.errors import GpuyardError

from gpuyard.backends.base import LOG_GAP_LINE, OutputIncomplete, PollRequest
from gpuyard.backends.kubernetes.api import Api
from gpuyard.backends.registry import load
from gpuyard.client.client import Client
from gpuyard.core.request import NotAnswered
from gpuyard.core.run import (
    JOB_FILES,
    Array,
    Claim,
    Code,
    Job,
    Mount,
    Placement,
    Pod,
    Resources,
    Run,
    Target,
    Toleration,
)
from tests.support.backend_contract import check_the_life_of_runs
from tests.support.kube import AMD, NVIDIA, until
from tests.support.kube_yard import QUICK, SECRET, Yard

AWKWARD = "$(HOME) $$ $(GPUYARD_ADDRESS) {{x}} 'é\" \\ `id`\n\udcff"
IN_LOG = Pod(output_in_log=True)


@pytest.fixture(scope="module")
def shared(cluster, image, tmp_path_factory):
    with cluster.new_namespace(tmp_path_factory.mktemp("namespace")) as namespace:
        yield Yard(namespace, image, tmp_path_factory.mktemp("yard"))


@pytest.fixture(scope="module")
def runs(shared):
    """Submitted together, so that they take the time of one."""
    code = shared.folder / "code"
    (code / "sub").mkdir(parents=True)
    (code / "sub" / "data").write_bytes(random.Random(0).randbytes(1_500_000))
    (code / "run.sh").write_text("#!/bin/sh\necho from the code\n")
    (code / "run.sh").chmod(0o755)
    script = """
        ./run.sh && cp sub/data "$2" "$GPUYARD_OUTPUT" && touch sub/new || exit
        printf '%s|%s|%s' "$1" "$TEXT" "${LOGIN:-unset}" > "$GPUYARD_OUTPUT/text"
        printf %s "$TOKEN" | tr a-z A-Z
        printf '\\nno line end'"""
    ranks = 'echo "rank $RANK of $WORLD_SIZE at $MASTER_ADDR"; echo $GPUYARD_NODE_RANK > "$GPUYARD_OUTPUT/node"'
    ready = 'echo kept > "$GPUYARD_OUTPUT/a"; trap "echo last words; exit 0" TERM; echo up; sleep 300 &'
    stubborn = f"{ready} wait"
    # The endpoint comes last, since the server is cancelled as soon as it shows.
    serves = f'{ready} echo http://here:1 > "$GPUYARD_OUTPUT/.endpoint"; wait'
    return {
        "whole": shared.submit(
            *(script, AWKWARD, f"{JOB_FILES}/note.txt"),
            name="A_very.long-" + "x" * 50 + "_",
            code=Code(str(code)),
            files={"note.txt": "$(X)\n"},
            environment={"TEXT": AWKWARD},
            secrets=("TOKEN", "LOGIN"),
            pod=Pod(pull_login="LOGIN"),
        ),
        "ranks": shared.submit(ranks, resources=Resources(2, 2), launcher="ranks", environment=QUICK, pod=IN_LOG),
        "crash": shared.submit('echo once; echo kept > "$GPUYARD_OUTPUT/a"; exit 3', pod=Pod(retries=2)),
        "slow": shared.submit(stubborn, resources=Resources(time_limit_s=2)),
        "server": shared.submit(serves),
    }


def test_code_files_secrets_and_text_go_in_and_the_output_comes_out(shared, runs):
    record = runs["whole"]

    assert (shared.ended(record).state, shared.task(record).reason) == ("succeeded", "")
    until(lambda: not shared.left(record))
    assert shared.log(record) == f"from the code\n{SECRET.upper()}\nno line end\n"
    output = shared.fetch(record)
    assert (output / "data").read_bytes() == (shared.folder / "code/sub/data").read_bytes()
    assert (output / "note.txt").read_text() == "$(X)\n"
    assert os.fsdecode((output / "text").read_bytes()) == f"{AWKWARD}|{AWKWARD}|unset"
    kept = [path.read_bytes() for path in (shared.folder / "home").rglob("*") if path.is_file()]
    assert not any(b"planted" in content for content in kept)


def test_each_task_of_two_pods_has_its_rank(shared, runs):
    record = runs["ranks"]

    task = shared.ended(record)

    name = task.scheduler_id
    assert task.state == "succeeded"
    assert sorted(shared.log(record).splitlines()) == [f"rank {rank} of 4 at {name}-0.{name}" for rank in range(4)]
    assert [(shared.fetch(record) / path).read_text() for path in ("node", "node-1/node")] == ["0\n", "1\n"]
    until(lambda: not shared.left(record))


def test_a_crash_is_not_retried_and_keeps_its_output(shared, runs):
    task = shared.ended(runs["crash"])

    assert (task.state, task.exit_code, shared.log(runs["crash"])) == ("failed", 3, "once\n")
    assert (shared.fetch(runs["crash"]) / "a").read_text() == "kept\n"


def test_a_job_that_exits_well_at_its_time_limit_has_timed_out(shared, runs):
    assert shared.ended(runs["slow"]).state == "timed_out"
    assert "last words" in shared.log(runs["slow"])
    assert (shared.fetch(runs["slow"]) / "a").read_text() == "kept\n"


def test_a_cancelled_server_leaves_its_log_and_output_and_nothing_else(shared, runs):
    record = runs["server"]
    assert until(lambda: shared.task(record).endpoint) == "http://here:1"
    with pytest.raises(OutputIncomplete, match="when it ends"):
        shared.fetch(record)

    assert shared.client.cancel(record).state == "cancelled"

    until(lambda: not shared.left(record))
    assert shared.log(record) == "up\ngpuyard: it was stopped by a signal to its pod.\nlast words\n"
    assert (shared.fetch(record) / "a").read_text() == "kept\n"


def test_a_job_with_only_some_of_its_pods_frees_the_gpus_with_no_client(yard, add_node):
    add_node(gpus={NVIDIA: 1}, labels={"only": yard.namespace.name})
    place = Placement(selector={"only": yard.namespace.name})
    record = yard.submit("echo ran", resources=Resources(2, 1, 1), placement=place, pod=Pod(gather_s=2))

    yard.ends_unwatched(record)

    assert {pod["status"]["phase"] for pod in yard.pods(record)} == {"Failed"}
    task = yard.task(record)
    assert (task.state, task.reason) == ("timed_out", "not all of its 2 pods had started after 2 s")
    assert "ran\n" not in yard.log(record)
    until(lambda: not yard.left())


def test_a_pending_job_says_why_and_a_deleted_one_is_no_success(yard):
    no_room = yard.submit("true", resources=Resources(gpus_per_node=99, time_limit_s=1))
    no_image = yard.submit("true", image="localhost:1/absent")
    until(lambda: "Insufficient nvidia.com/gpu" in yard.task(no_room).reason)
    until(lambda: re.search("ErrImagePull|ImagePullBackOff", yard.task(no_image).reason))

    yard.namespace.kubectl("delete", "job", yard.task(no_image).scheduler_id)

    # The Job is gone before its pod is.
    until(lambda: yard.task(no_image).state not in ("pending", "running"))
    assert (yard.task(no_room).state, yard.task(no_image).state) == ("pending", "unknown")
    assert yard.client.cancel(no_room).state == "cancelled"
    # Nothing says that the deleted one has never run.
    until(lambda: yard.left() == [f"persistentvolumeclaims/job-{no_image.id}-output"])


def test_pods_land_by_gpu_selector_and_toleration(yard, add_node):
    yard.namespace.place_only()
    node = add_node(gpus={AMD: 2}, labels={"only": yard.namespace.name}, taints=["ours=yes:NoSchedule"])
    admin = Target("k8s", kubeconfig=str(yard.namespace.kubeconfig), namespace=yard.namespace.name)
    place = Placement(selector={"only": yard.namespace.name}, exclude=("a", "b"), nodes=(node, "c"))
    fields = {
        "resources": Resources(gpus_per_node=2, millicpus=500, millicpus_limit=2000, memory_mib=64),
        "mounts": (Mount("/data", "/data", True),),
        "pod": Pod("default", "Never", ("login",), host_ipc=True),
        "target": admin,
    }

    shy = yard.submit("true", placement=place, **fields)
    bold = yard.submit("true", placement=replace(place, tolerations=(Toleration("ours", "Exists"),)), **fields)

    (pod,) = until(lambda: [each for each in yard.pods(bold) if each["spec"].get("nodeName")])
    assert pod["spec"]["nodeName"] == node
    assert pod["spec"]["containers"][0]["resources"] == {
        "requests": {AMD: "2", "cpu": "500m", "memory": "64Mi"},
        "limits": {AMD: "2", "cpu": "2", "memory": "64Mi"},
    }
    until(lambda: "untolerated taint" in yard.task(shy).reason)
    add_node(gpus={NVIDIA: 2})
    with pytest.raises(GpuyardError, match="--gpu-resource"):
        yard.submit("true", resources=Resources(gpus_per_node=1), target=admin)


def test_submitting_twice_makes_nothing_twice_and_half_a_submission_leaves_nothing(yard):
    job = yard.job("true", resources=Resources(2, 1, 99), secrets=("TOKEN",))
    record, request, _ = yard.client.prepare(Run("test", (job,)), yard.target, ask=True)
    backend = load(yard.client.transport(record.target), record.target)
    backend.submit(record, request, {"TOKEN": SECRET})
    Path(record.work, "jobs/job/seen/submitted").unlink()
    backend.submit(record, request, {"TOKEN": SECRET})
    kinds = sorted(each.partition("/")[0] for each in yard.left() if not each.startswith("pods/"))
    assert kinds == ["configmaps", "jobs", "persistentvolumeclaims", "secrets", "services"]
    backend.cancel(record, ["job"])
    backend.poll([PollRequest(record, [("job", None)])])
    backend.release(record)

    with pytest.raises(GpuyardError, match='cannot create resource "services"'):
        yard.submit("true", resources=Resources(2), secrets=("TOKEN",), target=yard.without("services"))

    until(lambda: not yard.left())


def test_the_command_keeps_to_the_cluster_that_it_submitted_to(yard):
    def gpuyard(*words):
        env = {**os.environ, "GPUYARD_HOME": str(yard.folder / "home"), "KUBECONFIG": yard.target.kubeconfig}
        return subprocess.run(
            [Path(sys.executable).with_name("gpuyard"), *words], env=env, capture_output=True, text=True
        )

    options = ("--backend", "k8s", "--image", yard.image, "--toleration", "a=b:noschedule")
    path = Path(yard.target.kubeconfig)
    run_id = gpuyard("submit", *options, "--", "echo", "$(HOME)").stdout.strip()
    path.write_text(yaml.safe_dump(yaml.safe_load(path.read_text()) | {"current-context": "another"}))

    assert gpuyard("logs", "-f", run_id).stdout == "$(HOME)\n"
    assert json.loads(gpuyard("status", "--format", "json").stdout)["state"] == "succeeded"


@pytest.mark.parametrize("signal", ["QUIT", "RTMIN+3"])
def test_the_sidecar_answers_its_images_stop_signal(stand_in, image, tmp_path, signal):
    """Run by Docker itself, since the stand-in always sends TERM."""
    text = Client(tmp_path).dry_run(Run("test", (Job("job", ("true",), image, pod=IN_LOG),)), Target("k8s"))
    (sidecar,) = next(yaml.safe_load_all(text))["spec"]["template"]["spec"]["initContainers"]
    mounts = [f"--tmpfs={each['mountPath']}" for each in sidecar["volumeMounts"]]
    command = [word.replace("$$", "$") for word in sidecar["command"]]

    def docker(*words):
        return subprocess.run(["docker", *words], capture_output=True, text=True).stdout.strip()

    name = docker("run", "-d", "--pull=never", "--network=none", f"--stop-signal={signal}", *mounts, image, *command)
    try:
        until(lambda: docker("exec", name, "ls", "/.gpuyard-state"))
        docker("stop", name)
        assert docker("logs", name).endswith("@end")
    finally:
        docker("rm", "-f", name)


@pytest.mark.slow
def test_the_dry_run_is_accepted_as_it_is(yard):
    pod = Pod(claims=(Claim("data", "/data"),), output_storage_class="standard", retries=1)
    job = yard.job("true", AWKWARD, resources=Resources(2, 1, 1), secrets=("TOKEN",), pod=pod)
    (yard.folder / "dry.yaml").write_text(yard.client.dry_run(Run("test", (job,)), yard.target))

    said = yard.namespace.kubectl(
        "create", "--dry-run=server", "--validate=strict", "-f", str(yard.folder / "dry.yaml")
    )

    assert said.count("created") == 5


@pytest.mark.slow
def test_one_failed_pod_stops_the_rest(yard):
    script = """
        echo "up $GPUYARD_NODE_RANK" | tee "$GPUYARD_OUTPUT/a"
        [ $GPUYARD_NODE_RANK = 0 ] || { sleep 4; exit 7; }
        sleep 300"""
    record = yard.submit(script, resources=Resources(2), pod=IN_LOG)

    task = yard.ended(record)

    assert (task.state, task.exit_code, task.reason) == ("failed", 7, "")
    assert {"up 0", "up 1"} <= set(yard.log(record).splitlines())
    assert (yard.fetch(record) / "a").read_text() == "up 0\n"
    until(lambda: not yard.left())


@pytest.mark.slow
def test_arrays_memory_and_a_commands_own_time_limit(yard):
    script = 'echo $GPUYARD_ARRAY_INDEX | tee "$GPUYARD_OUTPUT/$GPUYARD_ARRAY_INDEX"; [ $GPUYARD_ARRAY_INDEX != 1 ]'
    array = yard.submit(script, array=Array(3, 2))
    hungry = yard.submit("head -c 300000000 /dev/zero | sort", resources=Resources(memory_mib=32))
    own = yard.submit("echo 'gpuyard: timed out after 1 s'; exit 124")
    clash = yard.submit("exit 224")

    assert [yard.ended(each).state for each in (hungry, own, clash)] == ["out_of_memory", "timed_out", "failed"]
    assert [task.state for task in yard.client.wait(array).tasks] == ["succeeded", "failed", "succeeded"]
    assert [yard.log(array, index) for index in range(3)] == ["0\n", "1\n", "2\n"]
    assert sorted(os.listdir(yard.fetch(array))) == ["0", "1", "2"]
    until(lambda: not yard.left())


@pytest.mark.slow
def test_a_large_output_is_an_error_and_small_files_still_arrive(yard):
    record = yard.submit(
        'cd "$GPUYARD_OUTPUT"; head -c 7000000 /dev/urandom > big; echo 1 > perf.csv; : > "a *"', pod=IN_LOG
    )

    ended = yard.ended(record)
    assert ended.state == "failed" and "incomplete" in ended.reason and "--output-in-log" in ended.reason
    with pytest.raises(OutputIncomplete, match=r"not \./big.*--output-in-log"):
        yard.fetch(record)
    assert sorted(os.listdir(yard.folder / record.id)) == ["a *", "perf.csv"]


@pytest.mark.slow
def test_a_claim_outlives_a_lost_pod_and_goes_once_it_is_fetched(yard, stand_in):
    script = """
        cd "$GPUYARD_OUTPUT"; echo $GPUYARD_ATTEMPT | tee -a attempts
        [ $GPUYARD_ATTEMPT = 2 ] || sleep 300
        head -c 7000000 /dev/zero > big"""
    pod = Pod(retries=1, output_storage_class="standard")
    large, small = yard.submit(script, pod=pod), yard.submit('echo 1 > "$GPUYARD_OUTPUT/a"', pod=pod)
    until(lambda: yard.log(large))
    yard.namespace.delete("pods", yard.pods(large)[0]["metadata"]["name"])

    assert [yard.client.wait(each).state for each in (small, large)] == ["succeeded"] * 2

    until(lambda: [each.partition("/")[0] for each in yard.left()] == ["persistentvolumeclaims"])
    assert (yard.fetch(small) / "a").read_text() == "1\n"
    output = yard.fetch(large)
    assert ((output / "attempts").read_text(), (output / "big").stat().st_size) == ("1\n2\n", 7_000_000)
    until(lambda: not yard.left())


@pytest.mark.slow
def test_a_rotated_log_says_so(yard):
    yard.namespace.rotate_logs(20_000)
    record = yard.submit('echo first; seq 10000; head -c 100000 /dev/urandom > "$GPUYARD_OUTPUT/a"', pod=IN_LOG)

    yard.ends_unwatched(record)

    assert yard.log(record).startswith(LOG_GAP_LINE)
    assert yard.log(record).endswith("10000\n")
    with pytest.raises(OutputIncomplete, match="cut"):
        yard.fetch(record)


@pytest.mark.slow
def test_nothing_is_deleted_until_it_has_been_saved(yard, monkeypatch):
    def no_answer(*args, **options):
        raise NotAnswered("the node does not answer")

    record = yard.submit('echo said; echo kept > "$GPUYARD_OUTPUT/a"', pod=IN_LOG)
    with monkeypatch.context() as patch:
        patch.setattr(Api, "log", no_answer)
        task = yard.ended(record)

    assert (task.state, "not saved yet" in task.reason, len(yard.pods(record))) == ("unknown", True, 1)
    assert (yard.log(record), (yard.fetch(record) / "a").read_text()) == ("said\n", "kept\n")
    assert yard.task(record).state == "succeeded"
    until(lambda: not yard.left())


@pytest.mark.slow
def test_a_quota_is_named(yard):
    yard.namespace.create("resourcequotas", {"metadata": {"name": "none"}, "spec": {"hard": {"pods": "0"}}})
    until(lambda: yard.namespace.get("resourcequotas", "none").get("status"))
    record = yard.submit("true")

    until(lambda: "exceeded quota" in yard.task(record).reason)


def test_the_contract_of_every_backend(yard, tmp_path):
    check_the_life_of_runs(yard.client, yard.target, tmp_path, image=yard.image)
