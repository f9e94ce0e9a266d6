"""--pod-patch, judged by kubectl and by the API server's admission. The patches are those of the docs."""

import base64
import json
import re
import subprocess
from pathlib import Path

import pytest
import yaml
from ansible_collections.gpuyard.cluster.plugins.module_utils.common.errors import GpuyardError
from hypothesis import given, settings
from hypothesis import strategies as st

from gpuyard.backends.kubernetes.api import connect
from gpuyard.backends.kubernetes.patch import merged
from gpuyard.core.pod_patch import MERGE_KEYS, read_patch
from gpuyard.core.run import Placement, Pod, Resources
from tests.support.kube import NVIDIA, until
from tests.support.kube_https import serving_json
from tests.support.kube_servers import program
from tests.support.kubelet_container import GPU_RUNTIME

DOCS = Path(__file__).parents[2].joinpath("docs/backends/kubernetes.md").read_text()
RUNTIME, KUEUE, RDMA, RESTRICTED = re.findall(r"```yaml\n(.*?)```", DOCS.partition("## Patching pods")[2], re.DOTALL)


@pytest.fixture
def patched(tmp_path):
    def pod(*texts):
        patch = {}
        for text in texts:
            (tmp_path / "patch.yaml").write_text(text)
            patch = merged(patch, read_patch(tmp_path / "patch.yaml"))
        return Pod(patch=patch)

    return pod


@pytest.fixture
def create(cluster, stand_in):
    """For objects that are in no namespace."""
    made = []

    def create(kind, name, **fields):
        cluster.create(kind, {"metadata": {"name": name}, **fields})
        made.append((kind, name))

    yield create
    for kind, name in made:
        cluster.delete(kind, name)


def specs(is_patch):
    words = st.sampled_from("abcd")

    def mapping():
        plain = st.dictionaries(words, words | st.none() if is_patch else words, min_size=1)
        replacing = st.dictionaries(words, words, min_size=1).map(lambda each: each | {"$patch": "replace"})
        return plain | replacing if is_patch else plain

    def items(key, **fields):
        item = st.fixed_dictionaries({key: words}, optional=fields)
        deleting = st.fixed_dictionaries({key: words, "$patch": st.just("delete")})
        return st.lists(item | deleting if is_patch else item, min_size=1, unique_by=lambda each: each[key])

    parts = {"env": items("name", value=words), "volumeMounts": items("mountPath", name=words)}
    # kubectl leaves the directives in what is new, so the original has every key.
    container = st.fixed_dictionaries({"name": st.just("job"), **parts, "args": st.lists(words, min_size=1)})
    fields = {
        "containers": container.map(lambda each: [each]),
        "initContainers": items("name", image=words),
        "hostAliases": items("ip", hostnames=st.lists(words, min_size=1)),
        "tolerations": st.lists(st.fixed_dictionaries({"key": words}), min_size=1),
        "nodeSelector": mapping(),
    }
    optional = {key: each | st.none() for key, each in fields.items()}
    return st.fixed_dictionaries({}, optional=optional) if is_patch else st.fixed_dictionaries(fields)


@settings(max_examples=25, derandomize=True, deadline=None)
@given(specs(is_patch=False), specs(is_patch=True))
def test_merging_is_kubectls(original, patch):
    pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "a"}, "spec": original}
    command = [program("kubectl"), "patch", "--kubeconfig=/dev/null", "--local", "-f-", "-ojson"]

    done = subprocess.run(
        [*command, "-p", json.dumps({"spec": patch})], input=json.dumps(pod), text=True, capture_output=True, check=True
    )

    assert merged(pod, {"spec": patch}) == json.loads(done.stdout)


def test_the_merge_keys_are_those_of_the_servers_schema(yard):
    schemas, found = connect(yard.client.resolved(yard.target)).openapi()["components"]["schemas"], set()

    def walk(name):
        for key, field in schemas[name].get("properties", {}).items():
            if "merge" in field.get("x-kubernetes-patch-strategy", ""):
                found.add((key, field.get("x-kubernetes-patch-merge-key")))
            elif field.get("type") == "array":
                assert key not in MERGE_KEYS
            for reference in re.findall(r'schemas/(io\.k8s\.api\.core\.[^"]*)', json.dumps(field)):
                walk(reference)

    walk("io.k8s.api.core.v1.PodSpec")

    # No pod can be made with ephemeral containers.
    assert found - {("ephemeralContainers", "name")} == set(MERGE_KEYS.items())


def test_a_runtime_class_brings_the_gpus_and_a_job_gets_rdma(yard, add_node, create, patched):
    create("runtimeclasses", "nvidia", handler="nvidia")
    create("priorityclasses", "research", value=7)
    add_node(gpus={NVIDIA: 2, "rdma/ib": 1}, labels={GPU_RUNTIME: "nvidia"})
    fields = {"resources": Resources(gpus_per_node=1), "placement": Placement(selector={GPU_RUNTIME: "nvidia"})}

    given = yard.submit("echo ran", pod=patched(RUNTIME, RDMA), **fields)

    (pod,) = until(lambda: yard.pods(given))
    (container,) = pod["spec"]["containers"]
    assert (pod["spec"]["priority"], pod["metadata"]["annotations"]["k8s.v1.cni.cncf.io/networks"]) == (7, "ib-network")
    assert container["resources"]["limits"] == {NVIDIA: "1", "rdma/ib": "1"}
    assert container["securityContext"] == {"capabilities": {"add": ["IPC_LOCK"]}}
    assert (yard.ended(given).state, yard.log(given)) == ("succeeded", "ran\n")


def test_a_restricted_namespace_runs_a_patched_job_and_hands_out_its_output(yard, patched):
    labels = {"pod-security.kubernetes.io/enforce": "restricted"}
    yard.namespace.cluster.patch("namespaces", yard.namespace.name, {"metadata": {"labels": labels}})

    good = yard.submit('id -u > "$GPUYARD_OUTPUT/user"', pod=patched(RESTRICTED))
    locked_out = yard.submit("echo ran", pod=patched(RESTRICTED.replace("fsGroup", "runAsGroup")))

    assert yard.ended(good).state == "succeeded"
    assert (yard.fetch(good) / "user").read_text() == "1000\n"
    assert (yard.ended(locked_out).state, "fsGroup" in yard.task(locked_out).reason) == ("failed", True)
    plain = yard.submit("true")
    until(lambda: "violates PodSecurity" in yard.task(plain).reason)


def test_a_job_that_a_queue_holds_stays_suspended(yard, create, patched, tmp_path):
    def is_suspended(record):
        return yard.namespace.get("jobs", f"job-{record.id}")["spec"]["suspend"]

    def suspend(request, body):
        """As Kueue does where it manages the Jobs that name no queue."""
        change = base64.b64encode(json.dumps([{"op": "add", "path": "/spec/suspend", "value": True}]).encode())
        review = json.loads(body)
        response = {"uid": review["request"]["uid"], "allowed": True, "patchType": "JSONPatch"}
        return 200, review | {"response": response | {"patch": change.decode()}}

    labelled = yard.submit("true", pod=patched(KUEUE))
    assert is_suspended(labelled) and "Kueue's queue team-a" in yard.task(labelled).reason

    with serving_json(tmp_path, suspend) as url:
        hook = {
            "name": "queue.stand-in.test",
            "clientConfig": {"url": url, "caBundle": base64.b64encode((tmp_path / "ca.pem").read_bytes()).decode()},
            "rules": [{"operations": ["CREATE"], "apiGroups": ["batch"], "apiVersions": ["v1"], "resources": ["jobs"]}],
            "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": yard.namespace.name}},
            "sideEffects": "None",
            "admissionReviewVersions": ["v1"],
        }
        create("mutatingwebhookconfigurations", yard.namespace.name, webhooks=[hook])
        template = {"spec": {"restartPolicy": "Never", "containers": [{"name": "a", "image": "a"}]}}
        trial = (yard.namespace.path("jobs"), {"metadata": {"name": "trial"}, "spec": {"template": template}})
        until(lambda: yard.namespace.call("POST", *trial, dryRun="All").json()["spec"]["suspend"])

        assert is_suspended(yard.submit("true"))


def test_a_key_that_the_cluster_does_not_know_is_named_before_anything_is_made(yard, patched):
    with pytest.raises(GpuyardError, match=r'(?s)spec.runtimeClass: .*"runtimeClassName".*hostIPC: .*true or false'):
        yard.submit(
            "true", pod=patched(yaml.safe_dump({"spec": {"runtimeClass": "a", "hostIPC": "a"}}, sort_keys=False))
        )

    assert not yard.left()
