import pytest

from gpuyard.burn_in import runner


@pytest.fixture(autouse=True)
def no_rereading(monkeypatch):
    monkeypatch.setattr(runner, "REREAD_PAUSES_S", ())
