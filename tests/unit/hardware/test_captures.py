"""Real captures, each in a sysfs tree built around it. The expected answers are model-labelled."""

import json
import re
import tarfile

import pytest
from ansible_collections.gpuyard.cluster.plugins.module_utils.hardware.model import Cpus

XML_TYPES = {
    "2x-gb200-one-lost-simulated-580": "gb200",
    "2x-rtx-2080-ti-410": "rtx2080ti",
    "2x-rtx-a5000": "rtxa5000",
    "4x-gb200-580": "gb200",
    "4x-gb300-580": "gb300",
    "4x-k80-minor-out-of-order-430": "k80",
    "8x-h100-580": "h100",
    "a100-40gb-570": "a100",
    "gt-730-384": "gt730",
    "gtx-1070-ti-fields-missing": "gtx1070ti",
    "gtx-1660-ti-418": "nvidia_2184",
    "quadro-p2000-525": "p2000",
    "rtx-3080-595": "rtx3080",
    "tesla-t4-515": "t4",
}
LSPCI_CLASSES = {"3D controller": 0x030200, "VGA compatible controller": 0x030000, "Bridge": 0x068000}


@pytest.fixture
def capture(corpus):
    def read(name):
        answers = json.loads((corpus / "hardware/expected.json").read_text())["files"]
        return corpus / "hardware" / name, answers[name]["gpus"]

    return read


def mig_minors(*minors):
    names = [f"gpu{minor}/gi{gi}{ci}" for minor in minors for gi in range(15) for ci in ("", "/ci0")]
    return {name: number for number, name in enumerate(names, 3)}


def write_mig_minors(bench, numbers):
    text = "".join(f"{name}/access {number}\n" for name, number in numbers.items())
    bench.write({"proc/driver/nvidia-caps/mig-minors": text})


@pytest.mark.parametrize("name", XML_TYPES)
def test_xml_report(bench, capture, name):
    path, expected = capture(f"nvidia-smi-xml/{name}.xml")
    for card in expected:
        bench.nvidia(card["pci_address"], card["model"], card["minor"] or 0, device="0x2184")
    without_tool = bench.detect()
    bench.nvidia_smi_answers({"-q": path.read_text()})

    found = bench.detect()

    assert [(gpu.pci_address, gpu.model, gpu.devices, gpu.memory_mib) for gpu in found.gpus] == [
        (card["pci_address"], card["model"], [f"/dev/nvidia{card['minor'] or 0}"], card["memory_mib"])
        for card in expected
        if not card.get("lost")
    ]
    assert [item.pci_address for item in found.problems] == [card["pci_address"] for card in expected if "lost" in card]
    assert {gpu.type for gpu in found.gpus + without_tool.gpus} == {XML_TYPES[name]}


def test_minors_come_from_the_report_where_procfs_is_absent(bench, capture):
    path, expected = capture("nvidia-smi-xml/4x-k80-minor-out-of-order-430.xml")
    for card in expected:
        bench.pci(card["pci_address"])
    bench.nvidia_smi_answers({"-q": path.read_text()})

    assert [(gpu.type, *gpu.devices) for gpu in bench.detect().gpus] == [
        ("k80", f"/dev/nvidia{n}") for n in (1, 2, 3, 0)
    ]


def test_xml_report_with_mig(bench, capture):
    path, [card] = capture("nvidia-smi-xml/a100-80gb-mig-535.xml")
    bench.nvidia(card["pci_address"], card["model"], 1)
    numbers = mig_minors(0, 1)
    write_mig_minors(bench, numbers)
    bench.nvidia_smi_answers({"-q": path.read_text()})

    found = bench.detect()

    assert [(gpu.id, gpu.type, gpu.memory_mib) for gpu in found.gpus] == [
        (f"0000:01:00.0/gi{item['gpu_instance']}/ci0", f"a100_{item['profile']}", item["memory_mib"])
        for item in card["mig"]
    ]
    caps = [f"/dev/nvidia-caps/nvidia-cap{numbers[name]}" for name in ("gpu1/gi3", "gpu1/gi3/ci0")]
    assert found.gpus[0].devices == ["/dev/nvidia1", *caps]


@pytest.mark.parametrize("name", ["2x-a100-mig", "a100-mig-old-uuid", "h100-mig-590", "k80-and-p100"])
def test_listing(bench, capture, name):
    path, expected = capture(f"nvidia-smi-L/{name}.txt")
    write_mig_minors(bench, mig_minors(0, 1))
    for minor, card in enumerate(expected):
        bench.nvidia(f"0000:0{minor}:00.0", card["model"], minor)
        instances = () if "old-uuid" in name else range(1, 1 + len(card.get("mig", [])))
        bench.write({f"proc/driver/nvidia/capabilities/gpu{minor}/mig/gi{gi}/ci0/access": "" for gi in instances})
    bench.nvidia_smi_answers({"-L": path.read_text()})

    found = bench.detect()

    assert not found.problems
    assert [(gpu.model, gpu.profile) for gpu in found.gpus] == [
        (card["model"], item["profile"]) for card in expected for item in card.get("mig", [{"profile": None}])
    ]
    assert len({gpu.devices[-1] for gpu in found.gpus}) == len(found.gpus)


@pytest.mark.parametrize(
    "name", ["4gpu-pcie-epyc", "8gpu-nvlink-mesh-old-columns", "8gpu-nvswitch-8nic", "h100-tabs-and-escapes-590"]
)
def test_topology(bench, capture, name):
    path, expected = capture(f"nvidia-smi-topo/{name}.txt")
    for index in range(len(expected)):
        bench.nvidia(f"0000:1{index}:00.0", "NVIDIA H100", minor=len(expected) - 1 - index)
    bench.nvidia_smi_answers({"topo": path.read_text()})

    assert [gpu.links for gpu in bench.detect().gpus] == [
        [-1 if cell == "X" else int(cell[2:]) if cell.startswith("NV") else 0 for cell in card["links"]]
        for card in expected
    ]


@pytest.mark.parametrize("driver", ["nvidia", None])
@pytest.mark.parametrize(
    ("name", "gpu_type"), [("nn-8x-a100-nvswitch", "a100"), ("nn-a10-virtio-vga", "a10"), ("plain-gb200", "gb200")]
)
def test_pci_bus(bench, capture, name, gpu_type, driver):
    path, expected = capture(f"lspci/{name}.txt")
    cards = {card["pci_address"]: card for card in expected}
    for line in path.read_text().splitlines():
        address, kind = re.match(r"(\S+) ([^:\[]+)", line).groups()
        address = address if len(address) > 7 else f"0000:{address}"
        vendor = 0x10DE if "NVIDIA" in line else 0x1A03
        device = cards.get(address, {}).get("device_id", "0")
        bench.pci(address, vendor, LSPCI_CLASSES.get(kind.strip(), 0x060400), driver, device=device)
    if driver:
        for minor, address in enumerate(cards):
            bench.write({f"proc/driver/nvidia/gpus/{address}/information": f"Model: Unknown\nDevice Minor: {minor}\n"})

    found = bench.detect()

    assert [(gpu.pci_address, gpu.type) for gpu in found.gpus] == [(address, gpu_type) for address in cards if driver]
    assert [problem.pci_address for problem in found.problems] == [address for address in cards if not driver]


@pytest.mark.parametrize(
    ("name", "gpu_type", "peers"), [("mi210", "mi210", 3), ("mi308-partitioned", "mi308x_cpx", 31)]
)
def test_kfd_topology(bench, capture, name, gpu_type, peers):
    path, expected = capture(f"kfd-topology/{name}.tar.gz")
    with tarfile.open(path) as archive:
        for member in filter(tarfile.TarInfo.isfile, archive):
            place = "sys/class/kfd/kfd/topology/nodes/" + member.name.partition("nodes/")[2]
            if place.endswith("properties"):
                bench.write({place: archive.extractfile(member).read().decode()})
    for address in {card["pci_address"] for card in expected}:
        bench.pci(address, 0x1002, 0x038000, "amdgpu")

    found = bench.detect()

    assert [(gpu.pci_address, *gpu.devices, gpu.memory_mib) for gpu in found.gpus] == sorted(
        (card["pci_address"], f"/dev/dri/renderD{card['minor']}", card["memory_mib"]) for card in expected
    )
    assert {(gpu.type, gpu.links.count(1)) for gpu in found.gpus} == {(gpu_type, peers)}
    assert len({gpu.id for gpu in found.gpus}) == len(expected)


def test_cards_that_a_trimmed_tree_leaves_without_minors_are_named(bench, capture):
    path, expected = capture("sysfs/power9-6gpu-numa.tar.gz")
    with tarfile.open(path) as archive:
        for member in filter(tarfile.TarInfo.isfile, archive):
            place = re.search(r"(?:^|/)((?:sys|proc)/.*)", member.name)[1]
            bench.write({place: archive.extractfile(member).read().decode(errors="replace")})

    found = bench.detect()

    assert [problem.pci_address for problem in found.problems] == [card["pci_address"] for card in expected]
    assert found.cpus == Cpus(2, 4, 4)
