import os
import shutil
from pathlib import Path

import pytest
from ansible_collections.gpuyard.cluster.plugins.module_utils.hardware import snapshot
from ansible_collections.gpuyard.cluster.plugins.module_utils.hardware.compare import losses, moves
from ansible_collections.gpuyard.cluster.plugins.module_utils.hardware.model import Cpus, Hardware

from gpuyard.lab.simulation import MODELS, Card

FIRST, SECOND = "0000:18:00.0", "0000:3b:00.0"
MIG = Card("a100", mig=("3g.20gb", "1g.5gb"))


@pytest.mark.parametrize("model", MODELS)
def test_a_type_is_the_same_with_and_without_nvidia_smi(bench, model):
    with_tool = bench.simulate(Card(model)).detect()
    (bench.tools / "nvidia-smi").unlink()

    assert [gpu.type for gpu in with_tool.gpus + bench.detect().gpus] == [model.removesuffix("-80gb")] * 2
    assert with_tool.gpus[0].memory_mib == MODELS[model].memory_mib
    assert (with_tool.problems, with_tool.warnings, with_tool.simulated) == ([], [], True)


def test_mixed_cards_come_in_pci_order_with_their_own_minors(bench):
    found = bench.simulate(Card("h100", minor=2), Card("mi210"), Card("h100", minor=0), Card("l40s", minor=1)).detect()

    assert [(gpu.type, *gpu.devices, gpu.socket, gpu.links) for gpu in found.gpus] == [
        ("h100", "/dev/nvidia2", 0, [-1, 0, 18, 0]),
        ("mi210", "/dev/dri/renderD129", 0, [0, -1, 0, 0]),
        ("h100", "/dev/nvidia0", 1, [18, 0, -1, 0]),
        ("l40s", "/dev/nvidia1", 1, [0, 0, 0, -1]),
    ]
    assert (found.cpus, found.memory_mib, found.driver_version) == (Cpus(2, 2, 2), 16384, "570.124.06")


def test_mig_slices_replace_their_card(bench):
    found = bench.simulate(Card("a100", minor=1), Card("a100", minor=0, mig=MIG.mig)).detect()

    caps = "/dev/nvidia-caps/nvidia-cap"
    assert [(gpu.id, gpu.type, gpu.placement, gpu.devices) for gpu in found.gpus] == [
        (FIRST, "a100", None, ["/dev/nvidia1"]),
        (f"{SECOND}/gi2/ci0", "a100_3g.20gb", "3g.20gb:4", ["/dev/nvidia0", f"{caps}21", f"{caps}22"]),
        (f"{SECOND}/gi10/ci0", "a100_1g.5gb", "1g.5gb:3", ["/dev/nvidia0", f"{caps}93", f"{caps}94"]),
    ]


def test_amd_partitions_replace_their_card(bench):
    found = bench.simulate(Card("mi300x", partition="dpx"), Card("mi300x")).detect()

    assert [(gpu.id, gpu.type, gpu.memory_mib, *gpu.devices) for gpu in found.gpus] == [
        (f"{FIRST}/p0", "mi300x_dpx", 98296, "/dev/dri/renderD128"),
        (f"{FIRST}/p1", "mi300x_dpx", 98296, "/dev/dri/renderD129"),
        (SECOND, "mi300x", 196592, "/dev/dri/renderD136"),
    ]


@pytest.mark.parametrize(
    ("cards", "calls"),
    [((), 0), ((Card("mi210"),), 0), ((Card("a100"),), 1), ((Card("a100"),) * 8, 2), ((MIG,), 3)],
)
def test_nvidia_smi_is_called_sparingly(bench, cards, calls):
    assert len(bench.simulate(*cards).snapshot().answers) == calls


@pytest.mark.parametrize("procfs_shows_instances", [True, False])
def test_a_hung_nvidia_smi_is_called_once_and_never_yields_a_mig_parent(bench, procfs_shows_instances):
    bench.simulate(MIG, Card("a100")).write({"HANG": ""})
    if not procfs_shows_instances:
        shutil.rmtree(bench.root / "proc/driver/nvidia/capabilities")

    found = bench.detect(timeout=0.2)

    assert [gpu.id for gpu in found.gpus] == [SECOND]
    assert [problem.pci_address for problem in found.problems] == [FIRST]
    assert "no answer" in found.warnings[0]
    assert len(bench.snapshot(timeout=0.2).answers) == 1


def test_a_driver_file_that_hangs_gives_a_problem(bench, monkeypatch):
    monkeypatch.setattr(snapshot, "_DRIVER_TIMEOUT", 0.1)
    bench.nvidia(FIRST, "Tesla T4", 0)
    pipe = bench.root / f"proc/driver/nvidia/gpus/{FIRST}/information"
    pipe.unlink()
    os.mkfifo(pipe)

    found = bench.detect()

    pipe.write_text("")
    assert (found.gpus, [problem.pci_address for problem in found.problems]) == ([], [FIRST])


def test_mig_mode_without_instances_is_a_problem(bench):
    bench.simulate(Card("a100"))
    assert snapshot.run(["nvidia-smi", "-i", "0", "-mig", "1"]).ok

    found = bench.detect()

    assert found.gpus == []
    assert "MIG mode" in found.problems[0].message


@pytest.mark.parametrize("model", ["a100", "mi210"])
@pytest.mark.parametrize(("state", "words"), [("fallen", "fallen off the bus"), ("driverless", "has no driver")])
def test_an_unusable_card_is_a_named_problem(bench, model, state, words):
    found = bench.simulate(Card(model, state=state), Card(model)).detect()

    assert [gpu.id for gpu in found.gpus] == [SECOND]
    assert [(problem.pci_address, words in problem.message) for problem in found.problems] == [(FIRST, True)]


def test_a_card_reads_as_fallen_by_its_configuration_space_but_a_virtual_function_does_not(bench):
    for minor, (address, config) in enumerate([(FIRST, b"\xff" * 64), (SECOND, b"\xff" * 4 + b"\x01" * 60)]):
        bench.nvidia(address, "Tesla T4", minor)
        (bench.root / "sys/bus/pci/devices" / address / "config").write_bytes(config)

    found = bench.detect()

    assert ([gpu.id for gpu in found.gpus], found.problems[0].pci_address) == ([SECOND], FIRST)


@pytest.mark.parametrize(
    ("answer", "left"),
    [
        ("Unable to determine the device handle for GPU0000:18:00.0: Unknown Error", [SECOND]),
        ("Unable to determine the device handle for GPU0: 0000:18:00.0: Unknown Error", [SECOND]),
        (f'<nvidia_smi_log><gpu id="{SECOND}"/></nvidia_smi_log>', [SECOND]),
        ("No devices were found", []),
        ("Failed to initialize NVML: Driver/library version mismatch", [FIRST, SECOND]),
        ("<nvidia_smi_log><gpu \x01\xff", [FIRST, SECOND]),
        ('<nvidia_smi_log><gpu id="0000:99:00.0"/></nvidia_smi_log>', [FIRST, SECOND]),
    ],
)
def test_what_nvidia_smi_says_against_a_card_counts_and_noise_does_not(bench, answer, left):
    bench.simulate(Card("t4"), Card("t4")).nvidia_smi_answers(dict.fromkeys(["-q", "-L", "topo"], answer))

    found = bench.detect()

    assert [gpu.id for gpu in found.gpus] == left
    assert len(found.problems) == 2 - len(left)


def test_the_csv_query_stands_in_for_the_report(bench):
    bench.simulate(Card("t4")).nvidia_smi_answers({"--query-gpu": "00000000:18:00.0, Tesla T4, GPU-1, 15360, [N/A]"})

    assert bench.detect().gpus[0].memory_mib == 15360


def test_other_drivers(bench):
    bench.pci("0000:01:00.0", driver="vfio-pci")
    bench.pci("0000:02:00.0", driver="nouveau")
    bench.pci("0000:03:00.0", 0x1002, 0x030000, None, device="0x515e")
    bench.pci("0000:04:00.0", 0x1002, 0x030000, "amdgpu", device="0x164e")

    found = bench.detect()

    assert (found.gpus, bench.snapshot().answers) == ([], {})
    assert [(item.pci_address, "nouveau" in item.message) for item in found.problems] == [("0000:02:00.0", True)]
    assert [warning.split()[1] for warning in found.warnings] == ["0000:01:00.0", "0000:04:00.0"]


def test_a_gpu_without_its_device_file_stays_with_a_problem(bench):
    recorded = bench.simulate(Card("t4")).detect()
    (bench.root / "dev/nvidia0").unlink()

    found = bench.detect()

    assert found.gpus == recorded.gpus
    assert losses(recorded, found) == [f"GPU {FIRST} lacks its device file /dev/nvidia0"]


def test_the_marker_means_nothing_in_the_real_root(monkeypatch):
    monkeypatch.setattr(os.path, "isfile", lambda path: True)

    assert not snapshot.is_simulated(Path("/usr/.."))


@pytest.mark.parametrize(
    ("cpus", "expected", "socket"),
    [
        ([(8, 0), (8, 1), (0, 0), (0, 1)], Cpus(2, 2, 1), 1),
        ([(0, 0), (0, 0), (0, 1), (0, 2)], Cpus(1, 3, 1, uniform=False), 0),
        ([(0, 0), (0, 1), (0, 2), (1, 0)], Cpus(2, 1, 1, uniform=False), None),
    ],
)
def test_cpu_layouts(bench, cpus, expected, socket):
    bench.nvidia(FIRST, "Tesla T4", 0, local_cpulist="2-3")
    for cpu, (package, core) in enumerate(cpus):
        folder = f"sys/devices/system/cpu/cpu{cpu}/topology"
        bench.write({f"{folder}/physical_package_id": f"{package}\n", f"{folder}/core_id": f"{core}\n"})

    found = bench.detect()

    assert (found.cpus, found.gpus[0].socket) == (expected, socket)


@pytest.mark.parametrize(
    ("now", "lost", "moved"),
    [
        ((Card("a100"), Card("a100"), Card("t4")), [], []),
        ((Card("a100"), Card("a100", state="missing")), [f"GPU {SECOND} is missing"], []),
        ((Card("a100", state="fallen"), Card("a100")), [f"GPU {FIRST} has fallen off the bus"], []),
        ((MIG, Card("a100")), [f"GPU {FIRST} is missing"], []),
        ((Card("h100"), Card("a100")), [], [f"GPU {FIRST} was a100, is now h100"]),
        ((Card("a100"), Card("a100", minor=5)), [], [f"GPU {SECOND} was /dev/nvidia1, is now /dev/nvidia5"]),
        (
            (Card("a100", minor=1), Card("a100", minor=0)),
            [],
            [f"/dev/nvidia0 was {FIRST}, is now {SECOND}", f"/dev/nvidia1 was {SECOND}, is now {FIRST}"],
        ),
    ],
)
def test_comparison_with_the_record(bench, now, lost, moved):
    recorded = bench.simulate(Card("a100"), Card("a100")).detect()

    found = bench.simulate(*now, name="other cards").detect()

    assert (losses(recorded, found), moves(recorded, found)) == (lost, moved)


def test_cpus_and_memory_count_as_losses():
    recorded = Hardware(cpus=Cpus(2, 8, 2), memory_mib=1000)

    assert losses(recorded, Hardware(cpus=Cpus(2, 16, 1), memory_mib=960)) == []
    assert losses(recorded, Hardware(cpus=Cpus(2, 8, 1), memory_mib=959)) == [
        "16 of 32 CPUs are left",
        "959 of 1000 MiB of memory are left",
    ]
