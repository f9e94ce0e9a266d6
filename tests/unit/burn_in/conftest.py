import pytest
from ansible_collections.gpuyard.cluster.plugins.plugin_utils.burn_in import running


@pytest.fixture(autouse=True)
def no_rereading(monkeypatch):
    monkeypatch.setattr(running, "REREAD_PAUSES_S", ())
