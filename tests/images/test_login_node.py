"""A login node with an old python3, Apptainer as its only tool, and modules. Apptainer and Lmod are real."""

import os
import shutil
import subprocess
import sys
import tarfile
import uuid
from pathlib import Path

import pytest
from ansible_collections.gpuyard.cluster.plugins.module_utils.common.errors import GpuyardError
from ansible_collections.gpuyard.cluster.plugins.module_utils.images.importer import import_image
from ansible_collections.gpuyard.cluster.plugins.module_utils.images.record import examine

from gpuyard.backends import batch
from gpuyard.client.client import Client
from gpuyard.client.images import engine, importing
from gpuyard.core.run import Job, Target
from gpuyard.formats.models.credentials import Credentials
from gpuyard.formats.models.model import Built, Model
from gpuyard.formats.models.run.image import image_for
from gpuyard.target.transports import Local
from tests.images.helpers import AWKWARD_CONFIG, AWKWARD_LAYERS, listing, litter, read
from tests.support.engine import docker, require_engine
from tests.support.launching import write_program
from tests.support.registry import ARCHITECTURE, entry, make_image

TOOLS = Path(__file__).parents[2] / ".venv/site-tools"


@pytest.fixture
def tools():
    if not (TOOLS / "bin/apptainer").exists():
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)("needs micromamba, and scripts/set-up images")
    return TOOLS


class Remote:
    """This machine as a host that is not our own, where `first` runs ahead of each script."""

    def __init__(self, first):
        self.first = first

    def execute(self, script, *arguments, **options):
        return Local().execute(f"{self.first}\n{script}", *arguments, **options)

    def __getattr__(self, name):
        return getattr(Local(), name)


def test_apptainer_alone_makes_the_same_image_from_a_registry(push, tools, place, output, monkeypatch):
    uri = push(*AWKWARD_LAYERS, config=AWKWARD_CONFIG)
    usual = import_image(uri, place / "usual.sqsh").path
    (place / "bin").mkdir()
    (place / "bin/apptainer").symlink_to(tools / "bin/apptainer")

    with monkeypatch.context() as patch:
        patch.setenv("PATH", str(place / "bin"))
        assert import_image(uri, output, method="auto").method == "apptainer"

    theirs, ours = listing(usual), listing(output)
    # Apptainer adds the points at which it mounts.
    added = {"/dev", "/proc", "/sys", "/home", "/root", "/var", "/var/tmp", "/etc/hosts", "/etc/resolv.conf"}
    assert set(theirs) <= set(ours) <= set(theirs) | added
    for name in ("etc/environment", "etc/rc", "closed/secret", "data/linked"):
        assert read(output, name) == read(usual, name)
    assert litter(place) == []


def test_apptainer_reads_an_archive(tools, place, output, tmp_path, monkeypatch):
    with tarfile.open(place / "image.tar", "w") as tar:
        tar.add(make_image(tmp_path / "layout", [[entry("hello", "there")]], {"Env": ["A=1"]}), ".")
    monkeypatch.setenv("PATH", f"{tools}/bin:{os.environ['PATH']}")

    import_image(str(place / "image.tar"), output, method="apptainer")

    assert (read(output, "hello"), read(output, "etc/environment")) == ("there", "A=1\n")


@pytest.fixture
def lmod(tools, place):
    """Shell text that defines `module`. Only the user's profile names the folder of the module apptainer."""
    write_program(place / "modules/apptainer/1.4.lua", f'prepend_path("PATH", "{tools}/bin")\n')
    write_program(place / "home/.bash_profile", f"export MODULEPATH={place}/modules\n")
    return f"export MODULESHOME={next(tools.glob('lmod/*/init')).parent}; unset MODULEPATH"


def test_a_job_loads_a_module_that_only_a_login_knows_of(lmod, tools):
    def load(name):
        lines = [lmod, "_finish() { exit $1; }", *batch.module_lines(Job("a", ("true",), modules=(name,)))]
        script = "\n".join(["PATH=/mine:$PATH", *lines, 'command -v apptainer; echo "$PATH"'])
        return subprocess.run(["bash", "-c", script], capture_output=True, text=True)

    found, path = load("apptainer").stdout.splitlines()
    assert found == f"{tools}/bin/apptainer" and path.startswith(f"{tools}/bin:/mine:")
    assert (failed := load("apptainer/9")).returncode == 1 and "cannot load the module apptainer/9" in failed.stderr


def test_an_import_takes_apptainer_from_a_module_and_a_python_beside_python3(lmod, plain, place, output, monkeypatch):
    write_program(place / "bin/python3", "#!/bin/sh\nexit 1\n")
    (place / "bin/python3.9").symlink_to(os.environ.get("GPUYARD_PYTHON39") or sys.executable)
    for name in ("sh", "bash", "tail", "uname"):
        (place / "bin" / name).symlink_to(shutil.which(name))
    monkeypatch.setenv("GPUYARD_IMAGE_METHOD", "apptainer")
    host = Remote(f"{lmod}; PATH={place}/bin")

    with pytest.raises(GpuyardError, match="load it with --module"):
        importing.fetch(plain, str(output), host)
    importing.fetch(plain, str(output), host, modules=("only-on-compute-nodes", "apptainer"))

    assert examine(output).record.method == "apptainer"


def test_an_engines_image_has_to_suit_the_target_and_not_this_machine(place, output, tmp_path):
    require_engine()
    other, kernel = ("amd64", "x86_64") if ARCHITECTURE == "arm64" else ("arm64", "aarch64")
    write_program(place / "bin/uname", f"#!/bin/sh\necho {kernel}\n")
    host, name = Remote(f"PATH={place}/bin:$PATH"), f"gpuyard-test-{uuid.uuid4().hex[:8]}"
    ids = [f"{name}:{each}" for each in (ARCHITECTURE, other)]
    for tag in ids:
        layout = make_image(tmp_path / tag[-5:], [[entry(name)]], architecture=tag.partition(":")[2])
        subprocess.run(
            ["skopeo", "copy", "-q", f"oci:{layout}:latest", f"docker-archive:{layout}.tar:{tag}"], check=True
        )
        docker("load", "-qi", f"{layout}.tar")
    try:
        with pytest.raises(GpuyardError, match=f"built for {ARCHITECTURE}, not {other}"):
            engine.send_as_file(name, ids[0], str(output), host)
        assert not output.exists()
        engine.send_as_file(name, ids[1], str(output), host)
    finally:
        docker("rmi", *ids)

    assert examine(output).record.architecture == other


def test_a_models_image_is_imported_with_the_contexts_modules(lmod, plain, place, monkeypatch):
    monkeypatch.setenv("GPUYARD_IMAGE_METHOD", "apptainer")
    client, target = Client(place / "home", Remote(lmod)), Target("slurm", "login", str(place / "out"))

    file = image_for(Built(Model("m"), plain), client, target, Credentials(), [], False, modules=("apptainer",))

    assert examine(Path(file)).record.method == "apptainer"
