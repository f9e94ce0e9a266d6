"""A job's output and log outlast its pods, and a job that lost them has not succeeded."""

import os
from hashlib import sha256

import pytest
from ansible_collections.gpuyard.cluster.plugins.module_utils.common.errors import GpuyardError

from gpuyard.backends.base import LOG_GAP_LINE
from gpuyard.backends.kubernetes.api import Api
from gpuyard.backends.registry import load
from gpuyard.core.run import Array, Code, Placement, Pod, Resources, Target
from tests.support.engine import busybox_image, docker
from tests.support.kube import NVIDIA, until
from tests.support.kube_yard import QUICK, Yard

LARGE = 'echo said; cd "$GPUYARD_OUTPUT"; head -c 7000000 /dev/urandom > big; sha256sum big > sum'
NOTE = 'echo said; echo kept > "$GPUYARD_OUTPUT/a"'
CLAIMS = "persistentvolumeclaims"


def assert_whole(folder):
    assert (folder / "sum").read_text().split()[0] == sha256((folder / "big").read_bytes()).hexdigest()


def kinds(yard, record=None):
    return [each.partition("/")[0] for each in yard.left(record)]


@pytest.fixture(scope="module")
def shared(cluster, stand_in, image, tmp_path_factory):
    with cluster.new_namespace(tmp_path_factory.mktemp("namespace")) as namespace:
        yield Yard(namespace, image, tmp_path_factory.mktemp("yard"))


@pytest.fixture(scope="module")
def orphans(shared):
    """Runs that ended with nobody watching, and whose pods then went with their node."""
    mine = 'echo "said $N"; echo $N > "$GPUYARD_OUTPUT/$N"'
    (code := shared.folder / "code").mkdir()
    for name in ("same", "changed"):
        (code / name).write_text("before\n")
    writes = "echo after > changed; mkdir out; echo new > out/new"
    with busybox_image(changes=["USER 1234"]) as not_root:
        runs = {
            "large": shared.submit(LARGE, image=not_root, secrets=("TOKEN",)),
            "pair": shared.submit(f"N=$GPUYARD_NODE_RANK; {mine}", resources=Resources(2), environment=QUICK),
            "array": shared.submit(f"N=$GPUYARD_ARRAY_INDEX; {mine}; [ $N = 3 ]", array=Array(2, None, (3, 10))),
            "writes": shared.submit(writes, code=Code(str(code)), image=not_root),
            "killed": shared.submit(f"{writes}; echo up; sleep 300", code=Code(str(code))),
            "in log": shared.submit(NOTE, pod=Pod(output_in_log=True)),
            "watched": shared.submit(NOTE, secrets=("TOKEN",)),
            "no claim": shared.submit(NOTE),
            "expired": shared.submit(NOTE),
        }
        until(lambda: "up" in shared.log(runs["killed"]))
        (pod,) = shared.pods(runs["killed"])
        docker("kill", pod["status"]["containerStatuses"][0]["containerID"].removeprefix("docker://"))
        for record in runs.values():
            shared.ends_unwatched(record)
            shared.lose_pods(record)
        yield runs


def test_a_large_output_and_the_log_outlast_the_pod(shared, orphans):
    record = orphans["large"]

    task = shared.task(record)

    assert (task.state, "gpuyard fetch" in task.reason) == ("succeeded", True)
    # The secret has gone, and the claim has not.
    until(lambda: kinds(shared, record) == [CLAIMS])
    assert shared.log(record) == "said\n"
    assert_whole(shared.fetch(record))
    until(lambda: not shared.left(record))


def test_so_do_those_of_several_pods(shared, orphans):
    record = orphans["pair"]

    assert shared.log(record) == "said 0\nsaid 1\n"
    assert shared.task(record).state == "succeeded"
    assert sorted(os.listdir(shared.fetch(record))) == ["0", "1"]


def test_so_do_those_of_an_array_whose_tasks_have_the_indices_asked_for(shared, orphans):
    record = orphans["array"]

    tasks = shared.client.status(record).tasks

    assert {task.index: task.state for task in tasks} == {3: "succeeded", 10: "failed"}
    assert [shared.log(record, index) for index in (3, 10)] == ["said 3\n", "said 10\n"]
    assert sorted(os.listdir(shared.fetch(record))) == ["10", "3"]


@pytest.mark.parametrize("name", ["writes", "killed"])
def test_so_does_what_a_job_wrote_in_its_snapshot(shared, orphans, name):
    folder = shared.fetch(orphans[name])

    files = {str(path.relative_to(folder)): path.read_text() for path in folder.rglob("*") if path.is_file()}
    assert files == {"changed": "after\n", "out/new": "new\n"}


@pytest.mark.parametrize(("name", "words"), [("in log", "its pod was gone"), ("no claim", "is gone")])
def test_a_job_whose_output_is_lost_has_failed(shared, orphans, name, words):
    record = orphans[name]
    for claim in shared.namespace.list(CLAIMS, labelSelector=f"gpuyard/run={record.id}"):
        shared.namespace.delete(CLAIMS, claim["metadata"]["name"])

    task = shared.task(record)

    assert (task.state, "exited with 0" in task.reason, words in task.reason) == ("failed", True, True)
    with pytest.raises(GpuyardError, match=words):
        shared.fetch(record)


def test_a_claim_outlasts_its_job_and_is_named_until_it_is_fetched(shared, orphans):
    record = orphans["expired"]
    # As Kubernetes does after 14 days.
    shared.namespace.kubectl("delete", "job", f"job-{record.id}")
    until(lambda: kinds(shared, record) == [CLAIMS])

    shared.client.cancel(shared.submit("true", resources=Resources(gpus_per_node=99)))

    assert any(f"gpuyard fetch {record.id}" in words for words in shared.said)
    assert ((shared.fetch(record) / "a").read_text(), shared.log(record)) == ("kept\n", "said\n")
    until(lambda: not shared.left(record))


def test_a_monitor_makes_and_removes_nothing(shared, orphans, monkeypatch):
    record = orphans["watched"]
    with monkeypatch.context() as patch:
        for change in ("create", "patch", "delete"):
            patch.setattr(Api, change, lambda *given, **_: pytest.fail(f"changed {given[1:]}"))

        assert shared.client.statuses([record], look_only=True)[0].state == "succeeded"
        assert b"".join(shared.client.log(record, "job")).startswith(LOG_GAP_LINE.encode())

    assert shared.task(record).state == "succeeded"
    until(lambda: not shared.left(record))
    # What is small has come by itself, and needs no cluster any more.
    monkeypatch.setattr(Api, "_open", lambda *given: pytest.fail(f"asked for {given[1:]}"))
    assert ((shared.fetch(record) / "a").read_text(), shared.log(record)) == ("kept\n", "said\n")


def test_output_is_fetched_from_a_tainted_pool_and_without_the_right_to_exec(yard, add_node):
    pool = {"only": yard.namespace.name}
    add_node(gpus={NVIDIA: 1}, labels=pool, taints=[f"{NVIDIA}=present:NoSchedule"])
    fields = {"resources": Resources(gpus_per_node=1), "placement": Placement(selector=pool)}
    record = yard.submit(LARGE, target=yard.without("pods/exec"), **fields)

    assert yard.ended(record).state == "succeeded"

    assert_whole(yard.fetch(record))
    until(lambda: not yard.left())


def test_without_storage_to_claim_nothing_is_submitted(yard, stand_in):
    cluster, name = yard.namespace.cluster, yard.namespace.name
    admin = Target("k8s", kubeconfig=str(yard.namespace.kubeconfig), namespace=name)
    ways = "--output-storage-class.*--output-claim.*--output-in-log"

    def set_default(value):
        default = {"storageclass.kubernetes.io/is-default-class": value}
        cluster.patch("storageclasses", "standard", {"metadata": {"annotations": default}})
        claim = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1"}}}
        trial = (yard.namespace.path(CLAIMS), {"metadata": {"name": "trial"}, "spec": claim})
        until(lambda: ("storageClassName" in cluster.call("POST", *trial, dryRun="All").text) == (value == "true"))

    with pytest.raises(GpuyardError, match=f"cannot create.*{ways}"):
        yard.submit("true", target=yard.without(CLAIMS))
    cluster.create("storageclasses", {"metadata": {"name": name}, "provisioner": "ebs.csi.aws.com"})
    set_default("false")
    try:
        with pytest.raises(GpuyardError, match=f"no default StorageClass.*{ways}"):
            yard.submit("true")
        with pytest.raises(GpuyardError, match=f"one node at a time.*{ways}"):
            yard.submit("true", array=Array(2), pod=Pod(output_storage_class=name), target=admin)
    finally:
        set_default("true")
        cluster.delete("storageclasses", name)
    assert not yard.left() and not list(yard.client.records.ids())


def test_a_claim_that_is_not_bound_is_why_a_job_waits(yard):
    record = yard.submit("true", pod=Pod(output_storage_class="absent"))

    until(lambda: '"absent" not found' in yard.task(record).reason)

    assert yard.client.cancel(record).state == "cancelled"
    until(lambda: not yard.left())


def test_a_cancelled_array_ends_only_once_its_pods_have(yard):
    yard.namespace.place_only()
    record = yard.submit("sleep 300", array=Array(3, 1), secrets=("TOKEN",))
    until(lambda: [pod for pod in yard.pods(record) if pod["spec"].get("nodeName")])
    yard.namespace.pause()

    load(yard.client.transport(record.target), record.target).cancel(record, ["job"])

    assert [task.state for task in yard.client.status(record).tasks] == ["running", "cancelled", "cancelled"]
    yard.namespace.place_only()
    yard.ended(record)
    assert [task.state for task in yard.client.status(record).tasks] == ["cancelled"] * 3
    until(lambda: not yard.left())


@pytest.mark.slow
def test_what_a_job_wrote_before_a_queue_stopped_it_survives_a_cancel(yard):
    record = yard.submit(f"{NOTE}; echo up; sleep 300")
    until(lambda: "up" in yard.log(record))
    yard.namespace.patch("jobs", f"job-{record.id}", {"spec": {"suspend": True}})
    until(lambda: not yard.pods(record))

    assert yard.client.cancel(record).state == "cancelled"

    assert (yard.fetch(record) / "a").read_text() == "kept\n"


@pytest.mark.slow
def test_a_log_that_the_node_has_rotated_comes_whole(yard):
    yard.namespace.rotate_logs(20_000)
    record = yard.submit("seq 10000")

    yard.ends_unwatched(record)

    assert yard.log(record).split() == [str(number) for number in range(1, 10001)]


@pytest.mark.slow
def test_a_stream_that_breaks_off_between_two_files_leaves_the_claim(yard, monkeypatch):
    record = yard.submit(LARGE)
    yard.ended(record)
    with monkeypatch.context() as patch:
        real = Api.execute
        patch.setattr(Api, "execute", lambda *given: iter([b"".join(real(*given))[:512]]))
        with pytest.raises(GpuyardError, match="broke off"):
            yard.fetch(record)

    assert_whole(yard.fetch(record))
