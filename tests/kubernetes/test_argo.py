"""Argo's own linter, and a real API server. There is no controller: the tests write its status and make its pods."""

import base64
import json
import re
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest
import yaml
from ansible_collections.gpuyard.cluster.plugins.module_utils.common.errors import GpuyardError
from hypothesis import given, settings

from gpuyard.backends.argo import artifacts
from gpuyard.backends.argo.backend import Argo
from gpuyard.backends.base import LOG_GAP_LINE
from gpuyard.backends.kubernetes.api import Api
from gpuyard.backends.kubernetes.patch import merged
from gpuyard.client.client import Client
from gpuyard.core.run import Artifact, Blob, Claim, Job, Mount, Placement, Pod, Resources, Run, Target, Toleration
from gpuyard.core.status import State
from gpuyard.target.transports import Local
from tests.support.argo import HARD_TEXTS, dry_run, name_hash, node, runs, templates
from tests.support.azurite import running_azurite
from tests.support.kube import NVIDIA, until
from tests.support.kube_api import Refused
from tests.support.kubelet_container import GPU_RUNTIME
from tests.support.messages import logged
from tests.support.minio import installed
from tests.support.pipelines import reruns
from tests.support.registry import make_image, require_programs, running_registry

ROOT = Path(__file__).parents[2]
# With the limits of the full CRD of Argo 4.1.
ANY = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
TASKS = {
    "type": "array",
    "maxItems": 200,
    "items": ANY | {"properties": {"name": {"type": "string", "maxLength": 128}}},
}
TEMPLATE = ANY | {"properties": TASKS["items"]["properties"] | {"dag": ANY | {"properties": {"tasks": TASKS}}}}
SPEC = ANY | {"properties": {"templates": TASKS | {"items": TEMPLATE}}}
CRD = {
    "apiVersion": "apiextensions.k8s.io/v1",
    "kind": "CustomResourceDefinition",
    "metadata": {"name": "workflows.argoproj.io"},
    "spec": {
        "group": "argoproj.io",
        "scope": "Namespaced",
        "names": {"kind": "Workflow", "plural": "workflows"},
        "versions": [
            {
                "name": "v1alpha1",
                "served": True,
                "storage": True,
                "schema": {"openAPIV3Schema": ANY | {"properties": {"spec": SPEC}}},
            }
        ],
    },
}
SECRETS = {
    "TOKEN": "planted-{{x}}-$(X)",
    "LOGIN": '{"auths": {}}',
    "AZURE_STORAGE_ACCOUNT": "storage",
    "AZURE_STORAGE_KEY": "cGxhbnRlZC1rZXk=",
}
PATCH = {"metadata": {"labels": {"a": "b"}}, "spec": {"containers": [{"name": "job", "workingDir": "/tmp"}]}}
EVERYTHING = Job(
    "0.All_of-it",
    ("echo", *HARD_TEXTS),
    "image:1",
    resources=Resources(gpus_per_node=1, gpu_resource="amd.com/gpu", millicpus=250, memory_mib=64, time_limit_s=60),
    placement=Placement(
        selector={"gpu": "true"}, tolerations=(Toleration("a", "Exists", "", "NoExecute", 5),), exclude=("cpu-0",)
    ),
    secrets=tuple(SECRETS),
    mounts=(Mount("/host", "/host", True),),
    workdir="/work",
    outputs=(Artifact("a.b", "/out/a"), Artifact("packed", "/deep/er/b", True)),
    blobs=(Blob("https://storage.blob.core.windows.net", "data", "/data"),),
    pod=Pod("default", "Always", ("registry",), retries=2, claims=(Claim("kept", "/kept"),), pull_login="LOGIN"),
)


def lint(folder, workflows):
    folder.mkdir()
    for number, text in enumerate(workflows):
        # The linter passes over a file that it cannot parse, unless that is the only one.
        assert yaml.safe_load(text)["kind"] == "Workflow"
        (folder / f"{number}.yaml").write_text(text)
    argv = [installed("argo", "argo", need="argo"), "lint", "--offline", "--strict", "--no-color", str(folder)]
    done = subprocess.run(argv, capture_output=True, text=True, check=False)
    return done.returncode, (done.stdout + done.stderr).strip()


def assert_lint_passes(folder, workflows):
    assert lint(folder, workflows) == (0, "✔ no linting errors found!")


def start(file, home, *words, **variables):
    argv = [Path(sys.executable).with_name("gpuyard"), "pipeline", "start", "-f", file, "--backend", "argo", *words]
    variables = {"GPUYARD_HOME": str(home), "HOME": str(home), "KUBECONFIG": str(home / "none"), **variables}
    return subprocess.run(argv, capture_output=True, text=True, env=variables, check=False)


def start_dry(file, home):
    return start(file, home, "--dry-run")


def test_the_linter_passes_every_workflow(tmp_path):
    workflows = [
        dry_run(Run("all", (each,)), tmp_path)
        for each in (EVERYTHING, replace(EVERYTHING, pod=Pod(host_ipc=True, patch=PATCH)))
    ]
    workflows += [start_dry(file, tmp_path).stdout for file in ROOT.glob("examples/pipeline/pipeline.y*ml")]
    assert len(workflows) == 3

    @settings(max_examples=60)
    @given(runs())
    def collect(run):
        workflows.append(dry_run(run, tmp_path))

    collect()

    assert_lint_passes(tmp_path / "good", workflows)
    # So the linter does object to the text that we escape.
    code, words = lint(tmp_path / "bad", [workflows[0].replace("$(GPUYARD_BRACE)", "{")])
    assert code == 1
    assert "failed to resolve" in words


@pytest.mark.slow
def test_the_linter_passes_the_guides_pipelines(corpus, tmp_path):
    guide = corpus.parent / "seeds" / "pipelines.md"
    if not guide.exists():
        pytest.skip(f"no guide at {guide}")
    workflows = []
    for block in re.findall(r"^```yaml\n(.*?)^```", guide.read_text(), re.MULTILINE | re.DOTALL):
        if re.search("^stages:", block, re.MULTILINE):
            head = "" if block.startswith("name:") else 'name: part\nexperiment_id: "1"\nimage: example.com/i:1\n'
            (tmp_path / "pipeline.yaml").write_text(head + block)
            done = start_dry(tmp_path / "pipeline.yaml", tmp_path)
            assert done.returncode == 0, done.stderr
            workflows.append(done.stdout)

    assert len(workflows) >= 15
    assert_lint_passes(tmp_path / "guide", workflows)


@pytest.fixture(scope="module")
def without_argo(cluster, stand_in, tmp_path_factory):
    """Installs the CRD. Gives the error of a submission before that, or None where it was there already."""
    if cluster.get("customresourcedefinitions", CRD["metadata"]["name"]):
        yield None
        return
    home = tmp_path_factory.mktemp("home")
    with cluster.new_namespace(home) as namespace, pytest.raises(GpuyardError) as error:
        Client(home).submit(Run("run", (Job("a", ("true",), "image:1"),)), target(namespace))
    cluster.create("customresourcedefinitions", CRD)

    def is_served():
        try:
            return cluster.list("workflows") is not None
        except Refused:
            return False

    until(is_served)
    yield str(error.value)
    cluster.delete("customresourcedefinitions", CRD["metadata"]["name"])


@pytest.fixture
def client(without_argo, tmp_path):
    return Client(tmp_path / "home")


def target(namespace, kubeconfig=None):
    return Target("argo", kubeconfig=str(kubeconfig or namespace.kubeconfig), namespace=namespace.name)


class Controller:
    """Does by hand, for one Workflow, what the tests need of Argo's."""

    def __init__(self, namespace, record):
        self.namespace, self.name = namespace, f"gpuyard-{record.id}"
        self.workflow = namespace.get("workflows", self.name)
        self.templates = templates(self.workflow)

    def start_pod(self, job):
        template = self.templates[job]
        name = f"{self.name}-{template['name']}-{name_hash(self.name + '.' + template['name'])}"
        spec = {key: template[key] for key in ("volumes", "nodeSelector", "tolerations", "affinity") if key in template}
        spec |= {"restartPolicy": "Never", "containers": [{"name": "main", **template["container"]}]}
        for each in self.workflow["spec"].get("arguments", {}).get("parameters", ()):
            tag, (main,) = f"{{{{workflow.parameters.{each['name']}}}}}", spec["containers"]
            main["command"] = [word.replace(tag, each["value"]) for word in main["command"]]
        spec = merged(spec, json.loads(template.get("podSpecPatch", "{}")))
        self.namespace.create("pods", {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name}, "spec": spec})
        return name

    def report(self, job, phase, workflow="Running", **details):
        nodes = node(self.name, self.templates[job]["name"], phase, **details)
        self.namespace.patch("workflows", self.name, {"status": {"phase": workflow, "nodes": nodes}})


def states(client, record):
    return {task.job: task.state for task in client.status(record).tasks}


def test_a_cluster_without_argo_says_so(without_argo):
    if without_argo is None:
        pytest.skip("the cluster has the CRD already")
    assert "has no Argo Workflows" in without_argo


def test_a_second_submission_creates_nothing_and_the_workflow_owns_its_secrets(client, namespace, tmp_path):
    namespace.place_only()
    record, request, _ = client.prepare(Run("all", (EVERYTHING,)), target(namespace), ask=True)

    ids = [Argo(Local(), record.target).submit(record, request, SECRETS) for _ in range(2)]

    (workflow,) = namespace.list("workflows")
    secrets = namespace.list("secrets")
    assert ids[0] == ids[1]
    assert workflow["spec"] == yaml.safe_load(request.files["workflow.yaml"])["spec"]
    assert [each["metadata"]["ownerReferences"][0]["uid"] for each in secrets] == [workflow["metadata"]["uid"]] * 3
    assert {key: base64.b64decode(value).decode() for each in secrets for key, value in each["data"].items()} == {
        "TOKEN": SECRETS["TOKEN"],
        ".dockerconfigjson": SECRETS["LOGIN"],
        "azurestorageaccountname": "storage",
        "azurestorageaccountkey": SECRETS["AZURE_STORAGE_KEY"],
    }
    written = json.dumps(workflow) + "".join(file.read_text() for file in tmp_path.rglob("*") if file.is_file())
    assert "planted" not in written
    assert SECRETS["AZURE_STORAGE_KEY"] not in written
    # The server judges the parts that end up in a pod, which the linter does not.
    assert namespace.get("pods", Controller(namespace, record).start_pod(EVERYTHING.name))


def test_gos_parser_reads_the_dry_run_as_it_was_meant(client, namespace, tmp_path):
    text = client.dry_run(Run("all", (EVERYTHING,)), target(namespace))
    (tmp_path / "workflow.yaml").write_text(text)

    namespace.kubectl("create", "--validate=false", "-f", str(tmp_path / "workflow.yaml"))

    assert namespace.list("workflows")[0]["spec"] == yaml.safe_load(text)["spec"]


def test_a_run_fails_in_the_middle_keeps_its_logs_and_is_resumed(client, namespace, image, tmp_path):
    script = 'printf "%s|" "$TEXT" "${#TOKEN}" "$@" > /out/data && cp /out/data /a/b/c && cat /a/b/c'
    first = Job("first", ("sh", "-c", script, "sh", *HARD_TEXTS), image, environment={"TEXT": "{{x}} $(X)"})
    first = replace(first, secrets=("TOKEN",), outputs=(Artifact("data", "/out/data"), Artifact("deep", "/a/b/c")))
    middle = Job("middle", ("false",), image, after=("first",), inputs=(Artifact("data", "/in"),))
    last = Job("last", ("true",), image, after=("middle",))
    record = client.submit(Run("run", (first, middle, last)), target(namespace), SECRETS)
    controller = Controller(namespace, record)
    place = {"s3": {"key": "earlier/out"}, "archive": {"none": {}}}
    assert "Argo's controller" in client.status(record).deciding.reason
    controller.report("first", "Pending")
    assert list(client.log(record, "first")) == []

    namespace.pod_in(controller.start_pod("first"), "Succeeded")
    controller.report("first", "Succeeded", code=0, artifacts=[{"name": "data", "path": "/out/data", **place}])
    controller.report("middle", "Failed", message="main: Error (exit code 1)", code=1)
    controller.report("last", "Omitted", workflow="Failed")

    assert states(client, record) == {"first": State.SUCCEEDED, "middle": State.FAILED, "last": State.SKIPPED}
    assert client.status(record).tasks[2].reason == "middle did not succeed"
    until(lambda: not namespace.list("pods") and not namespace.list("secrets"))
    assert b"".join(client.log(record, "middle")).startswith(LOG_GAP_LINE.encode())
    namespace.delete("workflows", controller.name)
    printed = "|".join(["{{x}} $(X)", str(len(SECRETS["TOKEN"])), *HARD_TEXTS, ""])
    assert b"".join(client.log(record, "first")).decode().rstrip("\n") == printed
    assert artifacts.usable(record.work) == {"data"}

    again = Run("run", (replace(middle, after=(), inputs=(Artifact("data", "/in", from_work=record.work),)), last))
    workflow = Controller(namespace, client.submit(again, target(namespace))).workflow
    assert workflow["spec"]["templates"][0]["dag"]["tasks"][0]["arguments"]["artifacts"] == [{"name": "data", **place}]
    assert_lint_passes(tmp_path / "resumed", [client.dry_run(again, target(namespace))])


def test_a_running_job_shows_its_log_and_is_cancelled(client, namespace, image):
    slow = Job("slow", ("sh", "-c", "echo begun; sleep 60"), image)
    record = client.submit(Run("run", (slow, Job("next", ("true",), image, after=("slow",)))), target(namespace))
    controller = Controller(namespace, record)
    pod = controller.start_pod("slow")
    controller.report("slow", "Running")
    until(lambda: b"".join(client.log(record, "slow")) == b"begun\n")
    assert b"".join(client.log(record, "slow", offset=2)) == b"gun\n"
    assert states(client, record) == {"slow": State.RUNNING, "next": State.PENDING}

    Argo(Local(), record.target).cancel(record, ["slow", "next"])

    assert namespace.get("workflows", controller.name)["spec"]["shutdown"] == "Terminate"
    assert client.status(record).state == State.RUNNING
    controller.report("slow", "Failed", workflow="Failed", message="workflow shutdown with strategy:  Terminate")
    # Its container has yet to stop.
    assert client.status(record).state == State.RUNNING
    namespace.delete("pods", pod, gracePeriodSeconds=0)
    assert client.status(record).state == State.CANCELLED
    assert b"".join(client.log(record, "slow")).startswith(f"begun\n{LOG_GAP_LINE}".encode())


def test_a_deleted_workflow_is_no_success_and_one_without_a_controller_can_be_cancelled(client, namespace):
    run = Run("run", (Job("a", ("true",), "image:1", secrets=("TOKEN",)),))
    deleted, idle = (client.submit(run, target(namespace), SECRETS) for _ in range(2))

    namespace.delete("workflows", f"gpuyard-{deleted.id}")

    assert [each.state for each in client.statuses([deleted, idle])] == [State.UNKNOWN, State.PENDING]
    assert [client.cancel(each).state for each in (deleted, idle)] == [State.CANCELLED] * 2
    assert namespace.list("secrets") == []


def test_secrets_go_at_the_end_also_where_a_stages_state_is_unknown(client, namespace):
    record = client.submit(
        Run("run", (Job("a", ("true",), "image:1", secrets=("TOKEN",)),)), target(namespace), SECRETS
    )
    namespace.patch(
        "workflows", f"gpuyard-{record.id}", {"status": {"phase": "Failed", "offloadNodeStatusVersion": "1"}}
    )

    assert (client.statuses([record], look_only=True)[0].state, len(namespace.list("secrets"))) == (State.UNKNOWN, 1)
    assert (client.status(record).state, namespace.list("secrets")) == (State.UNKNOWN, [])


def test_one_stage_too_many_is_named_by_the_dry_run_and_starts_nothing(without_argo, namespace, tmp_path):
    said, jobs = logged(), tuple(Job(f"s{number}", ("true",), "image:1") for number in range(200))
    client = Client(tmp_path)
    client.submit(Run("fits", jobs[:-1]), target(namespace))
    assert not said

    client.dry_run(Run("run", jobs), target(namespace))
    with pytest.raises(GpuyardError, match=r"has 200 stages.*at most 199"):
        client.submit(Run("run", jobs), target(namespace))

    assert "at most 199" in said[0]
    assert len(namespace.list("workflows")) == 1


def test_a_stage_without_its_gpus_does_not_run(client, namespace, image, add_node):
    add_node(gpus={NVIDIA: 1}, labels={GPU_RUNTIME: "nvidia"})
    job = Job("with", ("sh", "-c", 'echo "$0 in $PWD"', "$(X) {{x}}"), image, resources=Resources(gpus_per_node=1))
    job = replace(job, resources=replace(job.resources, gpu_resource=NVIDIA), pod=Pod(patch=PATCH))
    without = replace(job, name="without", placement=Placement(selector={GPU_RUNTIME: "nvidia"}))
    controller = Controller(namespace, client.submit(Run("run", (job, without)), target(namespace)))

    good, bad = (controller.start_pod(name) for name in ("with", "without"))

    phases = [namespace.pod_in(pod, "Succeeded", "Failed")["status"]["phase"] for pod in (good, bad)]
    assert phases == ["Succeeded", "Failed"]
    assert namespace.log(good) == b"$(X) {{x}} in /tmp\n"
    assert b"runtimeClassName" in namespace.log(bad)


def test_a_pipelines_patch_reaches_each_stage_and_a_misspelt_one_is_refused(client, namespace, tmp_path):
    def started(patch):
        (tmp_path / "patch.json").write_text(json.dumps(patch))
        words = ("--detach", "--kubeconfig", namespace.kubeconfig, "--namespace", namespace.name)
        words += ("--pod-patch", tmp_path / "patch.json")
        return start(ROOT / "examples/pipeline/pipeline.yaml", tmp_path / "home", *words, **SECRETS)

    assert "runtimeClassName" in started({"spec": {"runtimeClass": "nvidia"}}).stderr
    assert started(PATCH).returncode == 0

    (workflow,) = namespace.list("workflows")
    for template in templates(workflow).values():
        assert template["metadata"]["labels"] == {"a": "b"}
        assert json.loads(template["podSpecPatch"]) == {"containers": [{"name": "main", "workingDir": "/tmp"}]}


def test_a_refused_secret_leaves_no_workflow(client, namespace):
    rules = [{"apiGroups": ["argoproj.io"], "resources": ["workflows"], "verbs": ["create", "get", "delete"]}]
    run = Run("run", (Job("a", ("true",), "image:1", secrets=("TOKEN",)),))

    with pytest.raises(GpuyardError, match='cannot create resource "secrets"'):
        client.submit(run, target(namespace, namespace.user(rules)), SECRETS)

    assert namespace.list("workflows") == []


def test_an_interrupt_before_the_secrets_leaves_no_workflow(client, namespace, monkeypatch):
    def create(api, manifest, real=Api.create):
        if manifest["kind"] == "Secret":
            raise KeyboardInterrupt
        return real(api, manifest)

    monkeypatch.setattr(Api, "create", create)

    with pytest.raises(KeyboardInterrupt):
        client.submit(Run("run", (Job("a", ("true",), "image:1", secrets=("TOKEN",)),)), target(namespace), SECRETS)

    assert namespace.list("workflows") == []


@pytest.fixture
def stores(tmp_path):
    require_programs(["docker-registry", "skopeo", "htpasswd"])
    with running_azurite(tmp_path) as azurite, running_registry(tmp_path) as registry:
        yield azurite, registry


def test_the_command_resumes_the_example_with_what_is_still_stored_and_fresh(client, namespace, stores, tmp_path):
    azurite, registry = stores
    for name in ("texts", "reports"):
        azurite.container({"words.txt": b"one"}, name=name)
    registry.push(make_image(tmp_path / "one"), "train:1")
    image = f"{registry.address}/train:1"
    example = (ROOT / "examples/pipeline/pipeline.yaml").read_text()
    (tmp_path / "pipeline.yaml").write_text(example.replace("https://storage.blob.core.windows.net", azurite.url))

    def started(*words, login=registry.environment):
        place = ("--kubeconfig", namespace.kubeconfig, "--namespace", namespace.name)
        words = ("--detach", "--image", image, *place, *words)
        done = start(tmp_path / "pipeline.yaml", tmp_path / "home", *words, **login, **azurite.environment)
        assert done.returncode == 0, done.stderr
        controller = Controller(namespace, client.records.find(None))
        controller.reruns, controller.image = reruns(done), controller.templates["report"]["container"]["image"]
        return controller

    def succeed(controller):
        for name, artifact in {"split": "words", "count": "counts", "rank": "ranking", "report": "report"}.items():
            if name in controller.templates:
                made = [{"name": artifact, "s3": {"key": artifact}}]
                controller.report(
                    name, "Succeeded", code=0, artifacts=made, workflow="Succeeded" if name == "report" else "Running"
                )

    first = started()
    first.report("split", "Succeeded", code=0, artifacts=[{"name": "words", "s3": {"key": "first/words"}}])
    first.report("count", "Succeeded", code=0, artifacts=[{"name": "counts", "s3": {"key": "x"}, "deleted": True}])
    first.report("rank", "Failed", code=1)
    first.report("report", "Omitted", workflow="Failed")

    second = started("--resume")

    assert list(second.templates) == ["count", "rank", "report"]
    task = second.workflow["spec"]["templates"][0]["dag"]["tasks"][1]
    assert task["arguments"]["artifacts"] == [{"name": "words", "s3": {"key": "first/words"}}]
    assert re.fullmatch(rf"{image}@sha256:[0-9a-f]{{64}}", first.image) and second.image == first.image

    succeed(second)
    azurite.service.get_container_client("texts").upload_blob("words.txt", b"two", overwrite=True)
    succeed(third := started("--resume"))
    registry.push(make_image(tmp_path / "two", config={"Env": ["BUILD=2"]}), "train:1")
    succeed(fourth := started("--resume"))
    unseen = started("--resume", login={})

    assert third.reruns["split"] == 'the blob container "texts" has changed'
    assert list(fourth.reruns.values()) == ["its image changed"] * 4 and fourth.image != first.image
    assert list(unseen.reruns.values()) == ["its image is not known to be the same build"] * 4 and unseen.image == image
