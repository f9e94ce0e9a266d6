import pytest
from ansible_collections.gpuyard.cluster.plugins.module_utils.cluster.load_test import pcie

CARD = "0000:18:00.0"


def lay_out(root, *links):
    """Each link is a device's width, speed and top speed, from the root port down to the card."""
    folder = root / "sys/devices/pci0"
    for link in links:
        folder /= "device"
        folder.mkdir(parents=True)
        for name, text in zip(("current_link_width", "current_link_speed", "max_link_speed"), link, strict=True):
            (folder / name).write_text(f"{text}\n" if "width" in name or text == "Unknown" else f"{text} GT/s PCIe\n")
    (root / "sys/bus/pci/devices").mkdir(parents=True)
    (root / "sys/bus/pci/devices" / CARD).symlink_to(folder)


@pytest.mark.parametrize(
    ("links", "gbps"),
    [
        pytest.param([(16, 32.0, 32.0)] * 2, 46, id="PCIe 5"),
        pytest.param([(4, 16.0, 16.0), (4, 16.0, 32.0)], 5.8, id="a slot with four lanes"),
        pytest.param([(8, 8.0, 8.0), (8, 8.0, 16.0), (16, 16.0, 16.0), (16, 16.0, 16.0)], 5.8, id="a switch's uplink"),
        pytest.param([(16, 8.0, 16.0)], 11.5, id="a virtual machine on PCIe 3"),
        pytest.param([(16, 2.5, 32.0)] * 2, 11.5, id="stuck at PCIe 1"),
        pytest.param([(16, 5.0, 5.0), (16, 5.0, 16.0)], 7.2, id="a PCIe 2 slot"),
        pytest.param([(0, "Unknown", "Unknown")], None, id="hidden"),
    ],
)
def test_what_a_link_should_carry(tmp_path, links, gbps):
    lay_out(tmp_path, *links)

    assert pcie.link_gbps(tmp_path, CARD) == gbps


def test_a_test_waits_for_its_turn_to_copy(tmp_path, monkeypatch):
    lay_out(tmp_path, (16, 32.0, 32.0))
    first, events = pcie.turn(tmp_path), []
    first.__enter__()
    monkeypatch.setattr(pcie.time, "sleep", lambda _: events.append(first.__exit__(None, None, None) or "first ends"))

    with pcie.turn(tmp_path):
        events.append("second copies")

    assert events == ["first ends", "second copies"]


def test_a_turn_that_is_never_given_up_holds_no_test_for_ever(tmp_path, monkeypatch):
    lay_out(tmp_path, (16, 32.0, 32.0))
    clock = iter(range(100))
    monkeypatch.setattr(pcie.time, "monotonic", lambda: next(clock))

    with pcie.turn(tmp_path), pcie.turn(tmp_path):
        assert 10 < next(clock) < 20
