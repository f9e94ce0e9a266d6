"""The record of installed files. rpm and the installer are stand-ins here; tests/services has the real ones."""

from pathlib import Path

import pytest
from ansible_collections.gpuyard.cluster.plugins.module_utils.cluster.containers import fitness, packages, steps
from ansible_collections.gpuyard.cluster.plugins.module_utils.cluster.containers.layout import Desired
from ansible_collections.gpuyard.cluster.plugins.module_utils.cluster.containers.sources import Source, System
from ansible_collections.gpuyard.cluster.plugins.module_utils.cluster.host.survey import Survey
from ansible_collections.gpuyard.cluster.plugins.module_utils.cluster.packages import installer
from ansible_collections.gpuyard.cluster.plugins.module_utils.common.errors import GpuyardError


@pytest.fixture
def stage(host, monkeypatch):
    """stage(text) puts a file in place whose first line is its package's name and version."""
    monkeypatch.setattr(packages, "STAGING", str(host["/staging"]))
    monkeypatch.setattr(packages, "_LEDGER", host["/ledger.json"])
    installed = host.write("/db/.keep").parent
    query = f'[ "$2" = --package ] && head -1 "$4" | tr -d "\\n" || cat {installed}/"$3"'
    host.program("rpm", query)

    class Installer:
        def __init__(self, _family):
            host.write("/calls")

        def install(self, request, *_):
            if host["/down"].exists():
                raise GpuyardError("dnf could not install")
            for path in request.files:
                name, version = Path(path).read_text().split()[:2]
                (installed / name).write_text(version)

    monkeypatch.setattr(installer, "Installer", Installer)

    def put(text):
        source = Source("/site/pyxis.rpm", packages.files.sha256_of(str(host.write("/upload", text))))
        host.write(f"/staging/{source.sha256}.rpm", text)
        return source

    return put


def test_a_file_is_installed_once_and_again_when_it_is_rebuilt_or_removed(host, stage):
    first = stage("pyxis 0.24-1\nfor 24.11")
    assert packages.missing([first], "el") == [first]
    packages.install([first], [], "el")
    assert packages.missing([first], "el") == [] and not host["/staging"].exists()

    rebuilt = stage("pyxis 0.24-1\nfor 25.05")
    assert packages.missing([rebuilt], "el") == [rebuilt]
    packages.install([rebuilt], [], "el")

    assert packages.missing([first, rebuilt], "el") == [first]
    host["/db/pyxis"].unlink()
    assert packages.missing([rebuilt], "el") == [rebuilt]


def test_a_file_that_differs_from_its_sum_is_not_installed(host, stage):
    source = stage("pyxis 0.24-1\n")
    host.write(f"/staging/{source.sha256}.rpm", "other 1\n")

    with pytest.raises(GpuyardError, match="changed on its way"):
        packages.install([source], [], "el")

    assert not host["/calls"].exists()


def test_a_failed_installation_is_not_remembered(host, stage):
    source = stage("pyxis 0.24-1\n")
    host.write("/db/pyxis", "0.24-1")
    host.write("/down")

    with pytest.raises(GpuyardError, match="dnf could not install"):
        packages.install([source], [], "el")

    assert packages.missing([source], "el") == [source]


def test_the_plan_names_the_packages_that_a_host_lacks(host, stage, monkeypatch):
    monkeypatch.setattr(packages, "this_system", lambda: System("el", "rocky 9", "x86_64"))
    monkeypatch.setattr(fitness, "faults", lambda _: [])
    host.program("rpm", '[ "$3" != squashfuse ] && [ "$3" != apptainer ] && echo 1-1')

    def planned(given, had=(), **survey):
        desired = Desired(["apptainer"], "/scratch", {"apptainer": given} if given else {})
        return steps.with_containers(Survey("n1", family="el", **survey), desired, list(had)).steps

    monkeypatch.setattr(packages, "present_runtimes", list)
    assert planned([]) == planned([], applied="of a run without containers") == ["install squashfuse, apptainer"]
    assert planned(["/site/own.rpm"]) == ["install squashfuse", "install those of own.rpm that are not installed yet"]
    assert planned([], had=["apptainer"], applied="of a run with them") == []
