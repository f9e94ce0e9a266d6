import json
from dataclasses import asdict, replace

import pytest
from ansible_collections.gpuyard.cluster.plugins.module_utils.cluster.node import boot
from ansible_collections.gpuyard.cluster.plugins.module_utils.cluster.node.reasons import HARDWARE
from ansible_collections.gpuyard.cluster.plugins.module_utils.common.errors import GpuyardError
from ansible_collections.gpuyard.cluster.plugins.module_utils.hardware.detect import detect
from ansible_collections.gpuyard.cluster.plugins.module_utils.hardware.model import hardware_from_dict
from ansible_collections.gpuyard.cluster.plugins.module_utils.hardware.peers import port_losses
from ansible_collections.gpuyard.cluster.plugins.module_utils.hardware.snapshot import Snapshot, take_snapshot
from ansible_collections.gpuyard.cluster.plugins.plugin_utils.cluster.features import fabric
from ansible_collections.gpuyard.cluster.plugins.plugin_utils.cluster.features.feature import Place

from gpuyard.lab.description import read_description
from gpuyard.lab.simulation import Machine, files
from tests.unit.cluster.machines import CPU
from tests.unit.cluster.site import Site
from tests.unit.node.conftest import node  # noqa: F401

GOOD = "400 400"
IS_DOWN = "port mlx5_1:1 is down (Polling)"


def seen(ports):
    return detect(Snapshot(files(replace(CPU, ports=tuple(ports.split())))))


class Cabled(Site):
    def __init__(self, on=True, **nodes):
        super().__init__(variables={"gpuyard_fabric": on}, **dict.fromkeys(nodes, CPU))
        self.ports = nodes

    def situation(self):
        situation = super().situation()
        for name in self.ports.keys() & situation.hosts.keys():
            host, part = situation.hosts[name], fabric.for_host(self._variables(name), Place(name, ["compute"]))
            situation.hosts[name] = replace(
                host,
                survey=replace(host.survey, hardware=asdict(seen(self.ports[name]))),
                settings=replace(host.settings, features={"fabric": part} if part else {}),
            )
        return situation

    def faults(self):
        """What each node's health check finds, by the file that site.yml gave it."""
        found = {}
        for name, ports in self.ports.items():
            recorded = hardware_from_dict(json.loads(self[name].disk["/etc/gpuyard/node.json"])["hardware"])
            if phrases := port_losses(recorded.ports, seen(ports)):
                found[name] = phrases
        return found


@pytest.fixture
def watched(node):  # noqa: F811
    node.simulate(ports=("400", "400", "down")).accept()
    config = json.loads(node.config.read_text())
    node.config.write_text(json.dumps(config | {"hardware": asdict(detect(take_snapshot(node.root, ports=True)))}))
    return node


@pytest.mark.parametrize(
    ("port", "words"),
    [("down", "is down (Polling)"), ("100", "runs at 100 of 400 Gb/s"), ("missing", "(0000:3c:00.0) is missing")],
)
def test_a_bad_port_drains_the_node_until_it_is_mended(watched, port, words):
    drained = watched.simulate(ports=("400", port, "down")).after("health")

    assert drained == ("IDLE+DRAIN", f"{HARDWARE}port mlx5_1:1 {words}")
    assert watched.simulate(ports=("400", "400", "down")).after("health") == ("IDLE", "")


def test_a_node_with_no_ports_on_record_is_not_judged_by_them(node):  # noqa: F811
    node.simulate(ports=("400", "400", "400")).accept()

    assert node.simulate(ports=("400", "400", "down")).after("health") == ("IDLE", "")


def test_a_boot_waits_for_the_links(watched, monkeypatch):
    watched.simulate(ports=("400", "init", "down"))
    monkeypatch.setattr(boot, "_PAUSE", 0.123)
    sleep = boot.time.sleep
    monkeypatch.setattr("time.sleep", lambda s: watched.simulate(ports=("400", "400")) if s == 0.123 else sleep(s))

    assert watched.after("boot") == watched.after("health") == ("IDLE", "")


def test_while_the_part_is_off_nothing_of_ports_is_stored():
    site = Cabled(on=False, a=GOOD, b=GOOD, c="400 down").run()

    assert not [key for key in site.stored.nodes["c"]["hardware"] if "port" in key]
    assert (site.faults(), site.drained, site.plan().rounds()) == ({}, {}, [])


def test_turning_it_on_and_off_restarts_nothing():
    site = Cabled(on=False, a=GOOD, b=GOOD).run()
    before = site.stored

    site.run(gpuyard_fabric=True)

    assert (site.restarted, site.drained, site.plan().rounds()) == ([], {}, [])
    assert len(site.stored.nodes["a"]["hardware"]["ports"]) == 2
    assert site.run(gpuyard_fabric=False).stored == before


@pytest.mark.parametrize(
    ("nodes", "faults"),
    [
        ([GOOD, GOOD, "400 down"], [IS_DOWN]),
        ([GOOD, GOOD, "400 200"], ["port mlx5_1:1 runs at 200 of 400 Gb/s"]),
        (["400 400 400", "400 down 400"], [IS_DOWN]),
        (["400 down 400"], [IS_DOWN]),
        ([GOOD, "400 down"], None),
        (["400 down 400"] * 3, None),
        (["400 200 400"] * 2, None),
        (["init init"] * 3, None),
    ],
)
def test_a_new_node_is_held_to_its_peers(nodes, faults):
    site = Cabled(**{f"n{number}": ports for number, ports in enumerate(nodes)}).run()

    assert site.faults() == ({f"n{len(nodes) - 1}": faults} if faults else {})
    assert ("gpuyard_accept_hardware" in site.words(), site.plan().rounds()) == (bool(faults), [])


def test_a_run_keeps_a_port_s_drain_until_the_port_is_mended_or_accepted():
    site = Cabled(a=GOOD, b=GOOD, c=GOOD).run()
    site.ports |= {"b": "400 down", "c": "400 down"}
    assert (site.run().drained, list(site.faults())) == ({}, ["b", "c"]), "only the health check has a cap"
    for name in "bc":
        site.take_out(name, HARDWARE + IS_DOWN)

    assert site.run().drained == dict.fromkeys("bc", HARDWARE + IS_DOWN)

    site.ports["b"] = GOOD
    site.run(gpuyard_accept_hardware=["c"])
    assert (site.drained, site.run().faults(), site.plan().rounds()) == ({}, {}, [])


def test_a_port_that_comes_up_later_is_watched_from_the_next_run():
    site = Cabled(a="init init", b="init init", c="init init").run()
    site.ports = {"a": GOOD, "b": GOOD, "c": "400 down"}

    assert site.run().faults() == {"c": [IS_DOWN]}


def test_faster_nodes_that_join_drain_nobody_and_are_peers_from_out_of_reach():
    site = Cabled(a="200 200").run()
    for name, ports in {"b": GOOD, "c": GOOD, "d": "400 down"}.items():
        site.add(name, CPU)
        site.ports[name] = ports
        site.limit = ["head", name] if name == "d" else None
        site.run()

    assert site.faults() == {"d": [IS_DOWN]}


@pytest.mark.parametrize("ignore", ["mlx5_1", "mlx5_1:1", "0000:3C:*"])
def test_an_ignored_port_never_counts(ignore):
    site = Cabled(a=GOOD).run()
    site.ports["a"] = "400 down"

    assert site.run(gpuyard_fabric_ignore=[ignore]).faults() == {}


def test_a_port_is_ignored_under_its_new_name():
    site = Cabled(a=GOOD).run()
    site.stored.nodes["a"]["hardware"]["ports"][1]["name"] = "before_udev:1"
    site.ports["a"] = "400 down"

    assert site.run(gpuyard_fabric_ignore=["mlx5_1"]).faults() == {}


def test_bad_input_is_refused_by_name(tmp_path):
    with pytest.raises(GpuyardError, match='gpuyard_fabric_ignore: found "a b"'):
        fabric.for_host({"gpuyard_fabric": True, "gpuyard_fabric_ignore": ["a b"]}, Place("a", ["compute"]))
    with pytest.raises(GpuyardError, match='"300" is not a simulated port'):
        Machine(ports=("300",))
    nodes = "[{name: head, groups: [slurm_controller]}, {name: a, ports: [400, Down]}]"
    (tmp_path / "lab.yml").write_text(f"nodes: {nodes}\n")
    assert read_description(tmp_path / "lab.yml").nodes[1].machine().ports == ("400", "down")


def test_nodes_that_join_with_more_cables_drain_nobody():
    site = Cabled(a="400 down", b="400 down").run()
    for name in "cde":
        site.add(name, CPU)
        site.ports[name] = GOOD

    assert site.run().faults() == site.run().faults() == {}


def test_a_node_that_was_recorded_with_no_link_at_all_is_still_held_to_its_peers():
    site = Cabled(a="down down", b="down down", c="down down").run()
    site.ports |= {"a": GOOD, "b": GOOD, "c": "400 down"}

    assert site.run().faults() == {"c": [IS_DOWN]}
