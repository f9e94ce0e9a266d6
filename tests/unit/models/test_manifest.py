import json

import pytest
from ansible_collections.gpuyard.cluster.plugins.module_utils.common.errors import GpuyardError
from hypothesis import given, settings
from hypothesis import strategies as st

from gpuyard.formats.models.build import manifest
from gpuyard.formats.models.context.merge import read_context
from gpuyard.formats.models.model import Built, Machine, Model
from tests.support.messages import logged, without_warnings

MODEL = Model("m", "docker/m", scripts="run.sh")


def test_what_is_written_is_read_back(tmp_path):
    built = Built(MODEL, "ci-m", "docker/m.Dockerfile", "base", "sha", 1.5, image_id=f"sha256:{'a' * 64}")
    context = {"gpu_vendor": "AMD", "slurm": {"nodes": 2}, "env_vars": {"HF_TOKEN": "planted"}}
    manifest.write(manifest.Manifest([built, built], [(Model("x"), "why")], context, "slurm"), tmp_path / "m.json")

    read = without_warnings(manifest.read)(tmp_path / "m.json")

    assert (read.built, read.failed, read.target) == ([built, built], [(Model("x"), "why")], "slurm")
    assert read.context == {**context, "env_vars": {"HF_TOKEN": "${HF_TOKEN}"}}
    assert [path.name for path in tmp_path.iterdir()] == ["m.json"]


@pytest.mark.parametrize(("name", "nodes"), [("primus-2node", 2), ("vllm-3node", 3)])
def test_a_hand_written_manifest_gives_settings(corpus, name, nodes):
    read = without_warnings(manifest.read)(corpus / f"workloads/models/build-manifest--{name}.json")
    [built] = read.built

    context = read_context(None, None, saved=read.context, environ={"MAD_SECRETS_HFTOKEN": "now"})

    found = context.settings(built.model, Machine())
    assert (found.target, found.nodes, found.environment["MAD_SECRETS_HFTOKEN"]) == ("slurm", nodes, "now")
    assert (built.image, built.registry_image) == (built.base_docker, "")


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (None, "gpuyard model build"),
        ([], "an object"),
        ({"slurm": {}}, "not a build manifest"),
        ({"format": 2, "built_images": {}}, "Upgrade"),
        ({"built_images": {"a": {}, "b": {}}}, 'no "a".*\n.*no "b"'),
    ],
)
def test_a_bad_manifest_is_refused(tmp_path, content, words):
    if content is not None:
        (tmp_path / "m.json").write_text(json.dumps(content))

    with pytest.raises(GpuyardError, match=words):
        without_warnings(manifest.read)(tmp_path / "m.json")


def test_all_faults_of_a_batch_come_at_once(tmp_path):
    entries = [{"build_new": True}, {"model_name": "m", "build_new": "maybe"}, {"model_name": "x", "registy": "r"}]
    (tmp_path / "b.json").write_text(json.dumps(entries))
    said = logged()

    with pytest.raises(GpuyardError, match=r"(?s)\[0\] has no.*\[1\].build_new.*\[2\].model_name"):
        manifest.read_batch(tmp_path / "b.json", [MODEL])

    assert 'Did you mean "registry"' in said[0]


_KEYS = st.sampled_from(["a", "name", "format", "docker_image", "build_duration", "target", "failed_builds"])
_VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text(max_size=5),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(_KEYS, inner, max_size=3),
    max_leaves=6,
)


@settings(max_examples=100, derandomize=True, deadline=None)
@given(image=_VALUES, other=st.dictionaries(st.sampled_from(["summary", "context", "deployment_config"]), _VALUES))
def test_any_json_is_read_or_refused_with_the_files_name(tmp_path_factory, image, other):
    path = tmp_path_factory.getbasetemp() / "any-manifest.json"
    models = {"a": {"name": "m", "scripts": "run.sh"}}
    path.write_text(json.dumps({"built_images": {"a": image}, "built_models": models, **other}))

    try:
        assert all(built.image for built in manifest.read(path).built)
    except GpuyardError as error:
        assert str(path) in str(error)
