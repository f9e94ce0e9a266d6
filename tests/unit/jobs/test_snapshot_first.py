"""A snapshot wins over an editable install. pip, setuptools, the backend local and the Pythons are real."""

import os
import shutil
import subprocess
import sys

import pytest

from gpuyard.client.client import Client
from gpuyard.core.run import Code, Job, Run, Target
from tests.support.launching import wait_until

PROJECT = (
    '[build-system]\nbuild-backend = "setuptools.build_meta"\nrequires = []\n[project]\nname = "{}"\nversion = "1"\n'
)
# setuptools writes a .pth file for a src layout, and a finder for the others.
LAYOUTS = {
    "in_src": ("src", ""),
    "flat": (".", '[tool.setuptools]\npackages = ["flat", "flat.sub"]\n'),
    "mapped": ("python", '[tool.setuptools]\npackage-dir = {mapped = "python/mapped"}\npackages = ["mapped"]\n'),
}


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.delenv("PYTHONPATH", raising=False)
    client = Client(tmp_path / "home")

    def run(python, code, source, **fields):
        job = Job("job", (str(python), "-c", code), code=Code(str(source)), **fields)
        record = client.submit(Run("run", (job,)), Target("local"))
        wait_until(lambda: not client.status(record).state.active)
        assert "sitecustomize" not in (record.folder / "run.json").read_text().replace(code, "")
        return b"".join(client.log(record, "job", None)).decode()

    return run


@pytest.fixture
def site(tmp_path):
    """The site-packages of an empty environment, tmp_path/env."""
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "env"], check=True)
    return next(tmp_path.glob("env/lib/python*/site-packages"))


def test_what_pip_has_installed_as_editable_comes_from_the_snapshot(run, tmp_path):
    base = os.environ.get("GPUYARD_PYTHON39") or pytest.skip("set GPUYARD_PYTHON39 to a Python 3.9 with pip")
    python, cluster, laptop = tmp_path / "env/bin/python", tmp_path / "cluster", tmp_path / "laptop"
    subprocess.run([base, "-m", "venv", "--without-pip", "--system-site-packages", tmp_path / "env"], check=True)
    if subprocess.run([python, "-c", "import setuptools.command.bdist_wheel, pip"], capture_output=True).returncode:
        pytest.skip("GPUYARD_PYTHON39 needs pip, and setuptools 70.1 or newer")
    for name, (folder, settings) in LAYOUTS.items():
        modules = {f"{folder}/{name}/{each}.py": "WHERE = 'old'" for each in ("__init__", "sub/__init__", "sub/deep")}
        write(cluster / name, {"pyproject.toml": PROJECT.format(name) + settings, **modules})
        write(laptop / name, dict.fromkeys(modules, "WHERE = 'new'"))
    install = ["install", "-q", "--no-index", "--no-build-isolation", *(f"--editable={cluster / n}" for n in LAYOUTS)]
    subprocess.run([python, "-m", "pip", *install], check=True, capture_output=True)
    code = f"for n in {list(LAYOUTS)}: m = __import__(n + '.sub.deep'); print(m.WHERE, m.sub.deep.WHERE)"

    assert subprocess.run([python, "-c", code], capture_output=True, text=True).stdout == "old old\n" * 3
    assert run(python, code, laptop, venv=str(tmp_path / "env"), workdir="/") == "new new\n" * 3
    assert run(python, code, laptop / "in_src") == "new new\nold old\nold old\n"


def test_nothing_else_is_shadowed_and_the_environments_sitecustomize_still_runs(run, site, tmp_path):
    write(site, {"x.pth": f"{tmp_path}/old/src\n", "library.py": "X = 'installed'"})
    write(tmp_path, {"own/sitecustomize.py": "print('own')", "old/src/single.py": "X = 'old'"})
    write(tmp_path / "new/src", {f"{name}.py": "X = 'new'" for name in ("single", "library", "colorsys")})
    code = "import colorsys, library, single; print(hasattr(colorsys, 'X'), library.X, single.X)"

    said = run(tmp_path / "env/bin/python", code, tmp_path / "new", environment={"PYTHONPATH": f"{tmp_path}/own"})

    assert said == "own\nFalse installed new\n"


def test_what_a_build_made_comes_from_the_checkout_but_a_deleted_module_does_not(run, site, tmp_path):
    import _bisect

    if not hasattr(_bisect, "__file__"):
        pytest.skip("this Python has no _bisect as a file")
    write(site, {"x.pth": f"{tmp_path}/old/src\n"})
    write(tmp_path / "old/src/lab", dict.fromkeys(("__init__.py", "_version.py", "gone.py"), ""))
    shutil.copy(_bisect.__file__, tmp_path / "old/src/lab")
    write(tmp_path, {"new/src/lab/__init__.py": "print('new')"})

    said = run(tmp_path / "env/bin/python", "import lab._bisect, lab._version, lab.gone", tmp_path / "new")

    assert said.startswith("new\n") and "No module named 'lab.gone'" in said


def test_a_namespace_package_keeps_its_other_parts(run, site, tmp_path):
    write(site, {"x.pth": f"{tmp_path}/old/src\n{tmp_path}/other\n"})
    write(tmp_path, {f"{where}.py": f"print('{where}')" for where in ("old/src/ns/a", "new/src/ns/a", "other/ns/b")})

    assert run(tmp_path / "env/bin/python", "import ns.a, ns.b", tmp_path / "new") == "new/src/ns/a\nother/ns/b\n"


def test_a_finder_that_goes_first_and_knows_each_module_is_overruled(run, site, tmp_path):
    finder = f"""if True:
        import importlib.util, sys
        FILES = {{"lab": "{tmp_path}/old/lab/__init__.py", "lab.part": "{tmp_path}/old/lab/part.py"}}
        class Finder:
            def find_spec(self, name, path, target=None):
                return importlib.util.spec_from_file_location(name, FILES[name]) if name in FILES else None
        sys.meta_path.insert(0, Finder())"""
    write(site, {"x.pth": "import _lab_editable\n", "_lab_editable.py": finder})
    for where in ("old", "new"):
        write(tmp_path / where / "lab", dict.fromkeys(("__init__.py", "part.py"), f"print('{where}')"))

    assert run(tmp_path / "env/bin/python", "import lab.part", tmp_path / "new") == "new\nnew\n"
