"""Imports with the real tools, from a real registry on loopback."""

import itertools
import os
import shutil
import tempfile
from pathlib import Path

import pytest

from tests.support.registry import make_image, require_programs, running_registry

_names = itertools.count()


@pytest.fixture(scope="session")
def registry(tmp_path_factory):
    require_programs()
    with running_registry(tmp_path_factory.mktemp("registry")) as running:
        yield running


@pytest.fixture
def place():
    """Unlike tmp_path, another user can enter it."""
    folder = Path(tempfile.mkdtemp(prefix="gpuyard-test-"))
    folder.chmod(0o755)
    for name in ("out", "temp", "home"):
        (folder / name).mkdir()
    yield folder
    shutil.rmtree(folder)


@pytest.fixture(autouse=True)
def environment(registry, place, monkeypatch):
    """Nothing of the real user's, and no enroot, even where it is installed."""
    for name in list(os.environ):
        if name.startswith(("GPUYARD_IMAGE_", "ENROOT_", "XDG_", "REGISTRY_AUTH", "DOCKER_CONFIG")):
            monkeypatch.delenv(name)
    ours = {
        "HOME": place / "home",
        "XDG_RUNTIME_DIR": place / "home",
        "GPUYARD_IMAGE_TEMP_DIR": place / "temp",
        "GPUYARD_IMAGE_METHOD": "skopeo",
    }
    for name, value in (ours | registry.environment).items():
        monkeypatch.setenv(name, str(value))


@pytest.fixture
def push(registry, tmp_path):
    def push(*layers, name=None, options=(), **details):
        number = next(_names)
        layout = make_image(tmp_path / f"layout{number}", layers, **details)
        return registry.push(layout, name or f"team/tool{number}:1", *options)

    return push


@pytest.fixture(scope="session")
def plain(registry, tmp_path_factory):
    """The URI of an image that no test changes."""
    return registry.push(make_image(tmp_path_factory.mktemp("plain")), "team/plain:1")


@pytest.fixture
def output(place):
    return place / "out/image.sqsh"


@pytest.fixture
def before(tmp_path, monkeypatch):
    """`before(program, shell text)` runs that text whenever the program is called, and then the real one."""
    folder = tmp_path / "bin"
    folder.mkdir()
    path = os.environ["PATH"]
    monkeypatch.setenv("PATH", f"{folder}:{path}")

    def before(program, text):
        real = shutil.which(program, path=path) or "false"
        (folder / program).write_text(f'#!/bin/sh\n{text}\nexec {real} "$@"\n')
        (folder / program).chmod(0o755)

    return before
