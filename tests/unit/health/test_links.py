from dataclasses import replace

import pytest
from ansible_collections.gpuyard.cluster.plugins.module_utils.cluster.health.judge import judge
from ansible_collections.gpuyard.cluster.plugins.module_utils.cluster.health.links import accepted, judge_peer_links
from ansible_collections.gpuyard.cluster.plugins.module_utils.hardware.detect import detect
from ansible_collections.gpuyard.cluster.plugins.module_utils.hardware.model import Gpu, Hardware
from ansible_collections.gpuyard.cluster.plugins.module_utils.hardware.nvidia_smi import parse_topology
from ansible_collections.gpuyard.cluster.plugins.plugin_utils.cluster.describe import _steadied

from gpuyard.lab.simulation import Card

CARD = "0000:18:00.0"


def causes(node, recorded=None):
    snapshot = node.snapshot()
    return [each.cause for each in judge(snapshot, detect(snapshot), recorded) if each.drains]


def in_slot(node, slot, lanes, state="P0", pci_class=0x030200, more=""):
    if not (node.root / "sys").exists():
        node.nvidia(CARD, "NVIDIA L40S", 0, pci_class=pci_class)
        node.write({"sys/devices/pci0/max_link_width": f"{slot}\n", "proc/meminfo": "MemTotal: 8000000 kB\n"})
    widths = f"<max_link_width>16x</max_link_width><current_link_width>{lanes}x</current_link_width>"
    link = f"<pci><pci_gpu_link_info><link_widths>{widths}</link_widths></pci_gpu_link_info></pci>"
    body = f"{link}<performance_state>{state}</performance_state>{more}"
    node.nvidia_smi_answers({"-q": f'<nvidia_smi_log><gpu id="{CARD}">{body}</gpu></nvidia_smi_log>'})
    return node


PASSED_THROUGH = (
    "<gpu_virtualization_mode><virtualization_mode>Pass-Through</virtualization_mode></gpu_virtualization_mode>"
)


@pytest.mark.parametrize(
    ("slot", "lanes", "options", "expected"),
    [
        (16, 16, {}, None),
        (16, 8, {}, 16),
        (8, 8, {}, None),
        (8, 4, {}, 8),
        (1, 1, {}, None),
        (16, 1, {"state": "P8"}, None),
        (16, 8, {"pci_class": 0x030000}, None),
        (16, 4, {"pci_class": 0x030000}, 8),
        (16, 8, {"more": PASSED_THROUGH}, None),
        (1, 1, {"more": PASSED_THROUGH}, 4),
        (16, 1, {"more": "<c2c_mode>Enabled</c2c_mode>"}, None),
        (255, 8, {}, None),
    ],
)
def test_a_link_is_held_to_its_slot(node, slot, lanes, options, expected):
    narrow = f"GPU {CARD} has a PCIe link of x{lanes}, where x{expected} is expected"

    assert causes(in_slot(node, slot, lanes, **options)) == ([narrow] if expected else [])


def test_where_the_slot_is_unknown_a_link_is_held_to_its_record_which_a_fault_does_not_lower(node):
    recorded = in_slot(node, 16, 16, more=PASSED_THROUGH).detect()

    in_slot(node, 16, 8, more=PASSED_THROUGH)

    assert causes(node, recorded) == [f"GPU {CARD} has a PCIe link of x8, where x16 is expected"]
    assert _steadied(node.detect(), recorded, 95) == recorded


def test_a_record_does_not_move_as_an_idle_card_wakes(node):
    recorded = in_slot(node, 16, 2, "P8", pci_class=0x030000).detect()

    assert _steadied(in_slot(node, 16, 16).detect(), recorded, 95) == recorded
    assert causes(node, recorded) == []


@pytest.mark.parametrize(("hypervisor", "count"), [("", 1), (" hypervisor", 0)])
def test_an_amd_cards_link_is_the_one_before_its_own_bridges(node, hypervisor, count):
    node.simulate(Card("mi210"))
    slot = "sys/devices/pci0/0000:15:01.0"
    inner = f"{slot}/0000:16:00.0/0000:17:00.0"
    node.write({"proc/cpuinfo": f"flags : fpu{hypervisor} sse\n", f"{slot}/max_link_width": "16\n"})
    for folder, lanes in ((f"{slot}/0000:16:00.0", 8), (inner, 16)):
        node.write({f"{folder}/vendor": "0x1002\n", f"{folder}/max_link_width": "16\n"})
        node.write({f"{folder}/current_link_width": f"{lanes}\n"})
    link = node.root / "sys/bus/pci/devices" / CARD
    link.symlink_to(link.rename(node.root / inner / CARD))

    assert causes(node) == [f"GPU {CARD} has a PCIe link of x8, where x16 is expected"] * count


@pytest.mark.parametrize("state", ["narrow", "nvlink_down"])
def test_a_link_that_is_bad_from_the_first_day_is_a_fault_until_it_is_accepted_and_then_never_again(node, state):
    found = node.simulate(Card("h100", state=state), Card("h100"), Card("h100")).detect()
    assert [cause.split()[1] for cause in causes(node, _steadied(found, found, 95))] == [CARD]

    recorded = accepted(found)

    assert _steadied(found, recorded, 95) == recorded
    assert causes(node, recorded) == []


def test_accepting_a_sound_node_changes_nothing(node):
    found = node.simulate(Card("h100"), Card("h100"), Card("mi210")).detect()

    assert accepted(found) == found


def wired(rows):
    return Hardware([Gpu(str(n), "nvidia", "X", "x", str(n), [], links=list(row)) for n, row in enumerate(rows)])


@pytest.mark.parametrize(
    ("rows", "blamed"),
    [
        pytest.param([[-1, 12, 0], [12, -1, 0], [0, 0, -1]], "", id="a bridged pair and one over"),
        pytest.param([[-1, 1, 1, 2], [1, -1, 2, 1], [1, 2, -1, 2], [2, 1, 2, -1]], "", id="half of a V100 mesh"),
        pytest.param([[-1, 12, 0, 0], [12, -1, 0, 0], [0, 0, -1, 8], [0, 0, 8, -1]], "23", id="a loose bridge"),
        pytest.param([[-1, 4, 4, 3], [4, -1, 4, 4], [4, 4, -1, 4], [3, 4, 4, -1]], "03", id="one link of a mesh"),
        pytest.param([[-1, 18, 18, 0], [18, -1, 18, 0], [18, 18, -1, 0], [0, 0, 0, -1]], "3", id="no link at all"),
    ],
)
def test_a_card_is_held_to_its_peers(rows, blamed):
    assert "".join(each.card for each in judge_peer_links(wired(rows), None, False)) == blamed


def test_real_topologies_have_no_card_behind_its_peers(corpus):
    matrices = [parse_topology(path.read_text()) for path in (corpus / "hardware/nvidia-smi-topo").iterdir()]

    assert all(matrices)
    assert [each for rows in matrices for each in judge_peer_links(wired(rows), None, False)] == []


def test_a_record_of_only_some_gpus_is_read_by_the_machines_order():
    found = wired([[-1, 12, 0, 0], [12, -1, 0, 0], [0, 0, -1, 12], [0, 0, 12, -1]])
    recorded = replace(found, gpus=found.gpus[2:])
    broken = wired([[-1, 12, 0, 0], [12, -1, 0, 0], [0, 0, -1, 0], [0, 0, 0, -1]])

    assert judge_peer_links(found, recorded, False) == []
    assert [each.card for each in judge_peer_links(broken, recorded, False)] == ["2", "3"]
