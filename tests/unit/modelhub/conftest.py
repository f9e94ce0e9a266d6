import os

import pytest

from gpuyard.formats.pipelines.modelhub import http
from tests.support.modelhub import serve


@pytest.fixture(autouse=True)
def _no_pauses_and_no_real_service(monkeypatch):
    monkeypatch.setattr(http, "PAUSES_S", (0,) * len(http.PAUSES_S))
    for name in list(os.environ):
        if name.startswith("MODELHUB_") or name.endswith("CLIENT_ID"):
            monkeypatch.delenv(name)


@pytest.fixture
def service():
    with serve() as service:
        yield service
