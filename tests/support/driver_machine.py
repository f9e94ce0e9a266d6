"""A machine for the role gpu_driver: real apt and systemd, in a container with no network, with stand-in packages."""

import contextlib
import json
import platform
import shlex
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pytest

from tests.support import driver_repository
from tests.support.engine import docker, require_engine
from tests.support.registry import require_programs

ROOT = Path(__file__).parents[2]
MIRROR = "http://127.0.0.1:8000"
BOOT = (
    """awk '$2 ~ "^/sys/fs/cgroup" { print $2 }' /proc/mounts | xargs -n1 mount -o remount,bind,rw; exec /sbin/init"""
)
PLAY = """
- hosts: node
  gather_facts: false
  tasks:
    - gpuyard.cluster._inspect:
      register: _gpuyard_host
    - include_role: {name: gpuyard.cluster.gpu_driver, tasks_from: "{{ step }}", rolespec_validate: false}
    - gpuyard.cluster._inspect:
      register: _gpuyard_host
    - debug: {msg: "pending=<{{ _gpuyard_host.driver_pending }}>"}
"""
_CALL = """
import json, sys
sys.path.insert(0, "/opt")
from module_utils.common.errors import GpuyardError
from module_utils.cluster.gpu_driver import steps
from module_utils.cluster.gpu_driver.survey import with_driver
from module_utils.cluster.gpu_driver.vendors import Desired
from module_utils.cluster.host.survey import Survey
name, desired = sys.argv[1], json.loads(sys.argv[2])
try:
    if name == "survey":
        result = vars(with_driver(Survey("node"), desired, False))
    elif name == "turn_off":
        result = steps.turn_off(False)
    else:
        result = getattr(steps, name)(Desired(**desired), *[False] * ("preview" not in name))
except GpuyardError as error:
    result = {"error": str(error)}
print(json.dumps(result))
"""


@contextlib.contextmanager
def stand_in_mirror():
    """Give its folder and its key."""
    if platform.machine() != "x86_64":
        pytest.skip("the stand-in repository is for x86_64")
    require_engine()
    require_programs(["gpg", "dpkg-deb"])
    # Short, for the socket of gpg's agent.
    with tempfile.TemporaryDirectory() as folder:
        yield folder, driver_repository.build(Path(folder))


class Machine:
    def __init__(self, name, folder, key):
        self.name, self.folder, self.key = name, folder, key
        (folder / "play.yml").write_text(PLAY)
        (folder / "hosts").write_text("[slurm_compute]\nnode\n")
        (folder / "ssh").write_text(f'#!/bin/bash\nexec docker exec -i {name} sh -c "${{@: -1}}"\n')
        (folder / "ssh").chmod(0o755)

    def sh(self, script):
        done = subprocess.run(["docker", "exec", self.name, "sh", "-ec", script], capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout.strip()

    def until(self, script):
        deadline = time.monotonic() + 120
        while self.sh(f"{script} >/dev/null 2>&1 && echo yes || true") != "yes":
            assert time.monotonic() < deadline, self.sh("journalctl --lines=30")
            time.sleep(0.2)

    def serve(self):
        self.until("systemctl is-active basic.target")
        self.sh("systemd-run python3 -m http.server --bind 127.0.0.1 --directory /mirror 8000")
        self.until("ss -ltn | grep :8000")

    def device(self, slot, vendor, kind):
        folder = f"/hw/sys/bus/pci/devices/0000:{slot}:00.0"
        self.sh(f"mkdir -p {folder}; echo {vendor} > {folder}/vendor; echo {kind} > {folder}/class")
        return folder

    def reboot(self):
        self.sh("rm -rf /hw/sys/module /hw/sys/bus/pci/devices/*/driver")
        docker("restart", "--time=0", self.name)
        self.serve()

    def enter_service(self):
        self.sh("mkdir -p /etc/gpuyard; echo {} > /etc/gpuyard/node.json")

    def play(self, driver, *options, step="main", fails=False, **more):
        variables = {
            "step": step,
            "gpuyard_driver": driver,
            "gpuyard_driver_repository": MIRROR,
            "gpuyard_driver_key": self.key,
            "gpuyard_hardware_root": "/hw",
            "ansible_ssh_executable": str(self.folder / "ssh"),
            "ansible_ssh_transfer_method": "piped",
            "ansible_python_interpreter": "/usr/bin/python3",
        }
        command = [str(Path(sys.executable).with_name("ansible-playbook")), "-i", str(self.folder / "hosts")]
        command += [str(self.folder / "play.yml"), "-e", json.dumps(variables | more), *options]
        done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, stdin=subprocess.DEVNULL)
        assert bool(done.returncode) == fails, done.stdout + done.stderr
        return " ".join((done.stdout + done.stderr).split())

    def call(self, name, version=driver_repository.PLAIN, **more):
        """Run one step without Ansible, which is quicker."""
        desired = {"vendor": "nvidia", "version": version, "repository": MIRROR, "key": self.key, "root": "/hw", **more}
        return json.loads(self.sh(shlex.join(["python3", "-c", _CALL, name, json.dumps(desired)])))

    def packages(self):
        lines = self.sh("dpkg-query -W -f='${db:Status-Abbrev} ${Package} ${Version}\n'").splitlines()
        rows = (line.split() for line in lines if any(word in line for word in ("nvidia", "cuda", "amdgpu", "nvlsm")))
        return {name: (state, version) for state, name, version in rows if state[1] == "i"}

    def versions(self):
        """Of the driver's own packages, all of which have to be held."""
        packages = self.packages()
        assert {state for state, _ in packages.values()} <= {"hi"}, packages
        return {v.split("-")[0] for name, (_, v) in packages.items() if "container" not in name and name != "nvlsm"}


@contextlib.contextmanager
def booted(image, mirror, folder):
    options = ["--cap-add=SYS_ADMIN", "--security-opt=seccomp=unconfined", "--security-opt=apparmor=unconfined"]
    options += ["--env=container=docker", "--env=SYSTEMD_CGROUP_ENABLE_LEGACY_FORCE=1", "--cgroupns=private"]
    options += ["--tmpfs=/run:exec,mode=755", "--tmpfs=/run/lock", "--network=none", "--tty", "--detach"]
    name = docker("run", *options, image, "sh", "-c", BOOT)
    try:
        docker("cp", mirror[0], f"{name}:/mirror")
        docker("cp", str(ROOT / "plugins/module_utils"), f"{name}:/opt/module_utils")
        made = Machine(name, folder, mirror[1])
        made.serve()
        made.device("18", "0x10de", "0x030200")
        yield made
    finally:
        docker("rm", "--force", name)
