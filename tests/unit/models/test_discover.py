import json
import shlex
import shutil

import pytest
from ansible_collections.gpuyard.cluster.plugins.module_utils.common.errors import GpuyardError
from hypothesis import given
from hypothesis import strategies as st

from gpuyard.formats.models.discovery.discover import as_entry, discover, project_root, read_model, select
from gpuyard.formats.models.model import Model
from tests.support.messages import logged, without_warnings

SCRIPT = """
from madengine.utils.discover_models import CustomModel
from sizes import SIZES

class Late(CustomModel):
    def update_model(self):
        self.args = f"--size {SIZES[self.name]}"

def list_models():
    print("noise")
    return [Late(name, dockerfile="../../docker/x", scripts="run.sh", tags=["made"]) for name in ("small", "huge")]
"""


def write(root, files):
    for name, content in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(content if isinstance(content, str) else json.dumps(content, indent=1))
    return root


@pytest.fixture
def models(tmp_path):
    top = [
        {"_comment": "ours"},
        {"name": "a", "tags": "x, y", "n_gpus": "-1", "timeout": -1},
        {"name": "b", "tags": ["x"]},
    ]
    inner = [{"name": "c", "tags": ["x"], "dockerfile": "../../docker/d", "scripts": "run.sh", "timeout": "60"}]
    return without_warnings(discover)(write(tmp_path, {"models.json": top, "scripts/dir/models.json": inner}))


def test_a_folders_models_are_named_after_it(models):
    assert models == [
        Model("a", tags=("x", "y"), n_gpus=-1),
        Model("b", tags=("x",)),
        Model("dir/c", "docker/d", scripts="scripts/dir/run.sh", tags=("x",), timeout_s=60),
    ]


@pytest.mark.parametrize(
    ("tags", "expected"),
    [
        (["all"], ["a", "b", "dir/c"]),
        (["b, y", "x"], ["b", "a", "dir/c"]),
        (["dir/x", "dir/all", "dir/c"], ["dir/c"]),
        (["a:size=3:fast", "y:size=3:fast", "a"], ["a --size 3 --fast", "a"]),
        (["dir/x:set=k=v"], ["dir/c --set k=v"]),
    ],
)
def test_tags_select_each_model_once_for_each_set_of_arguments(models, tags, expected):
    assert [f"{model.name} {model.more_args}".strip() for model in select(models, tags)] == expected


def test_no_match_names_the_nearest(models):
    with pytest.raises(GpuyardError, match=r'"dir/cc"\. The nearest name or tag is "dir/c"'):
        select(models, ["a", "dir/cc"])


@given(st.text(st.characters(codec="utf-8", exclude_characters=",:\0")).map(str.strip))
def test_a_tags_value_stays_one_word_and_survives_a_manifest(value):
    [model] = select([Model("a", args="-v", settings={"slurm": {"nodes": 2}})], [f"a:k={value}"])

    assert shlex.split(as_entry(model)["args"]) == ["-v", "--k", value]
    assert without_warnings(read_model)(json.loads(json.dumps(as_entry(model))), "manifest") == model


def test_a_flaw_blocks_only_the_selections_that_include_it(tmp_path):
    top = [{"name": "good"}, {"name": "bad", "n_gpus": "many", "tag": []}, "stray"]
    files = {"models.json": top, "scripts/cut/models.json": "[{"}
    files |= {"scripts/both/models.json": [], "scripts/both/get_models_json.py": ""}
    warnings = logged()

    found = discover(write(tmp_path, files))

    assert select(found, ["good"]) == [Model("good")]
    assert len(warnings) == 5
    assert '"tags"' in warnings[0]
    refusals = {"bad": r"json:7: \[1\].n_gpus: found 'many'", "cut/x": "ends early", "both/x": "both", "all": "stray"}
    for tag, message in refusals.items():
        with pytest.raises(GpuyardError, match=message):
            select(found, [tag])


def test_a_script_lists_models_without_madengine(tmp_path):
    files = {"scripts/s/get_models_json.py": SCRIPT, "scripts/s/sizes.py": "SIZES = {'small': 1}"}
    files["scripts/t/get_models_json.py"] = "\nimport madengine.core.console"

    found = discover(write(tmp_path, files))

    [model] = select(found, ["s/small"])
    assert (model.dockerfile, model.scripts) == ("docker/x", "scripts/s/run.sh")
    assert (model.args, model.n_gpus) == ("--size 1", -1)
    for tag, message in {"s/huge": "py:7: KeyError", "t/all": "py:2: ModuleNotFoundError"}.items():
        with pytest.raises(GpuyardError, match=message):
            select(found, [tag])
    assert not list(tmp_path.rglob("__pycache__"))


def test_model_dir_names_the_project(tmp_path, monkeypatch):
    monkeypatch.setenv("MODEL_DIR", str(tmp_path))

    with pytest.raises(GpuyardError, match=f"{tmp_path}: has no models.json"):
        without_warnings(discover)(project_root())


def test_every_model_list_of_the_corpus_loads(corpus, tmp_path):
    files = sorted((corpus / "workloads/models").glob("*--models.json"))
    assert files
    for file in files:
        shutil.copyfile(file, tmp_path / "models.json")
        found = select(without_warnings(discover)(tmp_path), ["all"])
        written = json.loads(file.read_text())
        assert [(m.name, str(m.n_gpus), m.args) for m in found] == [
            (e["name"], e["n_gpus"], e["args"]) for e in written
        ]
        assert [without_warnings(read_model)(as_entry(model), "manifest") for model in found] == found
