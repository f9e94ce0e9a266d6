"""site.yml must not start a slurmctld that has lost its queue under running jobs, and must start any other."""

import pytest
from ansible_collections.gpuyard.cluster.plugins.module_utils.common.errors import GpuyardError

from tests.unit.cluster.machines import CPU
from tests.unit.cluster.site import Site, running


def stopped(state_lost, busy=True):
    site = running(n1=CPU, n2=CPU)
    if busy:
        site.submit("n1", partition="cpu")
    site["head"].units["slurmctld"] = []
    if state_lost:
        site.in_force = {}
    return site


def test_it_is_refused_while_a_node_runs_jobs():
    with pytest.raises(GpuyardError, match=r"n1: it runs jobs that this controller knows nothing of. Run restore"):
        stopped(state_lost=True).plan()


def test_it_is_refused_when_a_limit_hides_the_busy_node():
    site = stopped(state_lost=True)
    site.limit = ["head", "n2"]

    with pytest.raises(GpuyardError, match=r"n1: .*--limit"):
        site.plan()


def test_a_dead_node_does_not_hold_up_an_idle_cluster():
    site = stopped(state_lost=True, busy=False)
    site.unreachable = {"n2"}

    assert "active" in site.run()["head"].units["slurmctld"]


@pytest.mark.parametrize("limit", [None, ["head"]])
def test_a_stopped_slurmctld_that_has_its_queue_is_no_fault(limit):
    site = stopped(state_lost=False)
    site.limit = limit

    assert site.plan().situation.view.jobs is None


def test_a_first_install_may_be_limited():
    site = Site(n1=CPU, n2=CPU)
    site.limit = ["head", "n1"]

    assert list(site.run().nodes) == ["n1"]


def test_a_busy_cluster_can_be_taken_over():
    site = Site(n1=CPU)
    site.start_by_hand(running(n1=CPU).in_force)
    site.submit("n1", partition="cpu")

    assert site.run(slurm_takeover=True).stored.nodes.keys() == {"n1"}
