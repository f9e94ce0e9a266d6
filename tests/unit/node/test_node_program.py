import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from ansible_collections.gpuyard.cluster.plugins.plugin_utils.packing import build

from gpuyard.lab.simulation import Card

REPOSITORY = Path(__file__).parents[3]


@pytest.fixture
def python39():
    path = os.environ.get("GPUYARD_PYTHON39")
    if not path:
        pytest.skip("set GPUYARD_PYTHON39 to a Python 3.9")
    assert subprocess.check_output([path, "-V"], text=True).startswith("Python 3.9.")
    return path


def test_the_archive_is_the_same_in_another_process():
    code = f"import sys; from {build.__module__} import build; sys.stdout.buffer.write(build())"

    assert subprocess.check_output([sys.executable, "-c", code]) == build()
    assert build().startswith(b"PK")


@pytest.mark.parametrize("old", [False, True])
@pytest.mark.parametrize("command", ["boot", "health"])
def test_the_archive_drains_a_node_with_only_the_standard_library(node, tmp_path, request, command, old):
    python = request.getfixturevalue("python39") if old else sys.executable
    others = Card("a100", mig=("3g.20gb",)), Card("a100"), Card("a100")
    node.simulate(Card("mi210"), *others).accept()
    node.simulate(Card("mi210", state="missing"), *others)
    (tmp_path / "node.pyz").write_bytes(build())

    subprocess.run([python, "-IS", tmp_path / "node.pyz", command, "--config", node.config], check=True)

    assert node.state() == ("IDLE+DRAIN", "gpuyard hardware: GPU 0000:18:00.0 is missing")


def test_the_archive_runs_with_an_empty_environment(node, tmp_path):
    node.simulate(Card("mi210")).accept()
    node.simulate(Card("mi210", state="ecc"))
    (tmp_path / "node.pyz").write_bytes(build())

    subprocess.run([sys.executable, tmp_path / "node.pyz", "health", "--config", node.config], env={}, check=True)

    assert node.state()[0] == "IDLE+DRAIN"


def test_all_node_code_loads_on_python_39(python39):
    plugins = REPOSITORY / "plugins"
    paths = [*plugins.glob("module_utils/**/*.py"), *plugins.glob("modules/*.py")]
    names = [".".join(path.relative_to(REPOSITORY).with_suffix("").parts) for path in paths]
    # That Python lacks Ansible, of which only this one name is imported.
    code = "import sys, types\nsys.modules['ansible.module_utils.basic'] = types.SimpleNamespace(AnsibleModule=None)\n"
    code += f"sys.path.insert(0, {str(REPOSITORY)!r})\n" + "".join(f"import {name}\n" for name in names)

    result = subprocess.run([python39, "-ISB", "-c", code], capture_output=True, text=True)

    assert (result.returncode, result.stderr) == (0, "")


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"format": 2}, "has format 2"),
        ({"name": ""}, "names no node"),
        ({"health": {}}, "lacks"),
        ({"hardware": 3}, "damaged"),
    ],
)
def test_a_bad_config_is_refused(node, capsys, change, words):
    node.simulate().accept()
    node.config.write_text(json.dumps(json.loads(node.config.read_text()) | change))

    assert node.run("health") == 1
    assert words in capsys.readouterr().err
