"""Finding a Python on a machine whose python3 is too old."""

import subprocess
import sys

import pytest

from gpuyard.target import program
from tests.support.bare_root import BareRoot
from tests.support.launching import write_program

# This Python, which takes itself for 3.6 in whatever code it is given.
OLD = f"""#!/bin/sh
for code; do :; done
exec {sys.executable} -c "import sys; sys.version_info = (3, 6, 8); $code"
"""


def found(folder, **variables):
    script = f'{program.python_finder()}\necho "$_python"'
    env = {"PATH": str(folder), "HOME": str(folder), **variables}
    return subprocess.run(["/bin/sh", "-c", script], env=env, capture_output=True, text=True)


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.delenv("GPUYARD_PYTHON", raising=False)
    write_program(tmp_path / "python3", OLD)
    for name in ("python3.11", "my python"):
        (tmp_path / name).symlink_to(sys.executable)
    return tmp_path


def test_a_newer_python_beside_an_old_python3_is_taken(folder):
    assert found(folder).stdout == "python3.11\n"


def test_the_variable_names_one_on_either_side_and_ours_wins(folder, monkeypatch):
    assert found(folder, GPUYARD_PYTHON="my python").stdout == "my python\n"
    monkeypatch.setenv("GPUYARD_PYTHON", "~/my python")
    assert found(folder, GPUYARD_PYTHON="python3.11").stdout == f"{folder}/my python\n"


def test_a_named_python_that_is_too_old_is_not_replaced_in_silence(folder):
    done = found(folder, GPUYARD_PYTHON="python3")

    assert done.returncode == program.NO_PYTHON and "no Python 3.9 or newer at python3." in done.stderr


def test_a_machine_without_one_says_what_to_do(folder):
    done = BareRoot(folder / "root").run("sh", "-c", program.python_finder())

    assert done.returncode == program.NO_PYTHON and "name one with GPUYARD_PYTHON" in done.stderr
