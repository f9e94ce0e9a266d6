"""Runs on this machine's Docker engine, with a home, locks and simulated GPUs of their own."""

import contextlib
import os
import signal
import sys
import time
from pathlib import Path

from ansible_collections.gpuyard.cluster.plugins.module_utils.programs.local_scheduler.gpus import take

from gpuyard.client.client import Client
from gpuyard.core.run import Job, Run, Target
from gpuyard.lab.simulation import Machine, device_files, files, nvidia_smi_script
from tests.support.engine import docker

TARGET = Target("docker")
# For a job's script: wait until the test lets it go.
HOLD = 'echo holding; until [ -e "$GPUYARD_OUTPUT/go" ]; do sleep 0.1; done'


def until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "it did not happen in time"
        time.sleep(0.1)
    return result


def simulate(folder, monkeypatch, *cards):
    """Make the driver see these cards, and return the folder for programs that it finds first."""
    machine, root, tools = Machine(cards, cores=2), folder / "root", folder / "bin"
    for path, text in (files(machine) | {path[1:]: "" for path in device_files(machine)}).items():
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        (root / path).write_text(text)
    tools.mkdir()
    (tools / "nvidia-smi").write_text(f"#!{sys.executable} -IS\n{nvidia_smi_script()}")
    (tools / "nvidia-smi").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tools}:{os.environ['PATH']}")
    monkeypatch.setenv("GPUYARD_HARDWARE_ROOT", str(root))
    monkeypatch.setenv("GPUYARD_LOCK_FOLDER", str(folder / "locks"))
    return tools


class Yard:
    def __init__(self, home, image, transport=None):
        self.client, self.image, self.records = Client(home, transport), image, []

    def job(self, name, script, **fields):
        return Job(name, ("sh", "-c", script), **{"image": self.image, **fields})

    def submit(self, *jobs, secrets=None, target=TARGET, **fields):
        self.records.append(self.client.submit(Run("test", jobs, **fields), target, secrets))
        return self.records[-1]

    def tasks(self, record):
        return {task.label: task for task in self.client.status(record).tasks}

    def finish(self, record):
        until(lambda: not self.has_driver(record), 120)
        until(lambda: all(task.state.ended for task in self.tasks(record).values()))
        assert not self.containers(record)
        return self.tasks(record)

    def log(self, record, job, index=None):
        return os.fsdecode(b"".join(self.client.log(record, job, index)))

    def held(self, record, job):
        until(lambda: "holding" in self.log(record, job))

    def let_go(self, record, job):
        Path(record.work, "results", job, "go").touch()

    def containers(self, record):
        return docker("ps", "--all", f"--filter=label=gpuyard.run={record.id}", "--format={{.Names}}").split()

    def driver(self, record):
        return int(Path(record.work, "driver.pid").read_text())

    def has_driver(self, record):
        with open(Path(record.work, "driver.lock"), "ab") as lock:
            return not take(lock.fileno())

    def kill_driver(self, record, with_clients=False):
        driver = self.driver(record)
        clients = [int(stat.parent.name) for stat in Path("/proc").glob("[0-9]*/stat") if _parent(stat) == driver]
        for process in [driver, *(clients if with_clients else ())]:
            with contextlib.suppress(ProcessLookupError):
                os.kill(process, signal.SIGKILL)
        until(lambda: not self.has_driver(record))

    def close(self):
        for record in self.records:
            if Path(record.work).is_dir() and self.has_driver(record):
                self.kill_driver(record, with_clients=True)
            if left := self.containers(record):
                docker("rm", "--force", *left)


def _parent(stat):
    try:
        return int(stat.read_text().rpartition(")")[2].split()[1])
    except OSError:
        return None
