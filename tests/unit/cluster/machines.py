"""Simulated machines, as the real detection sees them."""

import functools
import json
import sys
import tempfile
from dataclasses import asdict, replace
from pathlib import Path

import pytest
from ansible_collections.gpuyard.cluster.plugins.module_utils.hardware.detect import detect
from ansible_collections.gpuyard.cluster.plugins.module_utils.hardware.model import hardware_from_dict
from ansible_collections.gpuyard.cluster.plugins.module_utils.hardware.snapshot import take_snapshot

from gpuyard.lab.simulation import Card, Machine, device_files, files, nvidia_smi_script


def machine(*cards, **layout):
    return Machine(tuple(Card(card) if isinstance(card, str) else card for card in cards), **{"cores": 4, **layout})


def with_state(base, position, state):
    cards = [replace(card, state=state) if index == position else card for index, card in enumerate(base.cards)]
    return replace(base, cards=tuple(cards))


CPU = machine()
RTX = machine("rtx4090", "rtx4090")
A100 = machine(*["a100"] * 4)
A100_LESS_ONE = with_state(A100, 3, "missing")
A100_SWAPPED = machine(Card("a100", minor=1), Card("a100", minor=0), "a100", "a100")
MIG = machine(Card("a100", mig=("3g.20gb", "1g.5gb", "1g.5gb")), "a100")
MIXED = machine("t4", "l40s", "t4", sockets=1, threads=1)
AMD = machine("mi210", "mi210")
AMD_PARTITIONS = machine(Card("mi300x", partition="qpx"))
TWO_VENDORS = machine("t4", "mi210")
ALL = (CPU, RTX, A100, A100_SWAPPED, MIG, MIXED, AMD, AMD_PARTITIONS, TWO_VENDORS)


def lay_out(simulated, folder):
    """Return the machine's root, and a folder with its nvidia-smi."""
    root, tools = folder / "root", folder / "bin"
    for path, text in (files(simulated) | {path[1:]: "" for path in device_files(simulated)}).items():
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        (root / path).write_text(text)
    tools.mkdir()
    (tools / "nvidia-smi").write_text(f"#!{sys.executable} -IS\n{nvidia_smi_script()}")
    (tools / "nvidia-smi").chmod(0o755)
    return root, tools


@functools.cache
def _detected(simulated, silent):
    with tempfile.TemporaryDirectory() as folder, pytest.MonkeyPatch.context() as patch:
        root, tools = lay_out(simulated, Path(folder))
        if silent:
            (tools / "nvidia-smi").unlink()
        patch.setenv("PATH", str(tools))
        return json.dumps(asdict(detect(take_snapshot(root, 60))))


def facts(simulated, silent=False):
    """`silent` takes nvidia-smi away."""
    return json.loads(_detected(simulated, silent))


def hardware(simulated):
    return hardware_from_dict(facts(simulated))
