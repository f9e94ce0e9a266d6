import json
import re
from dataclasses import asdict

import pytest
from ansible_collections.gpuyard.cluster.plugins.module_utils.common.process import Outcome
from ansible_collections.gpuyard.cluster.plugins.module_utils.hardware import nvidia_smi
from ansible_collections.gpuyard.cluster.plugins.module_utils.hardware.detect import detect
from ansible_collections.gpuyard.cluster.plugins.module_utils.hardware.model import hardware_from_dict
from ansible_collections.gpuyard.cluster.plugins.module_utils.hardware.names import amd_type, nvidia_type, slice_type
from ansible_collections.gpuyard.cluster.plugins.module_utils.hardware.snapshot import Snapshot
from ansible_collections.gpuyard.cluster.plugins.module_utils.hardware.snapshot_file import dump_snapshot, load_snapshot
from hypothesis import given
from hypothesis import strategies as st

from gpuyard.lab.simulation import Card


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("NVIDIA A100 80GB PCIe", "a100"),
        ("NVIDIA H100 NVL", "h100"),
        ("NVIDIA GH200 480GB", "gh200"),
        ("Tesla V100S-PCIE-32GB", "v100s"),
        ("NVIDIA A10G", "a10g"),
        ("Quadro RTX 6000", "rtx6000"),
        ("NVIDIA RTX 6000 Ada Generation", "rtx6000ada"),
        ("NVIDIA RTX PRO 6000 Blackwell Server Edition", "rtxpro6000"),
        ("NVIDIA GeForce RTX 4070 Ti SUPER", "rtx4070tisuper"),
        ("NVIDIA A10-24Q", "a10_24q"),
        ("GRID A100-1-5C", "a100_1_5c"),
        ("NVIDIA RTX6000-Ada-48Q", "rtx6000ada_48q"),
        ("NVIDIA TITAN V", "titanv"),
        ("NVIDIA Graphics Device", "nvidia_abcd"),
    ],
)
def test_nvidia_types(name, expected):
    assert nvidia_type(name, 0xABCD) == expected


def test_amd_types():
    assert amd_type("Aqua Vanjaram", 0x74A1, 90402) == "mi300x"
    assert amd_type("AMD Radeon RX 7900 XTX", 0x744C, 110000) == "rx7900xtx"
    assert amd_type(None, 0x1234, 90010) == "gfx90a"


@given(st.text(), st.text())
def test_any_name_gives_a_type_that_slurm_takes(name, profile):
    assert re.fullmatch(r"[a-z][a-z0-9_.]*", slice_type(nvidia_type(name, None), profile))


def test_a_process_name_cannot_spoil_the_report():
    card = '<gpu id="0000:18:00.0">\n<process_name>a<b & \x1b</process_name>\n<minor_number>3</minor_number></gpu>'

    assert nvidia_smi.parse_report(f"WARNING\n<nvidia_smi_log>{card}</nvidia_smi_log>")["0000:18:00.0"].minor == 3


def test_only_uncorrectable_errors_of_this_boot_count():
    counters = (
        "<volatile><sram_correctable>9</sram_correctable><dram_uncorrectable>1</dram_uncorrectable>"
        "<double_bit><l2_cache>2</l2_cache><total>2</total></double_bit></volatile>"
        "<aggregate><dram_uncorrectable>50</dram_uncorrectable></aggregate>"
    )
    text = f'<nvidia_smi_log><gpu id="0000:18:00.0"><ecc_errors>{counters}</ecc_errors></gpu></nvidia_smi_log>'

    assert nvidia_smi.parse_report(text)["0000:18:00.0"].uncorrectable_errors == 3


def test_a_damaged_snapshot_still_gives_sound_hardware(bench):
    cards = Card("a100", mig=("3g.20gb",)), Card("h100"), Card("h100"), Card("mi300x", partition="dpx")
    whole = bench.simulate(*cards, cores=1, threads=1).snapshot()

    def damaged(data, text):
        start = data.draw(st.integers(0, len(text)))
        return text[:start] + data.draw(st.text(max_size=4)) + text[start + data.draw(st.integers(0, 30)) :]

    @given(st.data())
    def check(data):
        files, answers = dict(whole.files), dict(whole.answers)
        for path in data.draw(st.sets(st.sampled_from(sorted(files)), max_size=20)):
            text = files.pop(path)
            if data.draw(st.booleans()):
                files[path] = damaged(data, text)
        for key in data.draw(st.sets(st.sampled_from(sorted(answers)))):
            answers[key] = Outcome(data.draw(st.sampled_from([0, 1, None])), damaged(data, answers[key].stdout))
        snapshot = Snapshot(files, whole.devices, answers)

        found = detect(snapshot)

        assert load_snapshot(dump_snapshot(snapshot).encode(), "file") == snapshot
        assert hardware_from_dict(json.loads(json.dumps(asdict(found)))) == found
        assert len({gpu.id for gpu in found.gpus}) == len(found.gpus)
        assert all(gpu.links is None or gpu.links[index] == -1 for index, gpu in enumerate(found.gpus))

    check()
