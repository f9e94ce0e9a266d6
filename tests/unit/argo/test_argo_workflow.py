import json
import re
import subprocess
from dataclasses import replace

import pytest
import yaml
from ansible_collections.gpuyard.cluster.plugins.module_utils.common.errors import GpuyardError
from hypothesis import given, settings

from gpuyard.backends.argo import artifacts, blobs
from gpuyard.core.run import (
    JOB_OUTPUT,
    Array,
    Artifact,
    Blob,
    Checkpoint,
    Code,
    Job,
    Placement,
    Pod,
    Resources,
    Run,
    Toleration,
)
from tests.support.argo import HARD_TEXTS, dry_run, expanded, runs, templates
from tests.support.messages import logged

JOB = Job("train", ("python", "train.py"), "docker://registry.example.com/team/image:1")
URL = "https://storage.blob.core.windows.net"
KEY = "cGxhbnRlZC1rZXk="


def template(home, **fields):
    return templates(dry_run(Run("run", (replace(JOB, **fields),)), home))["train"]


@settings(max_examples=30)
@given(runs())
def test_any_names_and_texts_arrive_and_argo_finds_nothing_to_substitute(tmp_path_factory, run):
    workflow = yaml.safe_load(dry_run(run, tmp_path_factory.getbasetemp()))

    found = templates(workflow)
    assert len({each["name"] for each in workflow["spec"]["templates"]}) == len(run.jobs) + 1
    for job in run.jobs:
        command, variables = expanded(found[job.name]["container"])
        assert (command, variables["TEXT"]) == (job.command, job.environment["TEXT"])
        assert "{{" not in json.dumps(found[job.name])
        assert re.fullmatch(r"[a-z][-a-z0-9]*[a-z0-9]", found[job.name]["name"])


def test_a_failure_stops_only_the_jobs_that_wait_for_it(tmp_path):
    first = replace(JOB, name="1.prepare", outputs=(Artifact("data", "/out/data"),))
    second = replace(JOB, after=("1.prepare",), inputs=(Artifact("data", "/elsewhere"),))

    workflow = yaml.safe_load(dry_run(Run("run", (first, second)), tmp_path))

    dag = workflow["spec"]["templates"][0]["dag"]
    assert dag["failFast"] is False
    assert dag["tasks"][1]["dependencies"] == ["job1-1-prepare"]
    assert dag["tasks"][1]["arguments"]["artifacts"] == [
        {"name": "data", "from": "{{tasks.job1-1-prepare.outputs.artifacts.data}}"}
    ]
    assert templates(workflow)["train"]["inputs"]["artifacts"] == [{"name": "data", "path": "/elsewhere"}]


def test_a_gpu_job_gets_its_place_its_limits_and_shared_memory(tmp_path):
    found = template(
        tmp_path,
        resources=Resources(
            gpus_per_node=2, millicpus=500, memory_mib=64, millicpus_limit=2000, time_limit_s=60, memory_is_request=True
        ),
        placement=Placement(selector={"gpu": "true"}, tolerations=(Toleration("gpu", "Exists"),)),
    )

    assert found["container"]["image"] == "registry.example.com/team/image:1"
    assert found["container"]["resources"] == {
        "requests": {"cpu": "500m", "memory": "64Mi", "nvidia.com/gpu": "2"},
        "limits": {"cpu": "2", "nvidia.com/gpu": "2"},
    }
    assert (found["nodeSelector"], found["tolerations"]) == ({"gpu": "true"}, [{"key": "gpu", "operator": "Exists"}])
    assert found["activeDeadlineSeconds"] == 60
    assert found["volumes"][0]["emptyDir"] == {"medium": "Memory"}
    assert found["container"]["volumeMounts"][0]["mountPath"] == "/dev/shm"


def test_outputs_that_would_overwrite_each_other_in_the_repository_are_packed(tmp_path):
    paths = {"a": "/a/out", "b": "/b/out/", "c": "/data", "d": "/data2", "e": "/main.log"}
    outputs = (*(Artifact(*each) for each in paths.items()), Artifact("f", "/packed", archive=True))

    found = template(tmp_path, outputs=outputs)["outputs"]["artifacts"]

    assert [name for each in found for name in each["archive"]] == ["tar", "tar", "tar", "none", "tar", "tar"]


def test_an_outputs_folder_is_made_only_where_that_takes_nothing_from_the_job(tmp_path):
    paths = ("/out/a", "/out/b", "/home/app/new/c", "/whole", "/whole/d", "/e")

    found = template(tmp_path, outputs=tuple(Artifact(f"a{n}", path) for n, path in enumerate(paths)))

    assert [each["mountPath"] for each in found["container"]["volumeMounts"]] == ["/out/.gpuyard"]


def test_deeper_folders_are_made_before_the_command_which_gets_its_words_unchanged(tmp_path):
    (tmp_path / "file").touch()
    made, impossible = tmp_path / "a b" / "*", tmp_path / "file" / "below"
    outputs = (Artifact("a", f"{made}/a"), Artifact("b", f"{impossible}/b"))
    found = template(tmp_path, command=("printf", "%s|", "--", *HARD_TEXTS), outputs=outputs)

    done = subprocess.run(expanded(found["container"])[0], capture_output=True, check=True)

    said, _, printed = done.stdout.decode().partition("\n")
    assert list(made.iterdir()) == []
    assert f"cannot write to {impossible}," in said
    assert printed == "|".join(["--", *HARD_TEXTS, ""])


def test_a_job_sees_no_gpus_unless_it_asks_and_no_autoscaler_evicts_it(tmp_path):
    found = [template(tmp_path, resources=Resources(gpus_per_node=count)) for count in (0, 1)]

    assert [expanded(each["container"])[1].get("NVIDIA_VISIBLE_DEVICES") for each in found] == ["void", None]
    assert found[0]["metadata"]["annotations"]["karpenter.sh/do-not-disrupt"] == "true"


def test_secrets_are_only_named_and_the_blobs_key_is_kept_from_the_command(tmp_path):
    secrets = {"TOKEN": "planted-token", "AZURE_STORAGE_ACCOUNT": "storage", "AZURE_STORAGE_KEY": KEY}
    job = replace(JOB, secrets=tuple(secrets), blobs=(Blob(URL, "data", "/data"),))
    said = logged()

    text = dry_run(Run("run", (job,)), tmp_path, secrets)

    found = templates(text)["train"]
    assert "planted-token" not in text
    assert KEY not in text
    assert [each["name"] for each in found["container"]["env"] if "valueFrom" in each] == ["TOKEN"]
    assert found["volumes"][0]["csi"]["volumeAttributes"]["containerName"] == "data"
    assert ["blob.csi.azure.com" in each for each in said] == [True]


def test_a_blob_mount_lists_its_files_from_the_start(tmp_path):
    job = replace(JOB, blobs=(Blob(URL, "data", "/data"),))

    (volume,) = templates(dry_run(Run("run", (job,)), tmp_path))["train"]["volumes"]

    assert "--cancel-list-on-mount-seconds=0" in volume["csi"]["volumeAttributes"]["mountOptions"].split()


@pytest.mark.parametrize(
    ("message", "is_retried"),
    [
        ("The node was low on resource: memory. Threshold quantity: 100Mi", True),
        ("Pod was rejected: The node had condition: [DiskPressure].", True),
        ("Pod was terminated in response to imminent node shutdown.", True),
        ("Preempted in order to admit critical pod", True),
        ("main: Error (exit code 143)", True),
        ("main: Error (exit code 1): The node was low on resource", False),
        ("main: OOMKilled (exit code 137)", False),
        ("Pod was active on the node longer than the specified deadline", False),
    ],
)
def test_a_failed_pod_is_retried_only_if_its_node_ended_it(tmp_path, message, is_retried):
    job = replace(JOB, pod=Pod(retries=2))

    strategy = templates(dry_run(Run("run", (job,)), tmp_path))["train"]["retryStrategy"]

    assert (strategy["limit"], strategy["retryPolicy"]) == ("2", "Always")
    rule = re.fullmatch(r'lastRetry.status == "Error" \|\| lastRetry.message matches "(.*)"', strategy["expression"])
    assert bool(re.search(rule[1], message)) == is_retried


def test_the_check_for_gpus_is_in_a_workflow_once(tmp_path):
    jobs = tuple(replace(JOB, name=name, resources=Resources(gpus_per_node=1)) for name in "ab")

    assert dry_run(Run("run", jobs), tmp_path).count("_check_gpus nvidia") == 1


def test_the_driver_gets_a_key_or_a_token_and_never_another_place_than_was_meant():
    token = {"AZURE_STORAGE_ACCOUNT": "storage", "AZURE_STORAGE_SAS_TOKEN": "sv=1&sig=x"}
    moved = f"AccountName=storage;AccountKey={KEY};BlobEndpoint=http://127.0.0.1:1/storage"

    assert blobs.secret_data(URL, token)["azurestorageaccountsastoken"] == "?sv=1&sig=x"
    with pytest.raises(GpuyardError, match="without a credential"):
        blobs.secret_data(URL, {})
    with pytest.raises(GpuyardError, match="would mount"):
        blobs.secret_data(URL, {"AZURE_STORAGE_CONNECTION_STRING": moved})


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"image": None}, "Give an image"),
        ({"image": "/images/a.sqsh"}, "cannot run the file"),
        ({"image": "a:{{x}}"}, "not the name of an image"),
        ({"resources": Resources(nodes=2)}, "several nodes"),
        ({"array": Array(2)}, "an array"),
        ({"checkpoint": Checkpoint()}, "a checkpoint"),
        ({"code": Code(".")}, "a code snapshot"),
        ({"launcher": "torchrun"}, "a launcher"),
        ({"command": ("ls", JOB_OUTPUT)}, "output folder"),
        ({"command": ("ls", "\udce9")}, "not UTF-8"),
        ({"outputs": (Artifact("a", "/{{pod.name}}"),)}, "'/{{pod.name}}' holds {{"),
        ({"outputs": (Artifact("a", "/$(X)"),)}, "'/$(X)' holds"),
        ({"outputs": (Artifact("a", "/a/../b"),)}, "without '..'"),
        ({"workdir": "/{{=1}}"}, "holds {{"),
        ({"placement": Placement(selector={"a": "{{x}}"})}, "'a={{x}}' is not a node's label"),
        ({"placement": Placement(tolerations=(Toleration("a", value="$(X)"),))}, "no taint can have"),
        ({"pod": Pod(service_account="{{x}}")}, "cannot name a service account"),
        ({"environment": {"ARGO_NODE_ID": "1"}}, "ARGO_NODE_ID"),
        ({"blobs": (Blob(URL, "{{x}}", "/data"),)}, "cannot name a blob container"),
        ({"blobs": (Blob(URL, "data", "/d"),), "inputs": (Artifact("a", "/d/a", from_work="/w"),)}, "leave it there"),
        ({"inputs": (Artifact("a", "/a", from_work="/no/such/work"),)}, 'the artifact "a" cannot be read'),
        ({"environment": {f"V{n}": "x" * 100_000 for n in range(11)}}, "limit is 1,048,576"),
    ],
)
def test_what_would_run_wrongly_is_refused_by_name(tmp_path, fields, words):
    with pytest.raises(GpuyardError, match=re.escape(words)):
        template(tmp_path, **fields)


def test_what_cannot_be_honoured_is_a_warning(tmp_path):
    said = logged()

    dry_run(
        Run("run", (replace(JOB, placement=Placement(qos="high"), environment={"A": None}),)), tmp_path, said.append
    )

    assert len(said) == 2
    assert "a QOS" in said[0]
    assert "cannot unset A" in said[1]


@pytest.mark.parametrize(
    ("more", "spec", "kept"),
    [
        ({}, {}, {"a.b"}),
        ({}, {"artifactGC": {"strategy": "Never"}}, {"a.b"}),
        ({}, {"artifactGC": {"strategy": "OnWorkflowCompletion"}}, set()),
        ({"deleted": True}, {}, set()),
    ],
)
def test_an_artifact_that_the_cluster_deletes_is_not_offered_to_a_resume(tmp_path, more, spec, kept):
    job = replace(JOB, outputs=(Artifact("a.b", "/out"), Artifact("lost", "/lost")))
    node = {"outputs": {"artifacts": [{"name": "_a_-b", "s3": {"key": "k"}, **more}]}}

    artifacts.note(str(tmp_path), Run("run", (job,)), job, node, spec)

    assert artifacts.usable(str(tmp_path)) == kept
