"""A VM's worker says why the task's script did not start the command."""

import pytest

from gpuyard.core.run import Run
from tests.services.test_gce import client, engine, outcomes, servers, sh, target, until  # noqa: F401


@pytest.mark.slow
def test_a_job_that_lacks_what_it_asked_for_says_so_in_its_status(client, target, engine):  # noqa: F811
    record = client.submit(Run("r", (sh("train", "true", venv="/no/such"),)), target)
    until(engine, lambda: not engine.vms)

    state, reason = outcomes(client, record)["train"]
    assert state == "failed" and "has no virtual environment at /no/such" in reason
