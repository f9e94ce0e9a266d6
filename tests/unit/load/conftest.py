import os
import shutil
import sys
from pathlib import Path

import pytest

from tests.support.load import Node, write_program

_WHEELS = Path(__file__).parents[3] / ".venv/cuda/nvidia"


@pytest.fixture(scope="session")
def program(tmp_path_factory):
    """The packed program, on the oldest Python that a node may have."""
    return [os.environ.get("GPUYARD_PYTHON39", sys.executable), "-IS", write_program(tmp_path_factory.mktemp("load"))]


@pytest.fixture
def node(program, tmp_path):
    return lambda *cards: Node(program, tmp_path / "root", cards)


@pytest.fixture(scope="session")
def toolkit():
    """The folder of NVIDIA's wheels, with ptxas and the driver's headers."""
    if not _WHEELS.is_dir() or not shutil.which("gcc"):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("run `scripts/set-up ptxas`")
    return _WHEELS
