"""Planning thousands of nodes takes shortcuts for unchanged and for equal nodes. They change no result."""

import pytest
from ansible_collections.gpuyard.cluster.plugins.plugin_utils.cluster import describe, render

from tests.unit.cluster.machines import A100, A100_LESS_ONE, ALL
from tests.unit.cluster.site import Site, running

VARIABLES = [
    {},
    {"slurm_gres_gpu_type": "mine"},
    {"slurm_gres_enabled": False},
    {"slurm_node_options": {"Weight": 7}},
    {"slurm_host_address": "10.0.0.9"},
    {"slurm_compute_node_name": "other"},
]


@pytest.mark.parametrize("machine", ALL)
@pytest.mark.parametrize("variables", VARIABLES, ids=str)
def test_an_unchanged_node_is_described_as_it_would_be_in_full(machine, variables, monkeypatch):
    site = running(n1=machine, n2=machine, n3=A100)
    site["n2"].variables, site["n3"].machine = variables, A100_LESS_ONE
    situation = site.situation()
    assert describe._is_as_recorded(describe.stored_nodes(situation)["n1"], situation.hosts["n1"])
    quick = describe.describe(situation)

    monkeypatch.setattr(describe, "_is_as_recorded", lambda old, seen: False)

    assert quick == describe.describe(situation) and list(quick.lost) == ["n3"]


@pytest.mark.parametrize("variables", VARIABLES, ids=str)
def test_equal_nodes_get_the_lines_that_each_would_get_alone(variables, monkeypatch):
    site = Site(**{f"n{number}": machine for number, machine in enumerate([*ALL, *ALL, A100])})
    site[f"n{2 * len(ALL)}"].variables = variables
    quick = site.plan().goal.files.texts

    monkeypatch.setattr(render, "_kind", lambda name, node, kept: name)

    assert quick == site.plan().goal.files.texts
