import json
from dataclasses import asdict
from pathlib import Path

import pytest
from ansible_collections.gpuyard.cluster.plugins.module_utils.cluster.host import files
from ansible_collections.gpuyard.cluster.plugins.module_utils.cluster.node.main import main

from tests.unit.hardware.bench import Bench


class Node(Bench):
    """The simulated node n1, in a cluster that a stand-in for scontrol keeps."""

    def __init__(self, folder, monkeypatch):
        super().__init__(folder, monkeypatch)
        self.config = folder / "node.json"
        self.cluster = folder / "cluster.json"
        self.scontrol = self.tool("scontrol", Path(__file__).with_name("scontrol.py").read_text())
        self.slurm_has(n1=("IDLE", ""))

    def accept(self, max_drained=1, timeout=60, **more):
        config = {
            "format": 1,
            "name": "n1",
            "root": str(self.root),
            "hardware": asdict(self.detect()),
            "indices": [gpu.id for gpu in self.detect().gpus],
            "scontrol": str(self.scontrol),
            "environment": {"NODES": str(self.cluster)},
            "health": {"max_drained": max_drained, "timeout": timeout, "tested": True, **more},
        }
        self.config.write_text(json.dumps(config))

    def slurm_has(self, away_for=0, comments=(), reservations=(), **nodes):
        rest = {"comments": dict(comments), "reservations": list(reservations), "to_jobs": []}
        self.cluster.write_text(json.dumps({"away_for": away_for, "nodes": nodes, **rest}))

    def slurm(self, part):
        return json.loads(self.cluster.read_text())[part]

    @property
    def held(self):
        return "gpuyard-hold-n1" in self.slurm("reservations")

    def state(self):
        return tuple(json.loads(self.cluster.read_text())["nodes"]["n1"])

    def run(self, command):
        return main([command, "--config", str(self.config)])

    def after(self, command):
        assert self.run(command) == 0
        return self.state()


@pytest.fixture
def node(tmp_path, monkeypatch):
    monkeypatch.setattr("syslog.syslog", lambda priority, message: None)
    monkeypatch.setattr(files, "STATE_DIR", tmp_path / "state")
    return Node(tmp_path, monkeypatch)
