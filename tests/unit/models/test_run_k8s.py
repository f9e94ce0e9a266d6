"""The block `k8s`, from a context to the manifests of a dry run and to the script that a pod runs."""

import json
import os
import re
import subprocess

import pytest
import yaml
from ansible_collections.gpuyard.cluster.plugins.module_utils.common.errors import GpuyardError
from click.testing import CliRunner
from hypothesis import given, settings
from hypothesis import strategies as st

from gpuyard.backends.base import LOG_GAP_LINE
from gpuyard.cli import main
from gpuyard.formats.models.context import k8s as context_k8s
from gpuyard.formats.models.context.merge import read_context
from gpuyard.formats.models.context.settings import K8sSettings, LogRules
from gpuyard.formats.models.credentials import Credentials
from gpuyard.formats.models.data import in_pod
from gpuyard.formats.models.data.sources import read_sources
from gpuyard.formats.models.model import Built, Machine, Model
from gpuyard.formats.models.results import log_scan
from gpuyard.formats.models.run import k8s as run_k8s
from gpuyard.formats.models.run.job import Placed, Planned, as_job
from gpuyard.formats.models.run.options import RunOptions
from tests.support.messages import warn_to, without_warnings
from tests.support.projects import copy_example, k8s_contexts, shellcheck

NOBODY = Machine()


def read(block, warn=pytest.fail, **keys):
    warn_to(warn)
    return read_context(json.dumps({"k8s": block, **keys}), None, environ={})


def read_settings(block, warn=pytest.fail, **keys):
    return read(block, warn, **keys).settings(Model("m"), NOBODY)


@pytest.fixture
def dry_run(tmp_path, monkeypatch):
    monkeypatch.setenv("GPUYARD_HOME", str(tmp_path / "home"))
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.delenv("KUBECONFIG", raising=False)
    monkeypatch.chdir(copy_example(tmp_path))
    words = ["model", "run", "--dry-run", "-t", "spirals", "-c"]
    return lambda keys, *more: CliRunner().invoke(main, [*words, json.dumps(keys), *more], catch_exceptions=False)


def pod_of(result):
    assert result.exit_code == 0, result.stderr
    (job,) = (each for each in yaml.load_all(result.stdout, yaml.CSafeLoader) if each and each["kind"] == "Job")
    return job["spec"]["template"]["spec"]


def test_every_context_gives_manifests_or_names_its_launcher(corpus, dry_run):
    contexts = k8s_contexts(corpus)
    for written in contexts:
        result, block = dry_run({"gpu_vendor": "AMD", **written}), written["k8s"]

        if written.get("distributed", {}).get("launcher") == "sglang-disagg":
            assert result.exit_code == 4 and '"sglang-disagg" is not supported' in result.stderr
            continue
        limits = pod_of(result)["containers"][0]["resources"]["limits"]
        gpus = written.get("distributed", {}).get("nproc_per_node", block["gpu_count"])
        assert limits[f"{written.get('gpu_vendor', 'AMD').lower()}.com/gpu"] == str(gpus)
        assert limits["cpu"] == block.get("cpu_limit", str(2 * int(block.get("cpu", 8 * gpus))))
        assert "unknown key" not in result.stderr
    assert len(contexts) > 20


def test_each_key_reaches_the_pod(dry_run):
    block = {
        "gpu_count": 2,
        "gpu_resource_name": "nvidia.com/mig-1g.10gb",
        "service_account": "trainer",
        "image_pull_policy": "always",
        "image_pull_secrets": ["one", {"name": "two"}],
        "secrets": {"image_pull_secret_names": ["two", "three"]},
        "node_selector": {"fast": True, "_comment": "not a label"},
        "tolerations": [{"key": "spot", "operator": "exists", "effect": "NoExecute", "tolerationSeconds": "30"}],
        "host_ipc": True,
        "data_pvc": "sets",
    }

    pod = pod_of(dry_run({"kubernetes": block}, "--registry", "registry.invalid/team"))

    container = pod["containers"][0]
    assert container["resources"]["requests"] == {"cpu": "16", "memory": "32768Mi", "nvidia.com/mig-1g.10gb": "2"}
    assert container["image"].startswith("registry.invalid/team/") and container["imagePullPolicy"] == "Always"
    assert (pod["serviceAccountName"], pod["hostIPC"], pod["nodeSelector"]) == ("trainer", True, {"fast": "true"})
    assert [each["name"] for each in pod["imagePullSecrets"]] == ["one", "two", "three"]
    assert {"key": "spot", "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": 30} in pod["tolerations"]
    claim = next(each for each in pod["volumes"] if each.get("persistentVolumeClaim", {}).get("claimName") == "sets")
    assert [each["mountPath"] for each in container["volumeMounts"] if each["name"] == claim["name"]] == ["/data"]


def test_an_image_that_was_not_pushed_is_never_pulled(dry_run):
    result = dry_run({"k8s": {}}, "--keep-alive")

    assert pod_of(result)["containers"][0]["imagePullPolicy"] == "Never"
    assert "--registry" in result.stderr and "--keep-alive" in result.stderr


@pytest.mark.parametrize("sends_login", [True, False])
def test_a_pushed_image_is_pulled_by_digest_with_its_own_registrys_login(sends_login):
    digest = "sha256:" + "a" * 64
    built = Built(Model("m"), "ci-m", registry_image="r.invalid/team/ci-m", registry_digest=digest, image_id="x")
    logins = Credentials({host: {"username": "me", "password": "pw"} for host in ("r.invalid", "dockerhub")})

    image = without_warnings(run_k8s.image_for)(built, K8sSettings(sends_login=sends_login), logins, False)

    assert image.name == f"r.invalid/team/ci-m@{digest}"
    assert image.login == ('{"auths": {"r.invalid": {"auth": "bWU6cHc="}}}' if sends_login else "")


@pytest.mark.parametrize(
    ("block", "gib", "cpus"),
    [
        ({}, (16, 32), (8, 16)),
        ({"gpu_count": 4}, (64, 128), (32, 64)),
        ({"memory": "1.5Gi", "cpu": "250m"}, (1.5, 3), (0.25, 0.5)),
        ({"gpu_count": 8, "memory_limit": "20Gi", "cpu_limit": 100}, (20, 20), (64, 100)),
    ],
)
def test_requests_follow_the_gpus_and_limits_the_requests(block, gib, cpus):
    k8s = read_settings(block).k8s

    assert (k8s.memory_mib / 1024, k8s.memory_limit_mib / 1024) == gib
    assert (k8s.millicpus / 1000, k8s.millicpus_limit / 1000) == cpus


@settings(max_examples=50, derandomize=True, deadline=None)
@given(st.integers(10_000, 10**9), st.sampled_from(["Mi", "Gi", " G"]))
def test_a_doubled_amount_is_twice_as_much(thousandths, unit):
    text = f"{thousandths // 1000}.{thousandths % 1000:03}{unit}"

    assert 0 <= 2 * context_k8s.mebibytes(text) - context_k8s.mebibytes(context_k8s.doubled(text)) <= 1


@pytest.mark.parametrize("vendor", ["AMD", "NVIDIA"])
def test_presets_are_explained_and_assume_nothing_of_the_site(vendor):
    context = read({"gpu_count": 2, "gpu_vendor": vendor}, distributed={"nnodes": 2})

    rows = {key: (value, origin) for key, value, origin in context.explain(Model("m"), NOBODY)}

    assert rows["k8s.image_pull_policy"] == ("IfNotPresent", "preset: base")
    assert rows["k8s.memory_limit"] == ("64Gi", "preset: twice the request")
    assert rows["k8s.gpu_resource_name"] == (f"{vendor.lower()}.com/gpu", f"preset: {vendor}")
    assert rows["k8s.host_ipc"] == (True, "preset: multi-node")
    assert not re.search("IB_DISABLE|IFNAME|storage_class", " ".join(rows))


@pytest.mark.parametrize(("nodes", "used", "unused"), [(1, "any", "nfs_storage_class"), (2, "nfs", "storage_class")])
def test_a_key_without_effect_is_named(nodes, used, unused):
    block = {"storage_class": "any", "nfs_storage_class": "nfs", "data_storage_class": "nfs"}
    block |= {"recreate_shared_data_pvc": True, "secrets": {"runtime_secret_name": "x"}}
    said = []

    assert read_settings(block, said.append, distributed={"nnodes": nodes}).k8s.pod.output_storage_class == used
    assert {re.search(r"k8s\.(\S+): has no effect", line)[1] for line in said} == {
        unused,
        "data_storage_class",
        "recreate_shared_data_pvc",
        "secrets.runtime_secret_name",
    }


@pytest.mark.parametrize(
    ("block", "words"),
    [
        ({"memory": 64}, "k8s.memory: .*16Gi"),
        ({"memory": "64GB"}, "k8s.memory: .*16Gi"),
        ({"cpu": 0}, "k8s.cpu: .*500m"),
        ({"memory": "2Gi", "memory_limit": "2G"}, "k8s.memory: asks for 2Gi, but k8s.memory_limit"),
        ({"namespace": "My Team"}, "k8s.namespace"),
        ({"node_selector": {"a": "b c"}}, "k8s.node_selector.a"),
        ({"tolerations": [{"value": "x"}]}, r"tolerations\[0\]: this toleration has no key"),
        ({"tolerations": ["spot"]}, r"tolerations\[0\]"),
        ({"secrets": "mine"}, "k8s.secrets"),
    ],
)
def test_a_bad_value_is_refused_by_its_key(block, words):
    with pytest.raises(GpuyardError, match=words):
        read(block)


def test_a_model_whose_start_was_rotated_out_of_the_log_keeps_its_metric(tmp_path):
    (tmp_path / "log").write_text(f"{LOG_GAP_LINE}\nperformance: 3 steps\n{log_scan.MODEL_ENDS}\n")
    (tmp_path / "early").write_text(f"{LOG_GAP_LINE}\nperformance: 1 x\nValueError:\n{log_scan.MODEL_STARTS}\n")

    assert log_scan.scan(tmp_path / "log", LogRules()) == log_scan.Findings("3", "steps", has_gap=True)
    assert log_scan.scan(tmp_path / "early", LogRules()) == log_scan.Findings(has_gap=True)


def test_a_pod_clones_its_repository_and_runs_a_custom_provider(tmp_path):
    """In a real shell, with the pod's own paths moved below tmp_path."""
    project, origin = tmp_path / "project", tmp_path / "origin"
    for folder in (project, origin, tmp_path / "files", tmp_path / "output"):
        folder.mkdir()
    (origin / "from-git").write_text("cloned ")
    git = "git init -q && git add . && git -c user.name=t -c user.email=t@t.invalid commit -qm t && git rev-parse HEAD"
    commit = subprocess.run(git, shell=True, cwd=origin, capture_output=True, text=True, check=True).stdout.strip()
    (project / "run.sh").write_text('cat from-git "$MAD_DATAHOME/made"; echo')
    (project / "make.sh").write_text('printf %s "$1" > made')
    model = Model("m", scripts="run.sh", n_gpus=0, url=f"file://{origin}", data=("set",))
    entry = {"set": {"custom": {"path": "make.sh", "args": "'a  $b'", "home": f"{tmp_path}/home"}}}
    found = read({}, gen_sys_env_details=False).settings(model, NOBODY)
    sources = without_warnings(read_sources)(None, entry)
    staged, steps, _ = without_warnings(in_pod.stage)(model, sources, found, project, Credentials(), False)
    planned = Planned(Built(model, "image"), found, NOBODY, RunOptions(project))
    job = without_warnings(as_job)(planned, "m", Placed("image", staged, in_pod=steps), {}, False)
    for name, text in job.files.items():
        moved = text.replace("/tmp/.gpuyard-staged", f"{tmp_path}/disk").replace("/myworkspace", str(project))
        (tmp_path / "files" / name).write_text(moved)
    around = {"FILES": tmp_path / "files", "OUTPUT": tmp_path / "output", "NODE_RANK": "0", "JOB_ID": "job"}
    variables = {**job.environment, "PATH": os.environ["PATH"]} | {f"GPUYARD_{k}": v for k, v in around.items()}

    done = subprocess.run(["sh", tmp_path / "files/run.sh"], cwd=project, env=variables, capture_output=True, text=True)

    assert done.returncode == 0 and "cloned a  $b\n" in done.stdout, done.stderr
    assert f"git_commit {commit}\n" in (tmp_path / "output" / ".facts").read_text()
    assert (tmp_path / "home_0" / "made").exists() and shellcheck([job.files["run.sh"]], tmp_path) == ""
