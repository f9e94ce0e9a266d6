import json
import threading
from dataclasses import asdict

import pytest
from ansible_collections.gpuyard.cluster.plugins.module_utils.hardware import snapshot
from ansible_collections.gpuyard.cluster.plugins.module_utils.hardware.detect import detect
from ansible_collections.gpuyard.cluster.plugins.module_utils.hardware.model import hardware_from_dict
from ansible_collections.gpuyard.cluster.plugins.module_utils.hardware.peers import NO_ANSWER, port_losses
from ansible_collections.gpuyard.cluster.plugins.module_utils.hardware.ports import read_port
from ansible_collections.gpuyard.cluster.plugins.module_utils.hardware.snapshot import PCI, RDMA, Snapshot
from click.testing import CliRunner
from hypothesis import given
from hypothesis import strategies as st

from gpuyard.cli.detect import detect as detect_command
from gpuyard.cli.detect import snapshot as snapshot_command
from tests.unit.hardware.bench import Bench

DOWN = {"state": "1: DOWN", "phys_state": "2: Polling", "rate": "10 Gb/sec (4X SDR)"}
INIT = {"state": "2: INIT"}
SLOW = {"rate": "200 Gb/sec (4X HDR)"}


def adapter(name, address, board="MT_0000000838", **changes):
    port = {"state": "4: ACTIVE", "phys_state": "5: LinkUp", "rate": "400 Gb/sec (4X NDR)", "link_layer": "InfiniBand"}
    files = {f"ports/1/{key}": text for key, text in (port | changes).items()}
    files |= {"board_id": board, "device/uevent": f"PCI_ID=15B3:1021\nPCI_SLOT_NAME={address}"}
    return {f"{RDMA}/{name}/{path}": f"{text}\n" for path, text in files.items()}


def server(*others, third=None):
    """Eight GPUs, and an adapter for each."""
    files = {}
    for n in range(8):
        files |= {f"{PCI}/0000:{n}1:00.0/vendor": "0x10de", f"{PCI}/0000:{n}1:00.0/class": "0x030200"}
        files |= adapter(f"mlx5_{n}", f"0000:{n}2:00.0", **(third or {} if n == 3 else {}))
    return detect(Snapshot(files | {path: text for other in others for path, text in other.items()}))


def said(hardware):
    return [problem.message.split(". ")[0] for problem in hardware.port_problems]


@pytest.fixture
def bench(tmp_path, monkeypatch):
    return Bench(tmp_path, monkeypatch)


@pytest.mark.parametrize(
    ("fault", "words"),
    [
        (DOWN, "is down (Polling)"),
        (SLOW, "runs at 200 of 400 Gb/s"),
        ({"rate": "2.5 Gb/sec (1X SDR)"}, "runs at 2.5 of 400 Gb/s"),
        (INIT, "has a link but no subnet manager (INIT)"),
    ],
)
def test_a_port_that_lags_behind_its_peers_is_named(fault, words):
    assert said(server(third=fault)) == [f"port mlx5_3:1 {words}"]


@pytest.mark.parametrize(
    "others",
    [
        [adapter(f"second{n}", f"0000:{n}2:00.1", **DOWN) for n in range(8)],
        [adapter("storage", "0000:a0:00.0", "MT_0000000834", **SLOW)],
        [adapter("same_model_for_storage", "0000:a0:00.0", **SLOW), adapter("spare", "0000:a1:00.0", **DOWN)],
        [adapter("ethernet", "0000:a0:00.0", link_layer="Ethernet", rate="25 Gb/sec (1X EDR)")],
        [adapter("vf", "0000:a0:00.0", **DOWN), {f"{RDMA}/vf/device/physfn/vendor": "0x15b3"}],
        [adapter("bridge", "0000:a0:00.0", **INIT), {f"{RDMA}/bridge/device/vpd": "SW_MNG"}],
        [adapter("smi0", "0000:02:00.0", **SLOW)],
        [adapter("rxe0", "", **DOWN)],
    ],
)
def test_ports_of_another_purpose_raise_no_alarm_and_hide_none(others):
    assert said(server(*others)) == []
    assert "port mlx5_3:1 is down (Polling)" in said(server(*others, third=DOWN))


def test_without_a_subnet_manager_every_port_is_named():
    hardware = detect(Snapshot(adapter("a", "0000:02:00.0", **INIT) | adapter("b", "0000:03:00.0", **INIT)))

    assert len(said(hardware)) == 2


@pytest.mark.parametrize("rate", ["", "0 GB/sec", "0 Gb/sec (4X)"])
def test_an_unknown_rate_is_not_a_slow_one(rate):
    hardware = server(third={"rate": rate})

    assert (hardware.ports[3].rate_gbps, said(hardware)) == (None, [])


def test_a_port_is_known_by_its_slot_or_else_by_its_name():
    recorded = detect(Snapshot(adapter("mlx5_0", "0000:02:00.0"))).ports

    assert port_losses(recorded, detect(Snapshot(adapter("ibp2s0", "0000:02:00.0")))) == []
    assert port_losses(recorded, detect(Snapshot(adapter("mlx5_0", "0101:00:00.0")))) == []
    assert port_losses(recorded, detect(Snapshot())) == ["port mlx5_0:1 (0000:02:00.0) is missing"]


def test_a_port_that_takes_a_lost_one_s_name_does_not_hide_the_loss():
    recorded = detect(Snapshot(adapter("mlx5_0", "0000:02:00.0") | adapter("mlx5_1", "0000:03:00.0"))).ports

    assert len(port_losses(recorded, detect(Snapshot(adapter("mlx5_0", "0000:03:00.0"))))) == 1


def plug(bench, path, numa, name=None, **changes):
    """Lay out a GPU, or the adapter `name`, with links as the kernel does."""
    home, address = bench.root / "sys/devices" / path, path.rpartition("/")[2]
    ids = {"vendor": "0x15b3", "class": "0x020700"} if name else {"vendor": "0x10de", "class": "0x030200"}
    bench.write({f"sys/devices/{path}/{key}": text for key, text in (ids | {"numa_node": f"{numa}\n"}).items()})
    for link in (f"{PCI}/{address}", *([f"{RDMA}/{name}/device"] if name else [])):
        (bench.root / link).parent.mkdir(parents=True, exist_ok=True)
        (bench.root / link).symlink_to(home)
    bench.write(adapter(name, address, **changes) if name else {})
    return home


def test_the_nearest_gpu_goes_by_bridges_and_then_by_numa_node(bench):
    switch = "pci0000:10/0000:10:01.0/0000:11:00.0"
    plug(bench, f"{switch}/0000:12:00.0/0000:13:00.0", 0)
    plug(bench, "pci0000:10/0000:10:02.0/0000:1b:00.0", 0)
    plug(bench, "pci0000:80/0000:80:01.0/0000:81:00.0", 1)
    plug(bench, f"{switch}/0000:12:01.0/0000:1a:00.0", 0, "a")
    plug(bench, "pci0000:80/0000:80:02.0/0000:82:00.0", 1, "b")
    plug(bench, "pci0000:90/0000:90:01.0/0000:91:00.0", 1, "c")
    plug(bench, "pci0000:a0/0000:a0:01.0/0000:a1:00.0", -1, "d")

    ports = detect(snapshot.take_snapshot(bench.root, ports=True)).ports

    assert [(port.nearest_gpu, port.gpu_path) for port in ports] == [
        ("0000:13:00.0", "switch"),
        ("0000:81:00.0", "host_bridge"),
        ("0000:81:00.0", "numa"),
        (None, None),
    ]


def test_management_ports_and_virtual_functions_are_told_from_sysfs(bench):
    (plug(bench, "pci0000:00/0000:05:00.0", 0, "a") / "vpd").write_bytes(b"\x82\xffSN secret VA SMDL=SW_MNG")
    plug(bench, "pci0000:00/0000:05:00.1", 0, "b")
    physical = plug(bench, "pci0000:00/0000:06:00.0", 0, "c")
    (plug(bench, "pci0000:00/0000:06:00.2", 0, "d") / "physfn").symlink_to(physical)

    taken = snapshot.take_snapshot(bench.root, ports=True)

    assert [port.use for port in detect(taken).ports] == ["management", "management", "network", "virtual"]
    assert "secret" not in str(taken)


def test_detect_names_a_bad_port_and_still_exits_with_0_also_from_a_snapshot(bench):
    for n in range(3):
        bench.write(adapter(f"mlx5_{n}", f"0000:{n}2:00.0", **(SLOW if n == 2 else {})))
    run = CliRunner().invoke
    table = run(detect_command, ["--root", str(bench.root)])
    saved = run(snapshot_command, ["--root", str(bench.root)]).stdout

    data = json.loads(run(detect_command, ["--snapshot", "-", "--format", "json"], input=saved).stdout)

    assert table.exit_code == 0 and "Problem: port mlx5_2:1 runs at 200 of 400 Gb/s." in table.stderr
    assert "mlx5_2:1  0000:22:00.0  InfiniBand  ACTIVE  LinkUp    200 Gb/s" in table.stdout
    assert (data["problems"], data["port_problems"][0]["pci_address"]) == ([], "0000:22:00.0")
    assert asdict(hardware_from_dict(data)) == data
    assert bench.detect().ports == [], "ports are read only on request"


def test_an_adapter_that_hangs_is_named_as_such(bench, monkeypatch):
    over = threading.Event()
    monkeypatch.setattr(snapshot, "_DRIVER_TIMEOUT", 0.01)
    monkeypatch.setattr(snapshot, "_read", lambda root, patterns: over.wait() and {})

    found = detect(Snapshot(snapshot.read_adapters(bench.root)))
    over.set()

    assert port_losses(server().ports, found) == said(found) == [NO_ANSWER]


_FILES = ["board_id", "device/uevent", "device/path", "device/numa_node", "ports/1/state", "ports/1/rate"]


@given(st.dictionaries(st.sampled_from(_FILES), st.text(max_size=30)))
def test_any_text_gives_a_printable_port(files):
    port = read_port("a", "1", {"device/uevent": "PCI_SLOT_NAME=0000:02:00.0"} | files, {"0000:01:00.0": {}})

    assert all(str(value).isprintable() for value in vars(port).values())
