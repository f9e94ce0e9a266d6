"""What `gpuyard model build` would do. No test here has a docker command."""

import json
import os
import re
import shlex
from types import SimpleNamespace

import pytest
from ansible_collections.gpuyard.cluster.plugins.module_utils.common import atomic
from ansible_collections.gpuyard.cluster.plugins.module_utils.common.errors import GpuyardError
from click.testing import CliRunner
from hypothesis import given, settings
from hypothesis import strategies as st

from gpuyard.cli import main
from gpuyard.client.client import Client
from gpuyard.client.images import engine
from gpuyard.core.run import Target
from gpuyard.formats.models.build import builder, docker, names
from gpuyard.formats.models.build.dockerfiles import Dockerfile
from gpuyard.formats.models.context import machine
from gpuyard.formats.models.context.merge import read_context
from gpuyard.formats.models.credentials import Credentials
from gpuyard.formats.models.model import Built, Machine, Model
from gpuyard.formats.models.run.image import image_for, is_for
from gpuyard.target.transports import CommandResult
from tests.support.messages import logged, without_warnings

quick = settings(max_examples=100, derandomize=True, deadline=None)


def write(project, name, header, body="ARG BASE_DOCKER=base:1\nFROM $BASE_DOCKER"):
    (project / "docker" / name).write_text(f"# CONTEXT {header!r}\n{body}\n" if header is not None else body)


@pytest.fixture
def project(tmp_path, monkeypatch):
    (tmp_path / "docker").mkdir()
    models = [{"name": name, "dockerfile": "docker/m", "scripts": "run.sh", "cred": "GIT"} for name in ("a_b", "A/b")]
    (tmp_path / "models.json").write_text(json.dumps(models))
    write(tmp_path, "m.ubuntu.amd.Dockerfile", {"gpu_vendor": "AMD", "guest_os": "UBUNTU"})
    write(tmp_path, "m.ubuntu.nvidia.Dockerfile", {"gpu_vendor": "nvidia", "guest_os": "UBUNTU"})
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("GPUYARD_HOME", str(tmp_path / "home"))
    for name in ("MODEL_DIR", "GPUYARD_HOST"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr(machine, "this_machine", lambda: Machine(gpus=0))
    return tmp_path


def model(*words):
    return CliRunner().invoke(main, ["model", *words], catch_exceptions=False)


def dry_run(*words, code=0, **context):
    words = words if {"-t", "--batch-manifest"} & {*words} else ("-t", "a_b", *words)
    result = model("build", "--dry-run", "--format", "json", "-c", json.dumps(context), *words)
    assert result.exit_code == code, result.output
    return json.loads(result.stdout), result.stderr


def test_the_header_chooses_by_vendor_and_by_any_other_key(project):
    write(project, "m.fast.Dockerfile", {"gpu_vendor": "NVIDIA", "flavour": "fast"})

    assert list(dry_run(gpu_vendor="amd")[0]["built_images"]) == ["ci-a_b_m.ubuntu.amd"]
    assert list(dry_run(gpu_vendor="NVIDIA")[0]["built_images"]) == ["ci-a_b_m.fast", "ci-a_b_m.ubuntu.nvidia"]
    assert list(dry_run(gpu_vendor="NVIDIA", flavour="slow")[0]["built_images"]) == ["ci-a_b_m.ubuntu.nvidia"]
    assert not list(project.glob("*.log")) and not (project / "build_manifest.json").exists()


def test_no_match_and_no_header_are_never_silent(project):
    write(project, "m.plain.Dockerfile", None)

    assert "m.plain.Dockerfile is not built" in dry_run(gpu_vendor="AMD")[1]
    said = dry_run(gpu_vendor="AMD", guest_os="centos", code=2)[1]
    assert "is for guest_os UBUNTU, not CENTOS" in said and "m.plain.Dockerfile has no line" in said


def test_an_unknown_vendor_is_an_error_only_where_it_decides(project):
    assert "gpu_vendor" in dry_run(code=2)[1]
    (project / "docker/m.ubuntu.amd.Dockerfile").unlink()
    assert list(dry_run()[0]["built_images"]) == ["ci-a_b_m.ubuntu.nvidia"]


def test_models_whose_names_clash_get_two_names_and_one_build(project):
    plan, _ = dry_run("-t", "all", gpu_vendor="AMD")

    assert len({image["docker_image"] for image in plan["built_images"].values()}) == 2
    assert [command.split()[1] for command in plan["commands"]] == ["build", "tag"]


def test_each_architecture_gets_its_argument_and_its_name(project):
    body = "ARG BASE_DOCKER\nFROM ${BASE_DOCKER} AS one\nARG MAD_SYSTEM_GPU_ARCHITECTURE\nFROM one"
    write(project, "m.ubuntu.amd.Dockerfile", {}, body)
    given = {"BASE_DOCKER": "other:2", "TEXT": "it's $(x)"}

    plan, _ = dry_run("-a", "gfx90a,gfx942", "-r", "registry.invalid", gpu_vendor="AMD", docker_build_arg=given)

    image = plan["built_images"]["ci-a_b_m.ubuntu.amd_gfx942"]
    assert {"MAD_SYSTEM_GPU_ARCHITECTURE=gfx942", "TEXT=it's $(x)"} < {*shlex.split(image["build_command"])}
    assert image["base_docker"] == "other:2"
    assert "docker push registry.invalid/ci-a_b_m.ubuntu.amd_gfx90a" in plan["commands"]


@pytest.mark.parametrize("name", ["HF_TOKEN", "GIT_PASSWORD", "INDEX"])
def test_a_secret_is_refused_as_an_argument(project, name):
    write(project, "m.ubuntu.amd.Dockerfile", {}, f"FROM base\nARG {name}")
    given = {"HF_TOKEN": "planted-1", "INDEX": "https://me:planted-2@index.invalid"}

    plan, said = dry_run(gpu_vendor="AMD", docker_build_arg=given, code=2)

    assert f"--mount=type=secret,id={name}" in said
    assert "planted" not in said + json.dumps(plan)


def test_an_existing_image_needs_neither_docker_nor_a_dockerfile(project):
    for words in (["--use-image", "team/x:1"], ["-c", '{"MAD_CONTAINER_IMAGE": "team/x:1"}']):
        assert model("build", "-t", "all", *words).exit_code == 0
        images = json.loads((project / "build_manifest.json").read_text())["built_images"]
        assert [image["docker_image"] for image in images.values()] == ["team/x:1"] * 2


def test_a_build_without_docker_fails_and_says_so(project):
    result = model("build", "-t", "a_b", "-c", '{"gpu_vendor": "AMD"}')

    assert (result.exit_code, "needs Docker" in result.stderr) == (2, True)


@pytest.mark.parametrize(
    ("line", "named"),
    [
        ("report to-html", "`report`"),
        ("database", "`database`"),
        ("--nonsense", "--nonsense"),
        ("build --nonsense", "--nonsense"),
        ("build", "--tags"),
        ("build -t all --batch-manifest b.json", "--batch-manifest"),
        ("build -t all --build-on-compute", "--build-on-compute"),
        ("build -t all --use-image x -r host.invalid", "--registry"),
        ("build -t all -r me:planted@host.invalid", "credential.json"),
        ("build -t all -c {", "--additional-context"),
        ("build -t all --backend slurm", "--backend"),
        ("build -t absent", "absent"),
        ("discover -t absent", "absent"),
    ],
)
def test_bad_arguments_exit_4(project, line, named):
    result = model(*line.split())

    assert (result.exit_code, named in result.stderr, "planted" in result.output) == (4, True, False)


def test_discover_and_explain_give_json(project):
    assert [entry["name"] for entry in json.loads(model("discover", "--format", "json").stdout)] == ["a_b", "A/b"]
    explained = model("build", "-t", "a_b", "-c", '{"gpu_vendor": "AMD"}', "--explain", "--format", "json")
    assert {"key": "gpu_vendor", "value": "AMD", "origin": "inline"} in json.loads(explained.stdout)["a_b"]


def test_discover_warns_of_a_bad_entry_and_lists_the_rest(project):
    (project / "models.json").write_text(json.dumps([{"name": "good"}, {"name": "bad", "n_gpus": "many"}]))

    result = model("discover")

    assert ("good" in result.stdout, "bad" in result.stdout, "many" in result.stderr) == (True, False, True)


def test_the_corpus_batch_manifest_gives_each_model_its_registry(project, corpus):
    models = [{"name": f"model{n}", "dockerfile": "docker/m", "scripts": "run.sh"} for n in range(1, 5)]
    (project / "models.json").write_text(json.dumps(models))
    batch = str(corpus / "workloads/models/batch-manifest--batch.json")

    plan, _ = dry_run("--batch-manifest", batch, "-r", "default.invalid", gpu_vendor="AMD")

    assert [image["registry_image"] for image in plan["built_images"].values()] == [
        "docker.io/myorg/model1",
        "localhost:5000/ci-model2_m.ubuntu.amd",
        "gcr.io/myproject/stable-model3",
        "default.invalid/ci-model4_m.ubuntu.amd",
    ]
    assert sum(command.startswith("docker push") for command in plan["commands"]) == 2


@pytest.mark.parametrize(
    ("registry", "repository", "name"),
    [
        ("dockerhub", "org/models", "org/models:ci-x"),
        ("docker.io/org", "", "docker.io/org/ci-x"),
        ("https://host.invalid:5000/", "team", "host.invalid:5000/team:ci-x"),
        ("host.invalid/team", "team/models", "host.invalid/team/models:ci-x"),
    ],
)
def test_names_in_a_registry(registry, repository, name):
    assert names.registry_name(names.checked_registry(registry, "-r"), repository, "ci-x") == name


def test_a_login_goes_only_to_its_own_host():
    credentials = Credentials({"one.invalid": {"username": "me", "password": "planted"}})

    assert docker.login_for("one.invalid/x", credentials, "one.invalid").password == "planted"
    assert docker.login_for("other.invalid/x", credentials, "one.invalid") is None


@pytest.mark.parametrize(
    ("rules", "sent"), [("", True), ("/credential.json\n", False), ("credential.json\n!*.json\n", True)]
)
def test_credentials_count_as_ignored_only_where_that_is_sure(tmp_path, rules, sent):
    (tmp_path / ".dockerignore").write_text(rules)
    (tmp_path / "credential.json").write_text("{}")

    assert bool(docker.exposed(tmp_path, tmp_path / "Dockerfile", [tmp_path / "credential.json"])) == sent


def test_an_engine_that_fails_is_not_taken_for_one_that_lacks_the_image(project):
    (project / "docker").rename(project / "files")
    (project / "docker").write_text("#!/bin/sh\necho permission denied >&2; exit 1\n")
    (project / "docker").chmod(0o755)

    with pytest.raises(GpuyardError, match="permission denied"):
        engine.inspect("base:1")


class Silent:
    def execute(self, script, stdin=b"", timeout=120, live=False):
        return CommandResult(None, errors="no answer")


def test_a_cluster_that_does_not_answer_gives_this_machines_vendor_alone(tmp_path, monkeypatch):
    monkeypatch.setattr(machine, "this_machine", lambda: Machine("NVIDIA", 1, "T4"))
    said = logged()
    context = read_context('{"slurm": {}}', None)

    assert machine.machine_for(context, Client(tmp_path, Silent()), Target(), False) == Machine("NVIDIA")
    assert "no answer" in said[-1]


def test_an_image_file_is_for_slurm_alone(tmp_path):
    def place(backend):
        built = Built(Model("m"), "/images/m.sif")
        return without_warnings(image_for)(built, Client(tmp_path, Silent()), Target(backend), Credentials(), [], False)

    assert place("slurm") == "/images/m.sif"
    with pytest.raises(GpuyardError, match="Docker cannot run"):
        place("docker")


def test_an_image_is_ruled_out_only_by_another_amd_architecture():
    built = Built(Model("m"), "x", gpu_architecture="gfx942")

    assert [is_for(built, Machine(architecture=name)) for name in ("gfx942", "", "gfx90a")] == [True, True, False]


@quick
@given(st.text(max_size=200), st.text(max_size=30), st.text(max_size=8))
def test_any_model_gets_a_name_that_is_valid_as_a_repository_and_as_a_tag(name, dockerfile, architecture):
    image = names.image_name(name, dockerfile, architecture)

    # From the grammar of the distribution specification.
    assert re.fullmatch(r"[a-z0-9]+((\.|_|__|-+)[a-z0-9]+)*", image) and len(image) <= 128
    assert re.fullmatch(r"[\w.-]{1,200}", names.log_name(image, name), re.ASCII)


@quick
@given(st.lists(st.sampled_from(["# CONTEXT ", "FROM ", "ARG ", "RUN --mount=", "\n", "\\", "${", "{"]) | st.text()))
def test_any_dockerfile_is_read_or_refused_by_name(parts):
    file = Dockerfile("docker/x", "".join(parts))

    assert isinstance(file.base({}), str) and all(file.secrets)
    try:
        assert isinstance(file.header, dict | None)
    except GpuyardError as error:
        assert str(error).startswith("docker/x:")


def test_the_copy_of_a_context_passes_over_what_comes_and_goes(tmp_path, monkeypatch):
    folder, copy, link = tmp_path / "project", tmp_path / "scratch/context", os.link
    folder.mkdir()
    for name in ("Dockerfile", "credential.json", ".swap"):
        (folder / name).touch()

    def late(source, destination):
        (folder / ".swap").unlink(missing_ok=True)
        link(source, destination)

    monkeypatch.setattr(os, "link", late)
    with atomic.writing(folder / "build_manifest.json"):
        docker.copy_without(folder, folder / "Dockerfile", [folder / "credential.json"], copy)

    assert os.listdir(copy) == ["Dockerfile"]


@pytest.mark.parametrize(
    ("here", "there", "words", "platform"),
    [
        ("arm64", "x86_64", [], "linux/amd64"),
        ("x86_64", "aarch64", [], "linux/arm64"),
        ("x86_64", "x86_64", [], None),
        ("x86_64", "x86_64", ["--platform", "linux/arm64"], "linux/arm64"),
    ],
)
def test_an_image_is_built_for_the_targets_cpu(project, monkeypatch, here, there, words, platform):
    recipes = []

    def make(_, built, recipe):
        recipes.append(recipe.options)
        return built

    target = SimpleNamespace(execute=lambda *_, **__: CommandResult(0, f"{there}\n".encode(), ""))
    monkeypatch.setattr(os, "uname", lambda: SimpleNamespace(machine=here))
    monkeypatch.setattr(Client, "transport", lambda *_: target)
    monkeypatch.setattr(Client, "nodes", lambda *_: [])
    monkeypatch.setattr(builder._Builder, "make", make)

    done = model("build", "-t", "a_b", "-c", '{"gpu_vendor": "AMD", "slurm": {}}', "--host", "login", *words)

    assert done.exit_code == 0, done.output
    assert [word for word in recipes[0] if "platform" in word] == [f"--platform={platform}"] * bool(platform)
