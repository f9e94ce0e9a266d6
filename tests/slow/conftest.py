"""A provisioned pair of emulated machines, which the tests of this folder share."""

import contextlib
import os
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest
import yaml

from gpuyard.lab.simulation import Card, Machine
from tests.slow import qemu_machine

ROOT = Path(__file__).parents[2]
NODE = Machine(cards=(Card("a100"),) * 2, sockets=1, cores=2, threads=1, memory_mib=2048, name="node1")
VARIABLES = {
    "gpuyard_host_names": True,
    "gpuyard_clock": True,
    "gpuyard_shared_home": "head:/home",
    "gpuyard_verify_user": "alice",
    "gpuyard_register_timeout": 300,
}


@dataclass(frozen=True)
class Site(qemu_machine.Pair):
    # What the first run of site.yml printed. None for a pair that was provisioned before.
    first_run: str | None = None

    def play(self, playbook, *arguments):
        command = [Path(sys.executable).with_name("ansible-playbook"), "-i", self.inventory, playbook, *arguments]
        return subprocess.run(command, cwd=ROOT, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=3600)


@pytest.fixture(scope="session", autouse=True)
def default_output():
    """These tests read Ansible's own recap, which the checkout's callback leaves out."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("ANSIBLE_STDOUT_CALLBACK", "default")
        yield


@pytest.fixture(scope="session")
def emulator():
    if missing := [tool for tool in qemu_machine.TOOLS if not shutil.which(tool)]:
        give_up = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
        give_up(f"needs {', '.join(missing)}; run `make test-slow`")


@pytest.fixture(scope="session")
def site(emulator, tmp_path_factory):
    """GPUYARD_QEMU_PAIR names the folder of a pair that is running already."""
    with contextlib.ExitStack() as stack:
        if folder := os.environ.get("GPUYARD_QEMU_PAIR"):
            pair = qemu_machine.running_pair(Path(folder))
        else:
            pair = stack.enter_context(qemu_machine.booted_pair(tmp_path_factory.mktemp("pair"), NODE))
        provisioned = pair.node.run("test -e /etc/gpuyard/node.json").ok
        yield Site(**vars(pair), first_run=None if provisioned else _provision(Site(**vars(pair))))


def _provision(site):
    """From machines with one name between them, no name service, and clocks 20 minutes apart."""
    folder = site.inventory.with_name("group_vars")
    folder.mkdir(exist_ok=True)
    (folder / "all.yml").write_text(yaml.safe_dump(VARIABLES))
    assert site.node.run("rm -rf /home/alice && date --set '-20 minutes'").ok
    done = site.play("site.yml")
    (site.inventory.parent / "first-run.log").write_text(done.stdout + done.stderr)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout
