"""A lost cluster.json is made anew, and no loss of hardware is accepted with it."""

import pytest
from ansible_collections.gpuyard.cluster.plugins.module_utils.cluster.control.store import Stored
from ansible_collections.gpuyard.cluster.plugins.module_utils.cluster.host.files import NODE_FILE
from ansible_collections.gpuyard.cluster.plugins.module_utils.common.errors import GpuyardError

from tests.unit.cluster.machines import A100, A100_LESS_ONE, CPU
from tests.unit.cluster.site import running


@pytest.fixture
def site():
    partitions = [{"name": "gpu"}, {"name": "long", "nodes": ["n1"]}]
    return running(
        variables={"slurm_extra_files": {"x.conf": "1\n"}, "slurm_partitions": partitions}, n1=A100, n2=A100, n3=CPU
    )


def test_it_comes_back_as_it_was_and_no_daemon_is_touched(site):
    before, site.stored = site.stored, Stored()
    site.submit("n1")
    assert "record is lost, and is rebuilt" in site.words() and "is new" not in site.words()

    site.run()

    assert (site.stored, site.restarted, [step.transition.slurmctld for step in site.steps]) == (before, [], ["keep"])


@pytest.mark.parametrize("killed", [False, True])
def test_a_lost_gpu_stays_lost(site, killed):
    site["n2"].machine = A100_LESS_ONE
    site.run().stored = Stored()
    if killed:
        site.apply(site.plan().step([]), until="begin")

    site.run()

    assert site.drained["n2"].startswith("gpuyard hardware: GPU") and site.nodes["n2"].gres == "gpu:a100:4"


def test_a_node_without_its_own_record_answers_for_what_slurm_conf_gives_it(site):
    site.stored, site["n2"].machine = Stored(), A100_LESS_ONE
    del site["n2"].disk[str(NODE_FILE)]

    with pytest.raises(GpuyardError, match=r"n2: it has 3 GPUs, and slurm\.conf gives it 4"):
        site.run()
    assert site.run(gpuyard_accept_hardware=["n2"]).nodes["n2"].gres == "gpu:a100:3"


@pytest.mark.parametrize("limited", [False, True])
def test_a_node_that_cannot_be_asked_is_not_removed(site, limited):
    site.stored = Stored()
    site.limit, site.unreachable = (["head", "n1", "n3"], set()) if limited else (None, {"n2"})

    with pytest.raises(GpuyardError, match=r"n2 is in the present slurm\.conf, but out of reach"):
        site.run()
