"""MpiDefault is PMIx once that loads on every host."""

import pytest
from ansible_collections.gpuyard.cluster.plugins.module_utils.common.errors import GpuyardError

from gpuyard.lab.simulation import Card, Machine
from tests.unit.cluster.site import Site

MACHINE = Machine((Card("t4"),))


def site_where_it_loads(*hosts, version="24.11.5"):
    site = Site(version, n1=MACHINE, n2=MACHINE)
    for name, host in site.hosts.items():
        host.survey["pmix"] = name in hosts
    return site


def default_of(site):
    return site.config.settings.get("mpidefault")


def test_it_waits_for_the_last_host_and_restarts_an_old_slurmd_to_load_it():
    site = site_where_it_loads("head", "n1", version="22.05.8").run()
    assert default_of(site) is None

    site["n2"].survey["pmix"] = True
    site.run()

    assert default_of(site) == "pmix" and {"n1", "n2"} <= set(site.restarted)


def test_a_host_that_is_out_of_reach_neither_turns_it_on_nor_off():
    site = site_where_it_loads("head", "n1").run()
    site.unreachable = {"n2"}
    assert default_of(site.run()) is None

    site.unreachable, site["n2"].survey["pmix"] = set(), True
    site.run()
    site.unreachable = {"n2"}

    assert default_of(site.run()) == "pmix"


def test_a_node_that_cannot_load_the_default_is_refused_unless_the_admin_chooses_one():
    site = site_where_it_loads("head", "n1", "n2").run()
    site.add("n3", MACHINE)
    site["n3"].survey["pmix"] = False

    with pytest.raises(GpuyardError, match="n3: Slurm cannot load PMIx"):
        site.run()
    assert default_of(site.run(slurm_conf_extra={"MpiDefault": "pmi2"})) == "pmi2"
