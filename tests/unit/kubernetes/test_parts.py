"""The parts of the backend k8s that need no cluster."""

import base64
import hashlib
import io
import json
import re
import socket
import sys
import tarfile
from dataclasses import replace

import pytest
import yaml
from ansible_collections.gpuyard.cluster.plugins.module_utils.common.errors import GpuyardError
from click.testing import CliRunner
from hypothesis import given, settings
from hypothesis import strategies as st

import gpuyard
from gpuyard.backends.kubernetes import creation, logs, objects, output, render, states
from gpuyard.backends.kubernetes.local_copy import Kept
from gpuyard.cli.nccl import nccl
from gpuyard.client.client import Client
from gpuyard.core.launchers.parallelism import FRAMEWORKS
from gpuyard.core.run import Array, Checkpoint, Code, Job, Mount, Placement, Pod, Resources, Run, Target, Toleration
from tests.support.messages import logged

QUICK = settings(max_examples=60, derandomize=True, deadline=None)
JOB = Job("j", ("true",), image="busybox")
PAIR = replace(JOB, resources=Resources(nodes=2))
CLAIM = "PersistentVolumeClaim"
GAP = b"gap\n"


@pytest.fixture(autouse=True)
def kubeconfig(tmp_path, monkeypatch):
    """Its server is a port of ours on which nothing listens."""
    with socket.socket() as taken:
        taken.bind(("127.0.0.1", 0))
        content = {
            "current-context": "a",
            "clusters": [{"name": "c", "cluster": {"server": f"http://127.0.0.1:{taken.getsockname()[1]}"}}],
            "contexts": [{"name": name, "context": {"cluster": "c", "namespace": f"of-{name}"}} for name in "ab"],
        }
        (path := tmp_path / "kubeconfig").write_text(yaml.safe_dump(content))
        monkeypatch.setenv("KUBECONFIG", str(path))
        monkeypatch.setenv("GPUYARD_HOME", str(tmp_path / "home"))
        monkeypatch.delenv("GPUYARD_HOST", raising=False)
        yield path


def dry_run(**fields):
    return Client().dry_run(Run("r", (replace(JOB, **fields),)), Target("k8s"), {"TOKEN": "planted"})


def test_a_dry_run_is_yaml_without_secrets_and_needs_neither_client_nor_kubeconfig(kubeconfig, monkeypatch):
    kubeconfig.unlink()
    monkeypatch.setitem(sys.modules, "kubernetes", None)

    text = dry_run(secrets=("TOKEN",), resources=Resources(2, 1, 8))

    assert [each["kind"] for each in yaml.safe_load_all(text)] == ["Job", "ConfigMap", "Secret", "Service", CLAIM]
    assert "planted" not in text
    assert "Assumed: the GPUs are nvidia.com/gpu" in text


def test_a_missing_client_is_one_line(monkeypatch):
    monkeypatch.setitem(sys.modules, "kubernetes", None)
    with pytest.raises(GpuyardError, match=r"^.*pip install 'gpuyard\[kubernetes\]'$"):
        Client().submit(Run("r", (JOB,)), Target("k8s"))


@pytest.mark.parametrize("launcher", FRAMEWORKS)
def test_the_python_api_renders_each_launcher(launcher):
    command = ["model"] if FRAMEWORKS[launcher].serves else ["train.py"]
    options = {"nodes": 2, "gpus": 2, "gpu_resource": "amd.com/gpu", "selector": {"a": "1"}, "tolerations": ["b"]}

    text = gpuyard.dry_run(command, backend="k8s", image="x", launcher=launcher, kube_context="b", **options)

    job, scripts, *_ = yaml.safe_load_all(text)
    pod = job["spec"]["template"]["spec"]
    assert job["metadata"]["namespace"] == "of-b"
    assert (pod["nodeSelector"], pod["tolerations"]) == ({"a": "1"}, [{"key": "b", "operator": "Exists"}])
    assert pod["containers"][0]["resources"]["limits"] == {"amd.com/gpu": "2"}
    assert not any("hostPath" in volume for volume in pod["volumes"])
    assert "$GPUYARD_NODE_RANK" in scripts["data"]["task.sh"]


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"image": None}, "Give an image"),
        ({"image": "a.sqsh"}, "name in a registry"),
        ({"checkpoint": Checkpoint()}, "checkpoint"),
        ({"array": Array(2), "resources": Resources(2)}, "array has one node"),
        ({"resources": Resources(gpus_per_node=1, gpu_type="a100")}, "GPU type"),
        ({"resources": Resources(memory_mib=2, memory_limit_mib=1)}, "above its limit"),
        ({"mounts": (Mount("data", "/data"),)}, "path on the node"),
        ({"files": {"big": "x" * 1_000_000}}, "on a claim"),
        ({"placement": Placement(selector={"a b": "c"})}, "not a node's label"),
        ({"placement": Placement(tolerations=(Toleration("a", "Exists", "b"),))}, "has a value"),
        ({"modules": ("cuda",)}, "--module"),
        ({"launcher": "script", "resources": Resources(2)}, 'launcher "script"'),
        ({"pod": Pod(output_in_log=True, output_claim="a")}, "makes no claim"),
        ({"pod": Pod(patch={"kind": "Job"})}, "The pod patch"),
        ({"pod": Pod(pull_policy="always")}, "pull policy"),
        ({"environment": {"GPUYARD_DNS_CACHE_S": "x"}}, "number of seconds"),
    ],
)
def test_what_would_be_wrong_is_refused(fields, words):
    with pytest.raises(GpuyardError, match=words):
        dry_run(**fields)


def test_what_cannot_be_honoured_is_a_warning_that_a_format_may_reword():
    said = logged()
    dry_run(placement=Placement(partition="gpu"))
    run = Run("r", (replace(JOB, placement=Placement(qos="low")),))
    Client().dry_run(run, Target("k8s"), reword=lambda job, field, words: f"{job} {field}")

    assert said[0].startswith("Warning: Kubernetes ignores a partition")
    assert said[1:] == ["Warning: j placement.qos"]


@pytest.mark.parametrize(
    ("target", "words"),
    [
        (Target("k8s", host="login"), "--host"),
        (Target("k8s", kube_context="c"), "It has: a, b"),
        (Target("k8s", namespace="A/b"), "cannot be a namespace"),
        (Target("k8s", kubeconfig="/absent"), "no kubeconfig"),
        (Target("docker", namespace="a"), "takes no --namespace"),
    ],
)
def test_a_bad_target_is_refused(target, words):
    with pytest.raises(GpuyardError, match=words):
        Client().resolved(target)


def test_a_server_that_does_not_answer_is_unknown(kubeconfig):
    client = Client()
    with pytest.raises(GpuyardError, match="It may be queued"):
        client.submit(Run("r", (replace(JOB, pod=Pod(output_in_log=True)),)), Target("k8s"))

    record = client.records.find(None)
    status = client.status(record)

    assert record.target == Target("k8s", None, None, str(kubeconfig), "a", "of-a")
    assert (status.state, status.reached) == ("unknown", False)


def test_too_much_code_is_refused_before_the_cluster_is_asked(tmp_path, monkeypatch):
    monkeypatch.setattr(creation, "CODE_LIMIT", 1000)
    (tmp_path / "code").mkdir()
    (tmp_path / "code/data").write_bytes(hashlib.shake_128().digest(300_000))
    with pytest.raises(GpuyardError, match="in the image or on a claim"):
        Client().submit(
            Run("r", (replace(JOB, code=Code(str(tmp_path / "code")), pod=Pod(output_in_log=True)),)), Target("k8s")
        )


@QUICK
@given(st.from_regex(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,61}", fullmatch=True))
def test_names_are_valid_and_differ(name):
    first, second = (objects.object_name("20260101-000000-000aaaaa", each) for each in (name, name + "_"))

    assert first != second
    assert re.fullmatch(r"[a-z][a-z0-9-]{0,48}[a-z0-9]", first)


@QUICK
@given(st.text(st.sampled_from("$(X)\n \t'\"\\#y0e1:\x85é") | st.characters(codec="utf-8")))
def test_text_survives_yaml_and_the_kubelet(text):
    assert yaml.safe_load(objects.as_yaml([{"text": text}])) == {"text": text}
    assert re.sub(r"\$(\$)|\$\(X\)", r"\1", objects.literal(text)) == text


def stamped(lines):
    return b"".join(b"2026-01-01T00:00:00.%dZ %s\n" % line for line in lines)


@QUICK
@given(st.lists(st.tuples(st.integers(1, 4), st.sampled_from([b"", b"a", b"\xff\r"]))), st.lists(st.integers(0, 300)))
def test_a_log_that_is_read_at_any_moments_has_each_line_once(lines, cuts):
    lines = sorted(lines, key=lambda line: line[0])
    text, cursor, kept = stamped([(1, logs.FIRST_LINE.encode()), *lines]), None, []
    for cut in [*cuts, None]:
        new, cursor = logs.new_lines(text[:cut], cursor, cut is None, True, GAP)
        kept += [line for _, line in new]

    assert kept == [line + b"\n" for _, line in lines]


@pytest.mark.parametrize("cursor", [None, ("2026-01-01T00:00:00.100000000Z", 1)])
@pytest.mark.parametrize(("text", "rest"), [(stamped([(5, b"late")]), [b"late\n"]), (b"unable to retrieve logs", [])])
def test_lines_that_the_node_no_longer_has_leave_a_mark(cursor, text, rest):
    assert [line for _, line in logs.new_lines(text, cursor, True, True, GAP)[0]] == [GAP, *rest]


def printed(content):
    checksum = hashlib.sha256(content).hexdigest().encode()
    return b"@begin %d %s\n%s\n@end\n" % (len(content), checksum, base64.encodebytes(content))


@QUICK
@given(st.binary(max_size=200), st.integers(0, 400), st.integers(1, 80))
def test_output_arrives_whole_or_says_that_it_has_not(content, start, length):
    log = printed(content)
    damaged = output.parse(log[:start] + log[start + length :])

    assert output.parse(log) == output.Printed(content)
    assert damaged.content == content or (damaged.content is None and damaged.problem)


def test_a_client_that_comes_too_late_does_not_call_saved_output_missing():
    job = replace(JOB, pod=Pod(output_in_log=True))
    record, _, _ = Client().prepare(Run("r", (job,)), Target("k8s"), ask=False)

    Kept(record, job).keep_output(0, output.Printed(b""))
    Kept(record, job).keep_output(0, output.parse(b"unable to retrieve container logs"))

    assert Kept(record, job).missing_output(None) == []


@pytest.mark.parametrize(("named", "has_claim"), [(None, False), ("fast", True)])
def test_a_run_of_format_2_has_a_claim_only_if_it_asked_for_one(named, has_claim):
    client = Client()
    record, _, _ = client.prepare(Run("r", (replace(JOB, pod=Pod(output_storage_class=named)),)), Target("k8s"), False)
    record.create()
    stored = json.loads((record.folder / "run.json").read_text()) | {"format": 2}
    for added in ("output_in_log", "output_mib", "patch"):
        del stored["run"]["jobs"][0]["pod"][added]
    (record.folder / "run.json").write_text(json.dumps(stored))

    loaded = client.records.load(record.id)

    assert bool(Kept(loaded, loaded.run.jobs[0]).claim) == has_claim


def test_a_request_is_no_limit_where_the_format_tells_them_apart():
    job = replace(JOB, resources=Resources(millicpus=500, memory_mib=64, memory_is_request=True))

    assert objects.resources(job) == {"requests": {"cpu": "500m", "memory": "64Mi"}}


@pytest.mark.parametrize("words", [["run"], ["build", "/source"]])
@pytest.mark.parametrize("backend", ["k8s", "argo"])
def test_the_fabric_is_not_tested_in_pods(words, backend):
    done = CliRunner().invoke(nccl, [*words, "--backend", backend, "--image", "image:1", "--dry-run"])

    assert (done.exit_code, "cannot run a collective test" in done.output) == (2, True)


def test_another_pods_files_go_in_its_folder_once(tmp_path):
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w") as tar:
        for name in ("./a", "./node-1/b", "../../out"):
            tar.addfile(tarfile.TarInfo(name))

    problem = output.unpack(output.Printed(packed.getvalue()), tmp_path / "to", 1)

    assert sorted(path.name for path in (tmp_path / "to/node-1").iterdir()) == ["a", "b"]
    assert "out of the folder" in problem


def pod(index, phase, **state):
    metadata = {"creationTimestamp": "1970-01-01T00:00:00Z", "annotations": {render.INDEX: str(index)}}
    status = {"phase": phase, "containerStatuses": [{"name": "job", "state": state}]}
    return {"metadata": metadata, "spec": {"nodeName": "n"}, "status": status}


def made(condition=None, message="", **status):
    conditions = [{"type": condition, "status": "True", "message": message}]
    return {"metadata": {"name": "j"}, "spec": {}, "status": {"conditions": conditions, **status}}


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        ("failed with exit code 3 matching", ("failed", 3)),
        ("exit code 225", ("timed_out", None)),
        ("", ("failed", None)),
    ],
)
def test_a_failed_job_whose_pods_are_gone_is_judged_by_its_message(message, expected):
    task = states.status(PAIR, None, made("Failed", message), [])

    assert (task.state, task.exit_code) == expected


def test_a_failed_job_has_not_ended_while_one_of_its_pods_runs():
    start = {"startedAt": "1970-01-01T00:00:00Z"}
    failed = pod(1, "Failed", terminated={"exitCode": 3, **start})

    assert states.status(PAIR, None, made("Failed"), [pod(0, "Running", running=start), failed]).state == "running"
    assert states.status(PAIR, None, made("Failed"), [failed]).exit_code == 3


def test_a_client_stops_only_a_job_that_cannot_succeed():
    start = {"startedAt": "1970-01-01T00:00:00Z"}
    running, pulling = pod(0, "Running", running=start), pod(1, "Pending", waiting={"reason": "ImagePullBackOff"})
    lost, late = (pod(1, "Failed", terminated={"exitCode": code, **start}) for code in (226, 224))

    assert states.why_to_stop(PAIR, made(), [running, pulling], 650) is None
    assert states.why_to_stop(PAIR, made(), [running, pulling], 700)[0] == "timed_out"
    assert states.why_to_stop(PAIR, made(), [running, pod(1, "Running", running=start)], 9999) is None
    assert states.why_to_stop(PAIR, made(), [running, lost], 9999) is None
    assert states.why_to_stop(PAIR, made(failedIndexes="1"), [running, late], 9999) is None
    assert states.why_to_stop(PAIR, made(failedIndexes="1"), [running, lost], 1)[0] == "failed"
