"""`gpuyard model build` and the placing of its images, on the real engine and a real registry with a password."""

import json
import os
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest
from ansible_collections.gpuyard.cluster.plugins.module_utils.common.errors import GpuyardError

from gpuyard.client.client import Client
from gpuyard.client.images import engine
from gpuyard.core.run import Target
from gpuyard.formats.models.build import manifest
from gpuyard.formats.models.build.docker import has_secret_mounts
from gpuyard.formats.models.credentials import read_credentials
from gpuyard.formats.models.model import Built, Model
from gpuyard.formats.models.run.image import image_for
from gpuyard.target.transports import CommandResult, Local
from tests.support.engine import busybox_image, docker
from tests.support.messages import logged, without_warnings
from tests.support.registry import PASSWORD, entry, make_image, require_programs, running_registry

SECRET = "planted-build-secret-91ab"
GPUYARD = str(Path(sys.executable).with_name("gpuyard"))
WRITES_MARK = "ARG MARK=none\nRUN echo $MARK > /mark"


@pytest.fixture(scope="module")
def base():
    with busybox_image() as name:
        # A base that is not found, or that came from a registry, would be pulled.
        assert engine.inspect(name).digests == ()
        yield name


@pytest.fixture(scope="module")
def registry(tmp_path_factory):
    require_programs()
    with running_registry(tmp_path_factory.mktemp("registry")) as running:
        yield running


class Project:
    def __init__(self, root, base):
        self.root, self.base, self.models = root, base, []
        self.label = f"gpuyard-test={os.urandom(6).hex()}"
        self.said = logged()
        (root / "docker").mkdir(parents=True)

    def add(self, name, body=None, dockerfile=None, **fields):
        prefix = f"docker/{dockerfile or name}"
        if body is not None:
            head = f"# CONTEXT {{'guest_os': 'UBUNTU'}}\nARG BASE_DOCKER={self.base}\nFROM $BASE_DOCKER"
            (self.root / f"{prefix}.ubuntu.Dockerfile").write_text(f"{head}\nLABEL {self.label}\n{body}\n")
        self.models.append({"name": name, "dockerfile": prefix, "scripts": "run.sh", **fields})
        (self.root / "models.json").write_text(json.dumps(self.models))

    def log_in(self, registry, password=PASSWORD, **more):
        login = {"username": registry.user, "password": password, "repository": "team/models"}
        (self.root / "credential.json").write_text(json.dumps({registry.address: login, **more}))
        (self.root / "credential.json").chmod(0o600)

    def start(self, *words):
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        return subprocess.Popen([GPUYARD, "model", "build", *words], cwd=self.root, text=True, **pipes)

    def build(self, *words, code=0):
        child = self.start(*words)
        self.output = child.communicate()[0]
        assert child.returncode == code, self.output
        return self.built()

    def built(self, name="build_manifest.json"):
        return without_warnings(manifest.read)(self.root / name).built

    def place(self, built, backend, transport=None):
        client = Client(self.root.parent / "home", transport)
        target = Target(backend, folder=str(self.root.parent / "shared folder"))
        return image_for(built, client, target, without_warnings(read_credentials)(self.root), [], False)

    def count(self, word):
        return sum(line.startswith(word) for line in self.said)

    def forget(self):
        for image in docker("images", "-q", "--filter", f"label={self.label}").split():
            subprocess.run(["docker", "rmi", "--force", image], capture_output=True)

    def everything_written(self):
        files = [*self.root.glob("*.log"), *self.root.glob("build_manifest.json"), *self.root.glob("summary.json")]
        return self.output + "".join(path.read_text() for path in files)


class AnotherMachine:
    """Runs scripts here, but is not `Local`. With `bare`, its engine seems to have no image until one is loaded."""

    def __init__(self, bare=False):
        self.scripts, self.bare = [], bare

    def execute(self, script, stdin=b"", timeout=120, live=False):
        self.scripts.append(script)
        self.bare = self.bare and "docker load" not in script
        if self.bare and "image inspect" in script:
            return CommandResult(1, errors="Error: No such image")
        return Local().execute(script, stdin, timeout)


@pytest.fixture
def project(tmp_path, base, monkeypatch):
    settings = tmp_path / "docker-settings"
    settings.mkdir()
    monkeypatch.setenv("DOCKER_CONFIG", str(settings))
    for name in ("MODEL_DIR", "GPUYARD_HOST"):
        monkeypatch.delenv(name, raising=False)
    made = Project(tmp_path / "project", base)
    yield made
    made.forget()


def read(image, path="/mark"):
    return docker("run", "--rm", "--network=none", image, "cat", path)


def mark_in(file):
    return subprocess.check_output(["unsquashfs", "-cat", file, "mark"], text=True).strip()


def marked(mark):
    return ("-c", json.dumps({"docker_build_arg": {"MARK": mark}}))


def layers(image):
    return subprocess.check_output(["docker", "save", image])


def test_every_model_is_tried_and_an_identical_build_is_made_once(project, base):
    project.add("broken", "RUN echo the-reason && false")
    project.add("first", WRITES_MARK)
    project.add("Team/Second one", dockerfile="first")

    first, second = project.build("-t", "all", "-s", "summary.json", "--clean-docker-cache", *marked("it's"), code=2)

    assert "the-reason" in project.output
    assert first.image == "ci-first_first.ubuntu"
    assert first.image_id == second.image_id == docker("inspect", "-f", "{{.Id}}", second.image)
    assert read(first.image) == "it's"
    assert (first.base_docker, first.docker_sha) == (base, docker("inspect", "-f", "{{.Id}}", base))
    assert "the-reason" in (project.root / "broken_broken.ubuntu.build.live.log").read_text()
    summary = json.loads((project.root / "summary.json").read_text())
    assert [failure["model"] for failure in summary["failed_builds"]] == ["broken"]


def test_builds_at_the_same_time_each_keep_their_own_image(project, registry):
    project.add("model", WRITES_MARK)
    project.log_in(registry)

    builds = [project.start("-t", "all", "-r", registry.address, "-m", f"{n}.json", *marked(n)) for n in "ab"]

    assert [(child.communicate()[0], child.returncode)[1] for child in builds] == [0, 0]
    project.forget()
    for mark in "ab":
        assert read(project.place(project.built(f"{mark}.json")[0], "docker")) == mark


def test_a_push_leaks_no_secret_and_leaves_dockers_settings_alone(project, registry, monkeypatch):
    settings = Path(os.environ["DOCKER_CONFIG"], "config.json")
    own = json.dumps({"credsStore": "absent", "proxies": {"default": {"noProxy": "kept.invalid"}}})
    settings.write_text(own)
    monkeypatch.setenv("MAD_SECRETS_HFTOKEN", SECRET)
    project.log_in(registry, GIT={"username": "someone", "password": SECRET, "ssh_key_file": "key"})
    (project.root / "key").write_text(SECRET)
    context = {"docker_build_arg": {"HF_TOKEN": SECRET}, "docker_env_vars": {"API_KEY": SECRET}}
    (project.root / "context.json").write_text(json.dumps(context))
    body = "ARG MAD_SECRETS_HFTOKEN\nCOPY . /src\nRUN env && echo $no_proxy > /mark"
    project.add("model", body, dockercontext=".", cred="GIT")

    [built] = project.build("-t", "model", "-r", registry.address, "-f", "context.json", "-lv", "-s", "summary.json")

    assert built.registry_image == f"{registry.address}/team/models:ci-model_model.ubuntu"
    assert "Warning: HF_TOKEN is a secret" in project.output and "no_proxy=kept.invalid" in project.output
    assert (settings.read_text(), os.listdir(settings.parent)) == (own, ["config.json"])
    settings.unlink()
    assert "model" in read(built.image_id, "/src/models.json")
    searched = project.everything_written().encode() + layers(built.image_id)
    assert SECRET.encode() not in searched and PASSWORD.encode() not in searched


def test_a_secret_is_mounted_with_buildkit_and_refused_without(project, monkeypatch):
    # A client from before buildx has BuildKit built in.
    if not has_secret_mounts():
        project.add("early", "RUN --mount=type=secret,id=MAD_SECRETS_KEY true")
        project.build("-t", "early", code=2)
        assert "mounts the secret MAD_SECRETS_KEY" in project.output and "buildx" in project.output
        monkeypatch.setenv("PATH", f"/usr/bin:{os.environ['PATH']}")
        if not has_secret_mounts():
            return
    monkeypatch.setenv("MAD_SECRETS_KEY", SECRET)
    project.add(
        "model", "RUN --mount=type=secret,id=MAD_SECRETS_KEY cat /run/secrets/* && cat /run/secrets/* | wc -c > /mark"
    )

    [built] = project.build("-t", "model", "-lv", "--clean-docker-cache")

    assert read(built.image_id) == str(len(SECRET))
    assert "***" in project.output
    assert SECRET.encode() not in project.everything_written().encode() + layers(built.image_id)


def test_a_push_that_is_refused_fails_the_build(project, registry):
    project.add("model", "")
    project.log_in(registry, "not-the-password")

    assert project.build("-t", "model", "-r", registry.address, code=2) == []

    summary = json.loads((project.root / "build_manifest.json").read_text())["summary"]
    assert (len(summary["failed_pushes"]), summary["successful_pushes"]) == (1, [])


def test_slurm_gets_a_file_that_is_imported_once_and_outlasts_a_rebuild(project):
    require_programs()
    project.add("model", WRITES_MARK)
    [old] = project.build("-t", "model", *marked("old"))
    [new] = project.build("-t", "model", *marked("new"))
    there = AnotherMachine()

    files = [project.place(old, "slurm"), project.place(new, "slurm", there), project.place(new, "slurm", there)]

    assert list(map(mark_in, files)) == ["old", "new", "new"]
    assert (project.count("Importing"), project.count("Uploading")) == (2, 1)
    assert project.place(Built(Model("named"), new.image), "slurm") == files[1]
    assert read(project.place(old, "docker", AnotherMachine(bare=True))) == "old"
    assert project.count("Sending") == 1
    project.forget()
    with pytest.raises(GpuyardError, match="Build it again"):
        project.place(old, "docker")


def test_a_batch_pushes_to_its_own_registry_from_which_a_cluster_imports(project, registry):
    project.add("fresh", WRITES_MARK)
    project.add("stable", "RUN false")
    project.log_in(registry)
    place = {"registry": registry.address, "registry_image": "batch/model"}
    batch = [{"model_name": "fresh", "build_new": True, **place}, {"model_name": "stable", **place}]
    (project.root / "batch.json").write_text(json.dumps(batch))
    fresh, stable = project.build("--batch-manifest", "batch.json", *marked("pushed"))
    project.forget()
    there = AnotherMachine()

    assert (stable.registry_image, stable.image_id) == (f"{registry.address}/batch/model", "")
    assert mark_in(project.place(fresh, "slurm", there)) == "pushed"
    assert read(project.place(stable, "docker", there)) == "pushed"
    assert not any(PASSWORD in script for script in there.scripts)


def test_a_named_image_keeps_its_file_when_its_tag_moves(project, registry, tmp_path):

    project.log_in(registry)
    files = []
    for mark in ("one", "two"):
        uri = registry.push(make_image(tmp_path / mark, [[entry("mark", mark)]]), "moving/tag:1")
        files.append(project.place(Built(Model("model"), uri), "slurm"))

    assert list(map(mark_in, files)) == ["one", "two"]
    assert project.place(Built(Model("model"), f"{registry.address}/moving/tag:1"), "slurm") == files[1]
    assert project.count("Importing") == 2


def test_a_copy_in_the_engine_does_not_stand_in_for_an_image_that_cannot_be_pulled(project, registry):
    project.add("one", "")
    project.log_in(registry)
    (pushed,) = project.build("-t", "one", "-r", registry.address)
    project.log_in(registry, password="expired-password")

    with pytest.raises(GpuyardError, match=r"(?s)Could not pull.*MAD_CONTAINER_IMAGE"):
        project.place(replace(pushed, image_id="", registry_digest=""), "docker")
    assert project.place(replace(pushed, image_id=""), "docker") == pushed.image_id


def test_a_build_never_gives_an_image_for_another_cpu_than_was_named(project, base):
    own = docker("image", "inspect", "--format", "{{.Architecture}}", base).strip()
    project.add("one", "")
    assert project.build("-t", "one", "--platform", f"linux/{own}")

    (project.root / "docker/one.ubuntu.Dockerfile").write_text(
        f"# CONTEXT {{'guest_os': 'UBUNTU'}}\nFROM scratch\nLABEL {project.label}\n"
    )
    child = project.start("-t", "one", "--platform", "linux/ppc64le")
    said = child.communicate()[0]

    if child.returncode:
        assert f"was built for {own}, but the target needs ppc64le" in said
    else:
        (built,) = project.built()
        assert docker("image", "inspect", "--format", "{{.Architecture}}", built.image_id).strip() == "ppc64le"
