"""These tests run on a lab that is up and provisioned. CONTRIBUTING.md lists the ways to get one."""

import contextlib
import json
import os
import re
import shlex
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest
import testinfra
from ansible_collections.gpuyard.cluster.plugins.module_utils.common.errors import GpuyardError

from gpuyard.lab.access import SSH_CONFIG
from gpuyard.lab.cluster import USER, Lab
from gpuyard.lab.engine import data_folder
from gpuyard.lab.record import read_record
from tests.cluster.slurm import Slurm

ROOT = Path(__file__).parents[2]

# Not GPUYARD_LAB: some of these tests break the cluster, so they must never pick up the lab that a person is using.
LAB_NAME = os.environ.get("GPUYARD_TEST_LAB", "test")


def pytest_generate_tests(metafunc):
    """A test that takes `any_node` or `gpu_node` runs once for each such node's name."""
    for argument in {"any_node", "gpu_node"} & set(metafunc.fixturenames):
        record = read_record(data_folder() / LAB_NAME)
        nodes = record.nodes if record else {}
        names = [name for name, node in nodes.items() if argument == "any_node" or node.machine.cards]
        # An empty list would be a silent skip. With no lab, the `lab` fixture decides between skipping and failing.
        metafunc.parametrize(argument, names or ["no-such-node"])


@pytest.fixture(scope="session")
def lab():
    try:
        running = Lab(LAB_NAME)
        if running.exists:
            return running
        reason = f'no lab called "{LAB_NAME}" is up; run `make test-gpu-gres-start test-gpu-gres-deploy`'
    except GpuyardError as error:
        reason = str(error)
    if os.environ.get("CI") == "true":
        pytest.fail(reason, pytrace=False)
    pytest.skip(reason)


@pytest.fixture(scope="session")
def connect(lab):
    """connect(node, user="root") gives a testinfra host, over SSH."""

    def host(node, user="root"):
        _, *options, address = lab.ssh_command(node, user)
        return testinfra.get_host(f"ssh://{user}@{address}", ssh_extra_args=shlex.join(options))

    return host


@pytest.fixture(scope="session")
def controller(lab, connect):
    return connect(lab.nodes("slurm_controller")[0])


@pytest.fixture(scope="session")
def alice(lab, connect):
    """An ordinary user's shell on a login node."""
    return connect((lab.nodes("slurm_login") or lab.nodes("slurm_controller"))[0], USER)


@dataclass(frozen=True)
class PlaybookResult:
    code: int
    output: str

    @property
    def failure(self):
        """The messages of the failed tasks, on one line."""
        errors = re.findall(r"^\[ERROR\]: (.*?)^Origin: ", self.output, re.DOTALL | re.MULTILINE)
        return " ".join(" ".join(errors).split())

    @property
    def changed(self):
        _, found, recap = self.output.rpartition("PLAY RECAP")
        assert found, f"the playbook ended without a recap:\n{self.output}"
        return sum(map(int, re.findall(r"\bchanged=(\d+)", recap)))


@pytest.fixture(scope="session")
def playbook(lab):
    """playbook("--check", name="site.yml", variables={...}) runs ansible-playbook on the lab, from the checkout.

    With `callback=None` the output is that of the checkout's ansible.cfg.
    """

    def start(*args, name="site.yml", variables=None, callback="default"):
        command = [str(Path(sys.executable).with_name("ansible-playbook")), "-i", str(lab.inventory / "hosts.yml")]
        if variables:
            command += ["-e", json.dumps(variables)]
        # Molecule exports its own Ansible settings, and users have none of them.
        env = {key: value for key, value in os.environ.items() if not key.startswith("ANSIBLE_")}
        return subprocess.Popen(
            [*command, *map(str, args), str(name)],
            cwd=ROOT,
            env=env | {"ANSIBLE_NOCOLOR": "1"} | ({"ANSIBLE_STDOUT_CALLBACK": callback} if callback else {}),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            start_new_session=True,
        )

    def finish(process):
        output, _ = process.communicate(timeout=1200)
        print(output)  # pytest shows it when the test fails
        return PlaybookResult(process.returncode, output)

    def run(*args, **options):
        return finish(start(*args, **options))

    run.start, run.finish = start, finish
    return run


@pytest.fixture(scope="session")
def gpuyard(lab, tmp_path_factory):
    """gpuyard(*args, env=, cwd=) runs the command on this machine. `--host controller` is alice on the lab."""
    home = tmp_path_factory.mktemp("gpuyard-home")
    own = {"GPUYARD_HOME": str(home), "GPUYARD_SSH": shlex.join(["ssh", "-F", str(lab.inventory / SSH_CONFIG)])}

    def run(*args, env=None, cwd=None, timeout=300):
        done = subprocess.run(
            [Path(sys.executable).with_name("gpuyard"), *map(str, args)],
            env=os.environ | own | dict(env or {}),
            cwd=cwd or home,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=timeout,
        )
        print(done.stdout, done.stderr)  # pytest shows it when the test fails
        return done

    run.home, run.ssh = home, own["GPUYARD_SSH"]
    return run


@pytest.fixture(scope="session")
def slurm(lab):
    return Slurm(lab)


@contextlib.contextmanager
def _restoring(lab, slurm, playbook):
    machines = {node: lab.machine(node) for node in lab.nodes()}
    yield
    slurm.cancel_all()
    for node in lab.nodes():
        if node not in machines:
            lab.remove_node(node)
        elif lab.machine(node) != machines[node]:
            lab.set_machine(node, machines[node])
    result = playbook(variables={"gpuyard_accept_hardware": lab.nodes("slurm_compute"), "gpuyard_confirm": True})
    assert result.code == 0 and "Nodes: 3 passed" in result.output


@pytest.fixture(scope="module")
def restored(lab, slurm, playbook):
    """After a module that changes things, the cluster is the proven default one again."""
    with _restoring(lab, slurm, playbook):
        yield


@pytest.fixture
def put_back(lab, slurm, playbook):
    """The same, after one test."""
    with _restoring(lab, slurm, playbook):
        yield
