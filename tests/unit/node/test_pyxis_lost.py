import pytest
from ansible_collections.gpuyard.cluster.plugins.module_utils.cluster.containers.layout import (
    DROP_IN,
    PLUGSTACK,
    RECORD,
    TESTED_COPY,
    record_text,
)
from ansible_collections.gpuyard.cluster.plugins.module_utils.cluster.node.around_jobs import STOP_THE_JOB

from gpuyard.lab.simulation import Card

IDLE = ("IDLE", "")
DRAINED = ("IDLE+DRAIN", "gpuyard health: pyxis is not loaded, so jobs would run outside their containers")


@pytest.fixture
def lost(node):
    node.simulate(Card("a100")).accept(max_drained=0)
    node.write({TESTED_COPY[1:]: ""})
    return node


@pytest.mark.parametrize("command", ["pyxis", "health", "boot"])
def test_the_node_is_drained_whatever_the_cap_until_pyxis_is_back(lost, command):
    assert lost.after(command) == lost.after("health") == DRAINED

    lost.write({DROP_IN[1:]: ""})

    assert lost.after("health") == IDLE and lost.held


def test_with_the_health_check_off_the_start_of_slurmd_ends_the_drain(lost):
    lost.accept(max_drained=0, checked=False)
    assert lost.after("pyxis") == DRAINED

    lost.write({DROP_IN[1:]: ""})

    assert lost.after("pyxis") == IDLE


@pytest.mark.parametrize("reason", ["fan", "gpuyard hardware: a GPU is missing"])
def test_another_drain_outlasts_the_loss(lost, reason):
    lost.accept(checked=False)
    lost.slurm_has(n1=("IDLE+DRAIN", reason))
    lost.after("pyxis")

    lost.write({DROP_IN[1:]: ""})

    assert lost.after("pyxis") == ("IDLE+DRAIN", reason)


def test_a_node_that_missed_its_drain_stops_a_job_without_gpus(lost, monkeypatch):
    lost.slurm_has(away_for=1, n1=IDLE)
    assert (lost.run("pyxis"), lost.state()) == (1, IDLE)
    monkeypatch.setenv("SLURM_JOB_ID", "7")

    assert (lost.run("prolog"), lost.state()) == (STOP_THE_JOB, DRAINED)
    assert "pyxis is not loaded" in lost.slurm("to_jobs")[-1]


@pytest.mark.parametrize(
    ("text", "state"),
    [
        ("optional site.so\n", DRAINED),
        (f"# include {DROP_IN}\n", DRAINED),
        (f"optional site.so\ninclude {DROP_IN}\n", IDLE),
        ("include ./plugstack.conf.d/*.conf\n", IDLE),
        ("required /opt/spank_pyxis.so\n", IDLE),
    ],
)
def test_a_plugstack_conf_that_no_longer_leads_to_pyxis_is_a_loss(lost, text, state):
    lost.write({DROP_IN[1:]: "", RECORD[1:]: record_text(plugstack=PLUGSTACK), PLUGSTACK[1:]: text})

    assert lost.after("health") == state


def test_turning_pyxis_off_is_no_loss(lost):
    (lost.root / TESTED_COPY[1:]).unlink()

    assert lost.after("pyxis") == lost.after("health") == IDLE
