"""What a sweep asks of Slurm."""

import pytest
from ansible_collections.gpuyard.cluster.plugins.module_utils.common.errors import GpuyardError

from gpuyard.client.client import Client
from gpuyard.core.run import Array, Job, Resources, Run, Target
from tests.support import sweep_graph

pytestmark = pytest.mark.slow

TARGET = Target(host="controller")
SMALL = Resources(memory_mib=100)


@pytest.fixture
def client(gpuyard, monkeypatch):
    monkeypatch.setenv("GPUYARD_SSH", gpuyard.ssh)
    return Client(gpuyard.home)


def test_jobs_share_folders_and_a_run_continues_another(client, tmp_path):
    sweep_graph.check_sharing_and_continuing(client, TARGET, tmp_path, resources=SMALL)


def test_a_cancel_stops_what_waits_for_any_end(client):
    sweep_graph.check_that_a_cancel_stops_what_waits_for_any_end(client, TARGET, resources=SMALL)


def test_an_array_above_the_sites_limit_is_refused_with_that_limit(client):
    limit = client.array_limit(TARGET)
    job = Job("many", ("true",), resources=SMALL, array=Array(limit + 1))

    with pytest.raises(GpuyardError, match=f"this cluster takes {limit:,} in one"):
        client.submit(Run("many", (job,)), TARGET)


def test_a_run_goes_on_without_an_incidental_job_that_slurm_refuses(client):
    greedy = Job("notify", ("true",), resources=Resources(gpus_per_node=99), after_any=("work",), incidental=True)

    status = client.wait(client.submit(Run("two", (Job("work", ("true",), resources=SMALL), greedy)), TARGET))

    assert status.state == "succeeded"
    assert [task.state for task in status.tasks] == ["succeeded", "failed"]


def test_the_same_runs_as_plain_processes_over_ssh(client, tmp_path):
    sweep_graph.check_sharing_and_continuing(client, Target("local", "controller"), tmp_path)
