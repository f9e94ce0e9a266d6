"""The exporter on simulated machines, and what the monitor makes of it."""

import json
import re
import threading
from dataclasses import asdict, replace

import pytest
from ansible_collections.gpuyard.cluster.plugins.module_utils.cluster.health import reading, report
from ansible_collections.gpuyard.cluster.plugins.module_utils.cluster.health.check import examine
from ansible_collections.gpuyard.cluster.plugins.module_utils.cluster.health.finding import FAULT, Finding
from ansible_collections.gpuyard.cluster.plugins.module_utils.cluster.metrics import (
    cluster,
    main,
    node,
    polling,
    sampling,
)
from ansible_collections.gpuyard.cluster.plugins.module_utils.cluster.metrics.exposition import Point, render
from ansible_collections.gpuyard.cluster.plugins.module_utils.cluster.metrics.sampling import Sample
from ansible_collections.gpuyard.cluster.plugins.module_utils.cluster.metrics.server import Exporter, Server
from ansible_collections.gpuyard.cluster.plugins.module_utils.cluster.node.config import load_config
from ansible_collections.gpuyard.cluster.plugins.module_utils.common.errors import GpuyardError
from ansible_collections.gpuyard.cluster.plugins.module_utils.hardware.detect import detect
from ansible_collections.gpuyard.cluster.plugins.module_utils.hardware.model import Gpu
from ansible_collections.gpuyard.cluster.plugins.module_utils.hardware.nvidia_query import parse_rows
from ansible_collections.gpuyard.cluster.plugins.module_utils.hardware.snapshot import take_snapshot
from ansible_collections.gpuyard.cluster.plugins.module_utils.slurm.gres import GresChoices
from ansible_collections.gpuyard.cluster.plugins.plugin_utils.cluster.features import metrics
from ansible_collections.gpuyard.cluster.plugins.plugin_utils.cluster.features.feature import Place
from ansible_collections.gpuyard.cluster.plugins.plugin_utils.cluster.playbook.variables import validated
from hypothesis import given, settings
from hypothesis import strategies as st

from gpuyard.lab import simulation
from gpuyard.lab.simulation import Card, Machine

FIRST, SECOND = "0000:18:00.0", "0000:3b:00.0"
GROUPS = {"slurm_controller": ["head"], "slurm_compute": ["a1", "a2"]}
ON = validated({"gpuyard_metrics": True})
TWO = [Gpu(address, "nvidia", "H100", "h100", address, []) for address in (FIRST, SECOND)]


@pytest.fixture
def machine(tmp_path, monkeypatch):
    """machine(*cards) lays out a node, and accepts its hardware the first time."""
    tool = tmp_path / "bin/nvidia-smi"
    tool.parent.mkdir()
    tool.write_text(simulation.nvidia_smi_script())
    tool.chmod(0o755)
    monkeypatch.setenv("PATH", str(tool.parent))
    monkeypatch.setenv("GPUYARD_SIMULATED_ROOT", str(tmp_path))

    def lay_out(*cards):
        for path, text in simulation.files(Machine(cards)).items():
            (tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / path).write_text(text)
        if not (file := tmp_path / "node.json").exists():
            record = {"format": 1, "name": "a1", "root": str(tmp_path), "scontrol": "", "health": {"max_drained": 1}}
            file.write_text(json.dumps({**record, "hardware": asdict(detect(take_snapshot(tmp_path)))}))
        return node.read(file, GresChoices(), 300, None)

    return lay_out


def values(found, name, held=None):
    points = node.points(found, held)
    return {each.labels["gpu"]: each.value for each in points if each.name == name and each.value is not None}


def test_a_lost_card_has_no_figures_and_takes_none_from_its_neighbour(machine, tmp_path):
    (tmp_path / "load.json").write_text('{"1": {"percent": 87, "used_mib": 1024, "watts": 512.5}}')
    assert values(machine(Card("h100"), Card("h100")), "gpu_utilization_ratio") == {FIRST: 0, SECOND: 0.87}

    found = machine(Card("h100", state="fallen"), Card("h100"))

    assert values(found, "gpu_sample_success") == {FIRST: 0, SECOND: 1}
    assert values(found, "gpu_power_watts") == {SECOND: 512.5}
    assert values(found, "gpu_memory_used_bytes") == {SECOND: 2**30}
    assert [gpu and gpu["percent"] for gpu in node.use(found)["gpus"]] == [None, 87]
    (tmp_path / "HANG").touch()
    assert sampling.sample(found.gpus, tmp_path, timeout=0.05) == {}


def test_amd_cards_are_read_from_sysfs_and_health_from_the_check(machine, tmp_path):
    found = machine(Card("mi210"), Card("mi300x"))
    assert values(found, "gpu_power_watts") == {FIRST: 90, SECOND: 90}
    assert values(found, "gpu_healthy") == {}
    machine(Card("mi210"), Card("mi300x", state="ecc"))
    examine(tmp_path, load_config(tmp_path / "node.json").hardware, 30)
    (tmp_path / f"sys/bus/pci/devices/{FIRST}/gpu_busy_percent").write_text("55\n")
    (tmp_path / f"sys/bus/pci/devices/{SECOND}/gpu_busy_percent").unlink()

    found = node.read(tmp_path / "node.json", GresChoices(), 300, found)

    assert values(found, "gpu_utilization_ratio") == {FIRST: 0.55}
    assert found.idle_since == {}
    assert values(found, "gpu_healthy") == {FIRST: True, SECOND: False}
    assert values(replace(found, findings=[Finding(FAULT, "nvidia-smi hangs")]), "gpu_healthy") == {}
    assert report.recall(tmp_path, lifetime=-1) is None


def test_what_nvidia_smi_cannot_say_is_none():
    text = "00000000:3B:00.0, [N/A], 12, 81559, [Unknown Error]\nUnable to determine the device handle, a, b, c, d\n"

    rows = parse_rows(text, ["utilization.gpu", "memory.used", "memory.total", "power.draw"])

    assert {card: sampling.nvidia_sample(row) for card, row in rows.items()} == {SECOND: Sample(None, 12, 81559, None)}


@pytest.mark.parametrize(("model", "celsius", "mhz"), [("h100", 94, 345), ("mi300x", 104, 500)])
def test_heat_clocks_errors_and_findings_are_exported(machine, tmp_path, monkeypatch, model, celsius, mhz):
    monkeypatch.setattr(reading, "_PAUSE", 0)
    recorded = machine(Card(model), Card(model))
    machine(Card(model, state="low_power"), Card(model, state="throttled"))
    examine(tmp_path, load_config(tmp_path / "node.json").hardware, 30)

    found = node.read(tmp_path / "node.json", GresChoices(), 300, recorded)

    assert values(found, "gpu_temperature_celsius") == {FIRST: 41, SECOND: celsius}
    assert values(found, "gpu_clock_hertz")[SECOND] == mhz * 1e6
    assert values(found, "gpu_errors") == {FIRST: 0, SECOND: 0}
    assert values(found, "gpu_healthy") == {FIRST: True, SECOND: False}
    text = render(node.points(found, None))
    assert f'gpu="{SECOND}",severity="fault",action="inspect",cause="GPU {SECOND} is slowed by heat"}} 1' in text
    assert f'gpu="{FIRST}",severity="warning"' in text
    assert (f'gpu="{SECOND}",reason="hw_thermal_slowdown"}} 1' in text) == (model == "h100")


@pytest.mark.parametrize(("percents", "since"), [([0, 1, 0], 0), ([0, 40, 0], 2), ([0, None, 0], 2), ([0, None], None)])
def test_idle_means_that_every_sample_said_so(percents, since):
    idle = {}
    for now, percent in enumerate(percents):
        idle = sampling.idle_since(idle, {FIRST: Sample(percent)}, now, TWO)

    assert idle.get(FIRST) == since


def test_a_job_is_idle_on_its_own_gpu_and_for_no_longer_than_it_has_run():
    samples = {FIRST: Sample(99), SECOND: Sample(0)}
    found = node.Node("a1", False, TWO, TWO, samples, {SECOND: 0}, 5000, None)
    held = {"gpus": 2, "jobs": [{"id": "7_2", "user": "ada", "seconds": 60, "indices": [1]}]}
    slices = [replace(gpu, profile="3g.40gb") for gpu in TWO]

    assert values(found, "gpu_job_idle_seconds", held) == {SECOND: 60}
    assert values(found, "gpu_job_info", {**held, "gpus": 3}) == {}
    assert values(replace(found, samples={}), "gpu_job_idle_seconds", held) == {}
    assert values(replace(found, scheduled=slices), "gpu_job_idle_seconds", held) == {}
    assert node.use(replace(found, scheduled=slices))["gpus"] == [None, None]


def test_the_controller_gives_states_drains_and_holders():
    nodes = "".join(
        f"NodeName={name} Arch=x\n   Gres=gpu:h100:2(S:0)\n   GresUsed=gpu:h100:{used}\n   State={state} Weight=1\n"
        f"   Reason={reason} [root@2026-01-01T00:00:00]\n"
        for name, used, state, reason in [
            ("a1", "1(IDX:1)", "MIXED+DRAIN", 'the "fan"'),
            ("a2", "0(IDX:N/A)", "IDLE+DRAIN", "gpuyard apply: x"),
        ]
    )
    details = "JobId=9 JobName=x JOB_GRES=gpu:h100:1 Nodes=a1 CPU_IDs=0 Mem=1 GRES=gpu:h100:1(IDX:1) MinCPUsNode=1\n"

    found = cluster.parse(nodes, [["9", "7", "2", "ada", "a1", "1:05"]], details)

    assert found.jobs == {"a1": [{"id": "7_2", "user": "ada", "seconds": 65, "indices": [1]}]}
    assert {
        'gpuyard_node_out_of_service{node="a1",kind="drained",reason="the \\"fan\\""} 1',
        'gpuyard_node_out_of_service{node="a2",kind="routine",reason="gpuyard apply: x"} 1',
        'gpuyard_node_gpus_allocated{node="a1"} 1',
        'gpuyard_node_gpus{node="a2"} 2',
    } <= set(render(cluster.points(found)).splitlines())
    assert list(cluster.points(None)) == [Point("slurm_up", {}, False)]


@settings(derandomize=True, max_examples=40, deadline=None)
@given(st.text('a"\\\nn{},é ='))
def test_a_label_arrives_unchanged(text):
    line = render([Point("node_state", {"state": text}, 1)]).split("\n", 2)[2]

    assert json.loads(re.fullmatch(r"gpuyard_node_state\{state=(.*)\} 1\n", line)[1]) == text


def test_a_reading_that_failed_or_is_old_is_none():
    answers = [1]
    fresh, old = polling.Reading(lambda _: answers.pop(), 1, 1000), polling.Reading(lambda _: 1, 1, -1)
    fresh.refresh()
    old.refresh()
    assert (fresh.get(), old.get()) == (1, None)
    fresh.refresh()

    assert fresh.get() is None


def test_only_a_node_that_answers_under_its_own_name_is_gathered(machine, tmp_path):
    machine(Card("mi210"))
    config = metrics.for_host(ON, Place("a1", ["compute"], GROUPS))["config"]
    exporter = Exporter(config, tmp_path / "node.json")
    assert exporter.metrics().endswith("\ngpuyard_node_sample_success 0\n")
    exporter.readings[0].refresh()
    with Server(exporter, ("127.0.0.1", 0)) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        asked = {**config, "port": server.server_address[1], "nodes": dict.fromkeys(["a1", "a2"], "127.0.0.1")}
        answer = main.gather(asked, patience=60)
        server.shutdown()
        with pytest.raises(GpuyardError, match="Choose another gpuyard_metrics_port"):
            Server(exporter, server.server_address)

    assert {name: each["gpus"][0]["watts"] for name, each in answer["nodes"].items()} == {"a1": 90}


def test_each_host_gets_what_it_needs():
    names = {"addresses": {"a2": "fd00::2"}, "node_names": {"a1": "gpu1"}}
    head, compute = (
        metrics.for_host(ON, Place(host, [part], GROUPS, **names))
        for host, part in (("head", "controller"), ("a1", "compute"))
    )

    assert head["targets"] == ["head:9809", "a1:9809", "[fd00::2]:9809"]
    assert head["config"]["nodes"] == {"gpu1": "a1", "a2": "fd00::2"}
    assert (compute["config"]["name"], compute["config"]["nodes"], compute["targets"]) == ("gpu1", {}, [])
    assert metrics.for_host(validated({}), Place("a1", ["compute"], GROUPS)) is None
    assert metrics.for_host(ON, Place("a1", ["compute"], GROUPS, baking=True)) is None
    with pytest.raises(GpuyardError, match="gpuyard_metrics_port: found 80"):
        metrics.for_host({**ON, "gpuyard_metrics_port": 80}, Place("a1", ["compute"], GROUPS))
