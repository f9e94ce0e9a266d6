import pytest
from ansible_collections.gpuyard.cluster.plugins.module_utils.cluster.health import check, reading

from tests.unit.hardware.bench import Bench


class Node(Bench):
    """A simulated node with a record of its hardware."""

    def record(self):
        self.recorded = self.detect()
        return self

    def examine(self, timeout=30, mounts=()):
        return check.examine(self.root, self.recorded, timeout, mounts)[0].findings

    def causes(self, **options):
        return [finding.cause for finding in self.examine(**options)]

    def fatal(self, *cards, timeout=30):
        return check.fatal_findings(self.root, self.recorded, cards, timeout)


@pytest.fixture
def node(tmp_path, monkeypatch):
    monkeypatch.setattr(reading, "_PAUSE", 0)
    return Node(tmp_path, monkeypatch)
