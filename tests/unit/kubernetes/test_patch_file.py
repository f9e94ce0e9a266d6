"""Reading a pod patch, and what it may not say."""

import json

import pytest
import yaml
from ansible_collections.gpuyard.cluster.plugins.module_utils.common.errors import GpuyardError

import gpuyard
from gpuyard.core.pod_patch import read_patch

TEXT = """\
metadata:
  labels: {team: 007, gpu: true}
spec:
  priority: 5
  containers:
    - name: main
      env: [{name: A, value: 1.10}]
"""
READ = {
    "metadata": {"labels": {"team": "007", "gpu": "true"}},
    "spec": {"priority": 5, "containers": [{"name": "job", "env": [{"name": "A", "value": "1.10"}]}]},
}


@pytest.fixture
def dry_run(tmp_path, monkeypatch):
    monkeypatch.setenv("GPUYARD_HOME", str(tmp_path))
    monkeypatch.delenv("GPUYARD_HOST", raising=False)

    def run(text, backend="k8s", **options):
        (path := tmp_path / "patch.yaml").write_text(text)
        place = {"backend": backend, "kubeconfig": str(tmp_path / "none")}
        return gpuyard.dry_run(["true"], image="x", pod_patch=path, **place, **options)

    return run


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("text", [TEXT, TEXT.replace("\n", "\r\n"), f"---\nkind: Pod\n{TEXT}", json.dumps(READ)])
def test_a_patch_is_read_as_it_was_typed_however_it_was_saved(tmp_path, text, encoding):
    (tmp_path / "patch").write_bytes(text.encode(encoding))

    assert read_patch(tmp_path / "patch") == READ


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("", "patch.yaml"),
        ("- op: add", "has no keys"),
        ("runtimeClassName: nvidia", "patch.yaml:1: runtimeClassName: has no place here"),
        ("spec:\n  template: {}", "patch.yaml:2: spec.template: is a Job's key"),
        ("spec: text", "spec: found 'text'"),
        ("metadata: {name: a}", "cannot be patched"),
        ("metadata: {labels: [a]}", "labels: found a list"),
        ("spec: {containers: {name: job}}", "Write a list"),
        ("spec: {containers: [job]}", "Write keys"),
        ("spec: {containers: [{image: a}]}", r"containers\[0\].name: is missing"),
        ("spec: {containers: [{name: train}]}", "is called job"),
        ("spec: {containers: [{name: job}, {name: main}]}", "Join them"),
        ("spec: {volumes: [{name: a}, {name: a}]}", "Join them"),
        ("spec: {securityContext: 1}", "Write keys"),
        ("spec: {$retainKeys: [a]}", "is not supported"),
        ("spec: {containers: [{name: job, resources: {limits: {nvidia.com/gpu: 1}}}]}", "--gpus"),
        ("spec: {containers: [{name: job, args: [a]}]}", "relies on: the command of job"),
        ("spec: {containers: [{name: job, $patch: delete}]}", "relies on"),
        ("spec: {containers: null}", "relies on"),
        ("spec: {hostPID: true}", "relies on: hostPID"),
        ("metadata: {labels: {gpuyard/run: a}}", "relies on: the label gpuyard/run"),
        ("spec: {volumes: [{name: output, emptyDir: {}}]}", "relies on: /.gpuyard-output"),
    ],
)
def test_a_bad_patch_is_refused_with_its_place(dry_run, text, words):
    with pytest.raises(GpuyardError, match=words):
        dry_run(text)


def test_the_dry_run_shows_the_patched_job_and_its_claim(dry_run):
    job, _, claim = yaml.safe_load_all(dry_run(TEXT, output_size="2T"))

    template = job["spec"]["template"]
    assert job["metadata"]["labels"]["team"] == template["metadata"]["labels"]["team"] == "007"
    assert {"name": "A", "value": "1.10"} in template["spec"]["containers"][0]["env"]
    assert claim["spec"] == {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "2048Gi"}}}
    with pytest.raises(GpuyardError, match="Write 500G"):
        dry_run(TEXT, output_size=500)
