"""These tests need a real NVIDIA GPU that nobody else uses. Without one they fail, so that no run passes in silence."""

import os
import sys
from pathlib import Path

import pytest
from ansible_collections.gpuyard.cluster.plugins.module_utils.hardware.detect import detect
from ansible_collections.gpuyard.cluster.plugins.module_utils.hardware.snapshot import take_snapshot

from tests.support.load import write_program


@pytest.fixture(scope="session")
def root():
    """GPUYARD_HARDWARE_ROOT names a simulated machine on which to rehearse these tests."""
    return Path(os.environ.get("GPUYARD_HARDWARE_ROOT", "/"))


@pytest.fixture(scope="session", autouse=True)
def hardware(root):
    found = detect(take_snapshot(root))
    if not any(gpu.vendor == "nvidia" for gpu in found.gpus):
        problems = "".join(f" {problem.message}" for problem in found.problems)
        pytest.exit(f"make test-gpu needs an NVIDIA GPU with its driver, and this machine has none.{problems}", 1)
    return found


@pytest.fixture(scope="session")
def gpu(hardware):
    return next(gpu for gpu in hardware.gpus if gpu.vendor == "nvidia")


@pytest.fixture(scope="session")
def program(tmp_path_factory):
    return [sys.executable, "-IS", write_program(tmp_path_factory.mktemp("load"))]
