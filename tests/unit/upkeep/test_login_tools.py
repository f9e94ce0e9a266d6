import fcntl
import os
import subprocess
import sys
import zipfile

import pytest
from ansible_collections.gpuyard.cluster.plugins.module_utils.cluster import login_tools as command
from ansible_collections.gpuyard.cluster.plugins.module_utils.common.errors import GpuyardError
from ansible_collections.gpuyard.cluster.plugins.plugin_utils.cluster import bundle
from ansible_collections.gpuyard.cluster.plugins.plugin_utils.cluster.features import login_tools
from ansible_collections.gpuyard.cluster.plugins.plugin_utils.cluster.features.feature import Place


@pytest.fixture
def install(tmp_path, monkeypatch):
    monkeypatch.setattr(command, "HOME", tmp_path / "opt")
    monkeypatch.setattr(command, "COMMAND", tmp_path / "bin/gpuyard")
    monkeypatch.setattr(command, "_python", lambda: sys.executable)

    def install(number, body=None):
        with zipfile.ZipFile(tmp_path / "bundle.zip", "w") as archive:
            archive.writestr("gpuyard/__init__.py", "")
            archive.writestr("gpuyard/cli.py", body or f"def main(prog_name): print({number})")
        command.install(f"{number}-{'0' * 12}", tmp_path / "bundle.zip", [])

    return install


def test_it_is_for_login_nodes_only():
    on, groups = {"gpuyard_login_tools": True}, {"slurm_login": ["login"]}

    assert login_tools.for_host(on, Place("head", ["controller"]))["release"] == bundle.release()
    assert login_tools.for_host(on, Place("head", ["controller"], groups)) is None
    assert login_tools.for_host({"gpuyard_login_tools": False}, Place("login", ["login"], groups)) is None


def test_a_release_in_use_outlives_upgrades_and_a_broken_one_replaces_nothing(install):
    install(1)
    with command.COMMAND.open() as running:
        fcntl.flock(running, fcntl.LOCK_SH)
        for number in (2, 3, 4):
            install(number)
    with pytest.raises(GpuyardError, match="absent_library"):
        install(5, "import absent_library")

    assert sorted(name[0] for name in os.listdir(command.HOME)) == ["1", "3", "4"]
    assert subprocess.check_output([command.COMMAND]) == b"4\n"
    assert command.remove() and not os.listdir(command.HOME) and not os.path.lexists(command.COMMAND)


def test_the_sites_own_command_is_left_alone(install):
    command.COMMAND.parent.mkdir()
    command.COMMAND.write_text("the site's")

    with pytest.raises(GpuyardError, match="was not put there"):
        command.is_installed("1")
    assert not command.remove() and command.COMMAND.exists()


def test_the_bundle_needs_nothing_but_python(tmp_path):
    bundle.write(tmp_path / "bundle.zip")
    with zipfile.ZipFile(tmp_path / "bundle.zip") as archive:
        archive.extractall(tmp_path)
    libraries = "import httpx, rich.live, charset_normalizer; charset_normalizer.from_bytes(b'caf\\xe9')"
    start = f"import sys; sys.path.insert(0, '.'); {libraries}; from gpuyard.cli import main; main()"

    for option, expected in (("--help", "submit"), ("--version", bundle.release().rpartition("-")[0])):
        assert expected in subprocess.check_output([sys.executable, "-ISc", start, option], cwd=tmp_path, text=True)
