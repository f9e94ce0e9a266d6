import pytest

from tests.support.vm import stand_in_project


@pytest.fixture(autouse=True)
def own_files(tmp_path, monkeypatch):
    (tmp_path / "config.toml").touch()
    monkeypatch.setenv("GPUYARD_CONFIG", str(tmp_path / "config.toml"))
    monkeypatch.setenv("GPUYARD_HOME", str(tmp_path / "home"))


@pytest.fixture
def project(tmp_path, monkeypatch):
    with stand_in_project(tmp_path, monkeypatch) as made:
        yield made
