import os

import pytest
from ansible_collections.gpuyard.cluster.plugins.module_utils.common import retries

from tests.support.modelhub import serve


@pytest.fixture(autouse=True)
def _no_pauses_and_no_real_service(monkeypatch):
    monkeypatch.setattr(retries, "FIRST_PAUSE_S", 0)
    for name in list(os.environ):
        if name.startswith("MODELHUB_") or name.endswith("CLIENT_ID"):
            monkeypatch.delenv(name)


@pytest.fixture
def service():
    with serve() as service:
        yield service
