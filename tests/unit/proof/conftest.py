"""A controller whose Slurm and whose jobs are stand-ins. tests/cluster holds the same behaviour to real daemons."""

from dataclasses import replace
from types import SimpleNamespace

import pytest
from ansible_collections.gpuyard.cluster.plugins.module_utils.cluster.control import drains, store
from ansible_collections.gpuyard.cluster.plugins.module_utils.cluster.host import files
from ansible_collections.gpuyard.cluster.plugins.module_utils.cluster.load_test.result import Measured, Result
from ansible_collections.gpuyard.cluster.plugins.module_utils.cluster.proof import (
    admission,
    batch,
    failed_jobs,
    fleet,
    service,
    standing,
)
from ansible_collections.gpuyard.cluster.plugins.module_utils.cluster.proof.prove import Request, prove
from ansible_collections.gpuyard.cluster.plugins.module_utils.cluster.proof.settings import Tester as Settings
from ansible_collections.gpuyard.cluster.plugins.module_utils.cluster.proof.visit import Outcome
from ansible_collections.gpuyard.cluster.plugins.module_utils.common.errors import GpuyardError
from ansible_collections.gpuyard.cluster.plugins.module_utils.slurm.reservations import HOLD, TEST

from gpuyard.lab.simulation import Card, Machine
from tests.unit.cluster.site import running

SOUND = Result(generation="sm_90", memory_gbps=3100, tensor_tflops=640, pcie_gbps=50)


class Crash(BaseException):
    """The process dies before this call to Slurm."""


class Cluster:
    """Three serving nodes with one H100 each, none of which has been tested. The cap is 1."""

    def __init__(self):
        site = running(**dict.fromkeys(("n1", "n2", "n3"), Machine((Card("h100"),))))
        store.save(site.stored)
        self.nodes, self.reserved = (
            {name: replace(node, partitions=["gpu"]) for name, node in site.nodes.items()},
            set(),
        )
        self.partitions_up, self.failed_jobs, self.service = {"gpu"}, {}, service.Service()
        # By node, what its next load tests give. The last one repeats.
        self.results = {name: [SOUND] for name in self.nodes}
        self.in_use, self.under_visit = set(), lambda name: None
        self.visits, self.calls_left, self.now = [], -1, 1e9

    def gives(self, name, *changes):
        self.results[name] = [replace(SOUND, **each) for each in changes]

    def open_to_users(self, name):
        return not self.nodes[name].drained and not {(HOLD, name), (TEST, name)} & self.reserved

    def prove(self, *names, always=True):
        return prove([Request(name, Settings(), always, [], True, "") for name in names or self.nodes]).verdicts

    def tick(self, after=0):
        """Let the controller's service do all that it would, `after` seconds from now."""
        self.now += after
        while self.service.tick():
            pass

    def standing(self, name):
        return standing.load_all()[name]

    def call(self):
        self.calls_left -= 1
        if self.calls_left == 0:
            raise Crash

    def update(self, names, env=None, reason=None):
        self.call()
        for name in names:
            self.nodes[name] = replace(self.nodes[name], flags=["IDLE", *["DRAIN"] * bool(reason)], reason=reason or "")

    def reserve(self, kind, name, user="root"):
        self.call()
        self.reserved.add((kind, name))

    def free(self, kind, name, seconds=0):
        self.call()
        if (kind, name) in self.in_use:
            raise GpuyardError("Requested reservation is in use")
        self.reserved.discard((kind, name))

    def visit(self, _, name, tester, again):
        def run():
            assert (TEST, name) in self.reserved and not self.nodes[name].drained
            self.call()
            self.visits.append(name)
            self.under_visit(name)
            result = self.results[name].pop(0) if self.results[name][1:] else self.results[name][0]
            card = "0000:18:00.0"
            return Outcome(
                True, measured={card: Measured(name, card, card, name, "NVIDIA H100 80GB HBM3", None, 700, result)}
            )

        return SimpleNamespace(run=run)


@pytest.fixture
def cluster(tmp_path, monkeypatch):
    monkeypatch.setattr(files, "STATE_DIR", tmp_path)
    monkeypatch.setattr(files.os, "fsync", lambda handle: None)
    it = Cluster()
    reservations = SimpleNamespace(
        nodes=lambda kind: {name for each, name in it.reserved if each == kind},
        make=it.reserve,
        free=it.free,
        renew=lambda kind, name: None,
    )
    clock = SimpleNamespace(time=lambda: it.now, monotonic=lambda: it.now)
    for module in (fleet, admission, service):
        monkeypatch.setattr(module, "reservations", lambda: reservations)
    for module in (admission, batch, service):
        monkeypatch.setattr(module, "time", clock)
    monkeypatch.setattr(fleet, "read_nodes", lambda node=None, details=False: dict(it.nodes))
    monkeypatch.setattr(drains, "update", it.update)
    monkeypatch.setattr(admission, "output_of", lambda argv: it.update([argv[2].removeprefix("NodeName=")]))
    monkeypatch.setattr(batch, "Visit", it.visit)
    monkeypatch.setattr(admission, "run", lambda argv: None)
    monkeypatch.setattr(failed_jobs, "failed_gpu_jobs", lambda: it.failed_jobs)
    monkeypatch.setattr(failed_jobs.cluster, "read", lambda: SimpleNamespace(jobs={}))
    monkeypatch.setattr(fleet, "read_partitions_up", lambda: it.partitions_up)
    it.Crash = Crash
    return it
