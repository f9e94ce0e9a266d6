"""Who may read the exporter. DNS is a stand-in, and every request stays on loopback."""

import ipaddress
import socket
import threading

import pytest
from ansible_collections.gpuyard.cluster.plugins.module_utils.cluster.metrics import access, cluster, polling
from ansible_collections.gpuyard.cluster.plugins.module_utils.cluster.metrics.access import AllowList
from ansible_collections.gpuyard.cluster.plugins.module_utils.cluster.metrics.server import Exporter, Server
from ansible_collections.gpuyard.cluster.plugins.module_utils.common.errors import GpuyardError
from ansible_collections.gpuyard.cluster.plugins.plugin_utils.cluster.features import metrics
from ansible_collections.gpuyard.cluster.plugins.plugin_utils.cluster.features.feature import Place
from ansible_collections.gpuyard.cluster.plugins.plugin_utils.cluster.playbook.variables import validated
from hypothesis import given, settings
from hypothesis import strategies as st

GROUPS = {"slurm_controller": ["head"], "slurm_login": ["door"], "slurm_compute": ["a1", "a2"]}


def config_of(host, part, groups=GROUPS, allow=None):
    variables = validated({"gpuyard_metrics": True, **({"gpuyard_metrics_allow": allow} if allow else {})})
    return metrics.for_host(variables, Place(host, [part], groups, addresses={"head": "192.0.2.1"}))["config"]


@pytest.fixture
def dns(monkeypatch):
    """For each name: its addresses, an error's number, or an event to wait for."""
    answers = {}

    def getaddrinfo(name, port, type):
        answer = answers[name]
        if isinstance(answer, threading.Event):
            answer.wait()
            return []
        if isinstance(answer, int):
            raise socket.gaierror(answer, "no answer")
        return [(0, 0, 0, "", (address, 0)) for address in answer]

    monkeypatch.setattr(socket, "getaddrinfo", getaddrinfo)
    return answers


def test_only_loopback_and_those_listed_are_allowed(dns, capsys):
    dns["head"] = ["192.0.2.1", "192.0.2.9", "fe80::1%eth0"]
    allowed = AllowList(["head", "198.51.100.7/24", "2001:db8::/64", "::ffff:203.0.113.5"])
    allowed.refresh()

    listed = ["127.0.0.1", "::1", "::ffff:127.0.0.1", "::ffff:192.0.2.9", "fe80::1%ib0", "198.51.100.200"]
    assert all(map(allowed.allows, [*listed, "2001:db8::5", "203.0.113.5"]))
    assert not any(map(allowed.allows, ["192.0.2.2", "::ffff:192.0.2.2", "2001:db8:1::5", "::192.0.2.1"]))
    assert capsys.readouterr().err.count("192.0.2.2 may not read") == 1


def test_a_name_follows_dns_and_outlasts_its_outage(dns):
    allowed, seen = AllowList(["head"]), []
    for dns["head"] in (["192.0.2.1"], socket.EAI_AGAIN, ["192.0.2.2"], socket.EAI_NONAME):
        allowed.refresh()
        seen.append([each for each in ("192.0.2.1", "192.0.2.2") if allowed.allows(each)])

    assert seen == [["192.0.2.1"], ["192.0.2.1"], ["192.0.2.2"], []]


def test_a_name_that_hangs_keeps_no_other_host_out(dns, monkeypatch):
    monkeypatch.setattr(access, "_FIRST_LOOK_UP", 0.01)
    dns.update(slow=threading.Event(), head=["192.0.2.1"])
    allowed = AllowList(["slow", "head"])
    looking = threading.Thread(target=allowed.refresh)
    looking.start()
    try:
        assert any(allowed.allows("192.0.2.1") for _ in range(6000)) and not allowed.allows("192.0.2.2")
    finally:
        dns["slow"].set()
        looking.join()


@settings(derandomize=True, max_examples=40, deadline=None)
@given(st.ip_addresses(v=4), st.ip_addresses(v=4))
def test_a_mapped_address_is_judged_as_its_own(listed, client):
    allowed = AllowList([str(listed)])

    assert allowed.allows(f"::ffff:{listed}")
    assert allowed.allows(f"::ffff:{client}") == (client == listed or client.is_loopback)


def test_a_stranger_gets_only_the_refusal_and_a_host_is_known_by_any_of_its_addresses(monkeypatch):
    monkeypatch.setattr(ipaddress.IPv4Address, "is_loopback", False)
    monkeypatch.setattr(polling, "_OTHER_ADDRESS_TIMEOUT", 60)
    exporter = Exporter({**config_of("head", "controller"), "allow": ["127.0.0.3"]})
    monkeypatch.setattr(exporter, "data", lambda path: {"jobs": []})
    with Server(exporter, ("127.0.0.1", 0)) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            monkeypatch.setattr(polling, "own_addresses", lambda: ["127.0.0.2"])
            for path in ("/metrics", "/use", "/jobs/a1"):
                with pytest.raises(GpuyardError, match=r"403: 127.0.0.1 may not .* gpuyard_metrics_allow, and run"):
                    polling.fetch(*server.server_address, path, 60)
            monkeypatch.setattr(polling, "own_addresses", lambda: ["::1", "127.0.0.2", "127.0.0.3"])

            assert polling.fetch(*server.server_address, "/jobs/a1", 60) == {"format": 1, "jobs": []}
        finally:
            server.shutdown()


def test_a_new_node_changes_only_the_controllers_list():
    grown = {**GROUPS, "slurm_compute": ["a1", "a2", "a3"]}

    assert config_of("a1", "compute", grown) == config_of("a1", "compute")
    assert config_of("a1", "compute", allow=["prom"])["allow"] == ["a1", "192.0.2.1", "head", "door", "prom"]
    assert config_of("head", "controller", grown)["allow"] == ["192.0.2.1", "head", "door", "a1", "a2", "a3"]


@pytest.mark.parametrize("entry", ["", "*", "10.0.0.300", "10.1", "10.0.0.0/33", "prom:9090", "http://prom", "a b"])
def test_what_is_no_name_address_or_network_is_refused(entry):
    with pytest.raises(GpuyardError, match="gpuyard_metrics_allow: found"):
        config_of("a1", "compute", allow=[entry])


@pytest.mark.parametrize(
    ("storage", "trouble", "value"), [("none", "", None), ("slurmdbd", "", "1"), ("slurmdbd", "x", "0")]
)
def test_the_database_has_a_metric_where_there_is_one(monkeypatch, storage, trouble, value):
    monkeypatch.setattr(cluster, "read_settings", lambda: {"accountingstoragetype": f"accounting_storage/{storage}"})
    monkeypatch.setattr(cluster, "database_trouble", lambda: trouble)
    exporter = Exporter(config_of("head", "controller"))
    exporter.readings[1].refresh()

    assert dict(line.split(" ", 1) for line in exporter.metrics().splitlines()).get("gpuyard_slurmdbd_up") == value
