"""`gpuyard model run` against a real API server and scheduler. Several models share a run, to save time."""

import base64
import json
import subprocess
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner

from gpuyard.cli import main
from gpuyard.lab.torch_image import ensure_torch_image
from tests.support import minio as store
from tests.support.kube import AMD, NVIDIA, until
from tests.support.projects import by_model, copy_example, k8s_contexts, log_of, make_project, perf_rows

GOOD = 'echo "performance: 12.5 samples_per_second"\n'
SMALL = {"cpu": "500m", "memory": "128Mi"}
TWO_PODS = {"distributed": {"nnodes": 2}, "env_vars": {"GPUYARD_DNS_CACHE_S": "3"}}


@pytest.fixture
def gpuyard(namespace, tmp_path, monkeypatch):
    monkeypatch.setenv("GPUYARD_HOME", str(tmp_path / "home"))
    for name in ("GPUYARD_HOST", "MODEL_DIR", "MAD_GPU_VENDOR", "MAD_CONTAINER_IMAGE"):
        monkeypatch.delenv(name, raising=False)
    return lambda *words: CliRunner().invoke(main, list(map(str, words)), catch_exceptions=False)


@pytest.fixture
def run_models(gpuyard, namespace, monkeypatch):
    def run(project, *words, k8s=(), **keys):
        monkeypatch.chdir(project)
        # Inline, and so above whichever cluster a file names.
        block = {"kubeconfig": str(namespace.kubeconfig), "namespace": namespace.name, **dict(k8s)}
        context = json.dumps({"gen_sys_env_details": False, **keys, "k8s": block})
        return gpuyard("model", "run", "--format", "json", "-c", context, *(words or ("-t", "all")))

    return run


@pytest.fixture
def torch_image(image_for):
    return image_for("torch", ensure_torch_image)


@pytest.fixture
def remove_built_images():
    """The base images have other names."""
    yield
    listed = ["docker", "images", "--format", "{{.Repository}}:{{.Tag}}", "--filter", "reference=ci-in-pod*"]
    if names := subprocess.run(listed, capture_output=True, text=True, check=True).stdout.split():
        subprocess.run(["docker", "rmi", *names], capture_output=True, check=True)


def make_claim(namespace, name):
    spec = {"accessModes": ["ReadWriteMany"], "resources": {"requests": {"storage": "1Gi"}}}
    namespace.create("persistentvolumeclaims", {"metadata": {"name": name}, "spec": spec})


def placed_pods(namespace, done, count):
    assert done.exit_code == 0, done.stderr

    def bound():
        pods = namespace.list("pods", labelSelector=f"gpuyard/run={json.loads(done.stdout)['id']}")
        return len(pods) == count and all(pod["spec"].get("nodeName") for pod in pods) and pods

    return until(bound)


def remove(namespace, done):
    """Quicker than a cancel, which waits for the pods."""
    for job in namespace.list("jobs", labelSelector=f"gpuyard/run={json.loads(done.stdout)['id']}"):
        namespace.call("DELETE", namespace.path("jobs", job["metadata"]["name"]), {"propagationPolicy": "Background"})


def assert_empty(namespace, *kept):
    until(lambda: sorted(namespace.leftovers()) == sorted(kept), 30)


def test_every_context_is_placed_or_refused_by_name(corpus, namespace, run_models, tmp_path):
    namespace.place_only()
    for claim in ("ml-results-pvc", "ml-datasets-pvc"):
        make_claim(namespace, claim)
    namespace.create("serviceaccounts", {"metadata": {"name": "madengine-sa"}})
    project = make_project(tmp_path / "p", "scratch", {"m": GOOD}, {"scripts/common/setup_pytorch_env.sh": ""})
    contexts, placed = k8s_contexts(corpus), 0
    for written in contexts:
        (project / "context.json").write_text(json.dumps({"gpu_vendor": "AMD", **written}))

        done = run_models(project, "-t", "m", "-f", "context.json", "--detach", MAD_CONTAINER_IMAGE="placed-only")

        if written.get("distributed", {}).get("launcher") == "sglang-disagg":
            assert done.exit_code == 4 and '"sglang-disagg" is not supported' in done.stderr
            continue
        for pod in placed_pods(namespace, done, written.get("distributed", {}).get("nnodes", 1)):
            node = namespace.cluster.get("nodes", pod["spec"]["nodeName"])
            assert (NVIDIA if written.get("gpu_vendor") == "NVIDIA" else AMD) in node["status"]["allocatable"]
            labels = {key: value for key, value in written["k8s"].get("node_selector", {}).items() if key[0] != "_"}
            assert labels.items() <= node["metadata"]["labels"].items()
        placed += 1
        remove(namespace, done)
    assert placed == len(contexts) - 2 > 20


def test_each_launcher_is_placed_on_the_nodes_that_it_tolerates(namespace, run_models, add_node, tmp_path):
    namespace.place_only()
    pool = {"pool": namespace.name}
    node = add_node(gpus={AMD: 24}, labels=pool, taints=["team=models:NoSchedule"], runs_pods=False)
    launchers = ("torchrun", "deepspeed", "megatron", "torchtitan", "vllm", "sglang")
    own = {name: {"n_gpus": "2", "distributed": {"launcher": name, "nnodes": 2}} for name in launchers}
    project = make_project(tmp_path / "p", "scratch", dict.fromkeys(launchers, GOOD), **own)
    login = {"registry.invalid": {"username": "me", "password": "planted-password"}}
    (project / "credential.json").write_text(json.dumps(login))
    (project / "patch.yaml").write_text("metadata: {labels: {team: models}}")
    k8s = {
        "pod_patch": "patch.yaml",
        "results_storage_size": "5Gi",
        "node_selector": pool,
        "tolerations": [{"key": "team", "operator": "Exists"}],
        **SMALL,
    }

    done = run_models(project, "-t", "all", "--detach", k8s=k8s, MAD_CONTAINER_IMAGE="registry.invalid/placed-only")

    pods = placed_pods(namespace, done, 12)
    # The vendor was not given, and other nodes have the other's GPUs.
    assert {(pod["spec"]["nodeName"], pod["spec"]["containers"][0]["resources"]["limits"][AMD]) for pod in pods} == {
        (node, "2")
    }
    assert {pod["metadata"]["labels"]["team"] for pod in pods} == {"models"}
    claims = namespace.list("persistentvolumeclaims")
    assert [each["spec"]["resources"]["requests"]["storage"] for each in claims] == ["5Gi"] * 6
    secret = namespace.get("secrets", pods[0]["spec"]["imagePullSecrets"][0]["name"])
    auths = json.loads(base64.b64decode(secret["data"][".dockerconfigjson"]))["auths"]
    assert base64.b64decode(auths["registry.invalid"]["auth"]) == b"me:planted-password"
    assert "planted-password" not in json.dumps(pods) + done.output


def test_nodes_of_both_vendors_need_a_choice(namespace, stand_in, run_models, tmp_path):
    project = make_project(tmp_path / "p", "scratch", {"m": GOOD}, m={"n_gpus": "1"})

    done = run_models(project)

    assert done.exit_code == 4 and '"gpu_vendor"' in done.stderr and not namespace.leftovers()


def test_each_end_gives_its_row(namespace, run_models, image, tmp_path, monkeypatch):
    monkeypatch.setenv("MAD_SECRETS_TOKEN", "planted $(HOME) secret")
    scripts = {
        "good": f'[ "$MAD_SECRETS_TOKEN" = "planted \\$(HOME) sec"ret ] && echo kept > $GPUYARD_OUTPUT/note && {GOOD}',
        "sweep": "printf 'model,performance,metric\\nsmall,7,tokens\\n' > out.csv",
        "crash": f"{GOOD}echo it broke; exit 7",
        "slow": f"{GOOD}sleep 600",
        "hungry": f"{GOOD}tail /dev/zero",
        "no-python": GOOD,
    }
    own = {
        "sweep": {"multiple_results": "out.csv"},
        "slow": {"timeout": 1},
        "hungry": {"k8s": {"memory_limit": "128Mi"}},
        "no-python": {"data": "set"},
    }
    files = {"data.json": json.dumps({"set": {"minio": {"path": "s3://never/asked"}}})}
    project = make_project(tmp_path / "p", image, scripts, files, **own)

    done = run_models(project, k8s={**SMALL, "kubeconfig": str(namespace.user())}, MAD_CONTAINER_IMAGE=image)

    rows = by_model(done)
    assert done.exit_code == 3, done.output
    assert {(row["model"], row["performance"], row["deployment_type"]) for row in perf_rows(project)} == {
        ("good", "12.5", "k8s"),
        ("sweep_small", "7", "k8s"),
        *((name, "", "k8s") for name in ("crash", "slow", "hungry", "no-python")),
    }, done.output
    assert "exit code 7" in rows["crash"]["reason"] and "it broke" in rows["crash"]["reason"]
    assert rows["slow"]["reason"].startswith("timed_out")
    assert rows["hungry"]["reason"].startswith("out_of_memory") and "k8s.memory_limit" in rows["hungry"]["reason"]
    assert "has no python3" in rows["no-python"]["reason"]
    assert next(project.glob("k8s_results/*/good/note")).read_text() == "kept\n"
    assert not any(b"HOME) secret" in path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())
    assert_empty(namespace)


def test_a_cancelled_model_is_told_and_gets_a_row(namespace, gpuyard, run_models, image, tmp_path):
    script = "trap 'echo was told; exit 0' TERM\n" + GOOD + "while :; do sleep 0.1; done"
    project = make_project(tmp_path / "p", image, {"long": script})
    run_id = json.loads(run_models(project, "-t", "long", "--detach", k8s=SMALL, MAD_CONTAINER_IMAGE=image).stdout)[
        "id"
    ]
    until(lambda: "performance" in gpuyard("logs", run_id).stdout)

    gpuyard("cancel", run_id)
    done = gpuyard("model", "results", run_id, "--format", "json")

    assert done.exit_code == 3 and by_model(done)["long"]["reason"].startswith("cancelled")
    assert [row["status"] for row in perf_rows(project)] == ["FAILURE"] and "was told" in log_of(project, "long")
    assert_empty(namespace)


def test_the_example_trains_in_two_pods(namespace, stand_in, run_models, torch_image, tmp_path, remove_built_images):
    project = copy_example(tmp_path)
    models = json.loads((project / "models.json").read_text())
    (project / "models.json").write_text(json.dumps([{**models[0], "name": "in-pod"}]))
    keys = {"docker_build_arg": {"BASE_DOCKER": torch_image}, "env_vars": TWO_PODS["env_vars"]}

    done = run_models(project, "-t", "in-pod", "-f", "k8s.json", k8s={"gpu_count": 0}, **keys)

    assert done.exit_code == 0, done.output + log_of(project, "in-pod")
    (row,) = perf_rows(project)
    assert (row["nnodes"], row["launcher"], row["deployment_type"]) == ("2", "torchrun", "k8s")
    assert float(row["performance"]) > 0 and "--registry" in done.stderr
    assert "[node 1] rank 1 of 2" in log_of(project, "in-pod")
    assert_empty(namespace)


@pytest.mark.parametrize("claim", [None, "sets"])
@pytest.mark.slow
def test_two_pods_get_their_data(namespace, stand_in, run_models, torch_image, tmp_path, claim):
    show = (
        'IFS=,; for home in $MAD_DATAHOME; do echo "saw $(cat "$home/a.txt")"; done\necho "logins:$GPUYARD_LOGINS."\n'
    )
    (tmp_path / "share").mkdir()
    (tmp_path / "share" / "a.txt").write_text("node")
    with store.running_minio(tmp_path, address=stand_in["gateway"]) as minio:
        remote = {"minio": {"path": f"s3://{minio.bucket({'set/a.txt': b'bucket'}).name}/set"}}
        sources = {
            "remote": {"local": {"path": str(tmp_path / "absent")}, **remote},
            "near": {"local": {"path": str(tmp_path / "share")}},
            "made": {"custom": {"path": "make.sh", "args": "'by script'"}},
            "gone": {"minio": {"path": "s3://no-such-bucket/set"}},
        }
        login = {"USERNAME": store.KEY, "PASSWORD": store.SECRET, "MINIO_ENDPOINT": minio.access.endpoint}
        files = {
            "data.json": json.dumps(sources),
            "credential.json": json.dumps({"MAD_MINIO": login}),
            "make.sh": 'echo making; printf %s "$1" > a.txt',
        }
        own = {"m": {"data": "remote,near,made"}, "lost": {"data": "gone"}}
        project = make_project(tmp_path / "p", "scratch", {"m": show + GOOD, "lost": GOOD}, files, **own)
        if claim:
            make_claim(namespace, claim)
        k8s = {**SMALL, "data_pvc": claim, "storage_class": claim and "standard"}

        done = run_models(project, k8s=k8s, MAD_CONTAINER_IMAGE=torch_image, **TWO_PODS)

    rows, log = by_model(done), log_of(project, "m")
    assert (rows["m"]["status"], rows["m"]["data_provider_type"]) == ("SUCCESS", "minio,local,custom"), log
    assert rows["m"]["data_size"] == "6B,,"
    assert [log.count(text) for text in ("saw bucket", "saw node", "saw by script", "logins:.")] == [2] * 4
    assert log.count("making") == log.count("fetching") == (1 if claim else 2)
    assert "No provider can give the data gone" in rows["lost"]["reason"]
    records = [path for path in (tmp_path / "home").rglob("*") if path.is_file()]
    assert not any(store.SECRET.encode() in path.read_bytes() for path in records) and store.SECRET not in log
    assert_empty(namespace, *([f"persistentvolumeclaims/{claim}"] if claim else []))


@pytest.mark.slow
def test_each_pods_files_come_back(namespace, run_models, image, tmp_path):
    scripts = {
        "traced": f'mkdir rocprof_output; echo "of $NODE_RANK" | tee model.pt > rocprof_output/trace\n{GOOD}',
        "large": f'head -c 7000000 /dev/zero > "$GPUYARD_OUTPUT/big"; echo small > "$GPUYARD_OUTPUT/note"\n{GOOD}',
        "one-fails": f'{GOOD}[ "$NODE_RANK" = 0 ] || exit 9\nsleep 600',
    }
    project = make_project(tmp_path / "p", image, scripts, traced={"tools": [{"name": "rocprof", "cmd": "env"}]})

    done = run_models(project, k8s={**SMALL, "output_dir": "out"}, MAD_CONTAINER_IMAGE=image, **TWO_PODS)

    rows, (folder,) = by_model(done), (project / "out").iterdir()
    assert [rows[name]["status"] for name in scripts] == ["SUCCESS", "SUCCESS", "FAILURE"], done.output
    assert (folder / "traced/rocprof_output/trace").read_text() == "of 0\n"
    assert (folder / "traced/node-1/rocprof_output/trace").read_text() == "of 1\n"
    written = {str(path.relative_to(folder)): path.read_text() for path in folder.glob("traced/run_directory*/*")}
    assert written == {"traced/run_directory/model.pt": "of 0\n", "traced/run_directory.1/model.pt": "of 1\n"}
    assert (folder / "large/big").stat().st_size == 7_000_000
    assert "exit code 9" in rows["one-fails"]["reason"]
    assert_empty(namespace)


@pytest.mark.slow
def test_the_playbook_needs_no_host(namespace, gpuyard, image, tmp_path):
    project = make_project(tmp_path / "p", image, {"m": GOOD})
    k8s = {"kubeconfig": str(namespace.kubeconfig), "namespace": namespace.name, **SMALL}
    given = {"project": str(project), "tags": ["m"], "context": {"k8s": k8s, "MAD_CONTAINER_IMAGE": image}}
    variables = json.dumps({f"gpuyard_models_{name}": value for name, value in given.items()})
    playbook = [Path(sys.executable).with_name("ansible-playbook"), "gpuyard.cluster.run_models", "-e", variables]

    done = subprocess.run(playbook, stdin=subprocess.DEVNULL, capture_output=True, text=True, cwd=tmp_path)

    assert done.returncode == 0, done.stdout + done.stderr
    assert [(row["status"], row["deployment_type"]) for row in perf_rows(project)] == [("SUCCESS", "k8s")]
    assert_empty(namespace)
