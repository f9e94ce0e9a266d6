"""Real Slurm daemons take what gpuyard renders. The GPUs' device files are stand-ins."""

import json
import re
from dataclasses import asdict

import pytest
from ansible_collections.gpuyard.cluster.plugins.module_utils.slurm.config import load
from ansible_collections.gpuyard.cluster.plugins.module_utils.slurm.gres import GresChoices
from ansible_collections.gpuyard.cluster.plugins.module_utils.slurm.release import Release
from ansible_collections.gpuyard.cluster.plugins.plugin_utils.cluster.describe import Node
from ansible_collections.gpuyard.cluster.plugins.plugin_utils.cluster.render import Cluster, render
from ansible_collections.gpuyard.cluster.plugins.plugin_utils.cluster.settings import ClusterSettings

from gpuyard.lab.simulation import Machine, files
from tests.unit.cluster import machines
from tests.unit.hardware.bench import Bench


def rendered(box, hardware, gres=None, settings=None):
    choices = vars(gres or GresChoices())
    nodes = {name: Node(name, name, name, each, choices) for name, each in hardware.items()}
    return render(Cluster("test", box.release, "head", "head", settings or ClusterSettings()), nodes)


def without_cgroups(box):
    """The box has none to give to a slurmd."""
    keys = {"ProctrackType": ["proctrack/pgid"], "TaskPlugin": ["task/none"], "JobAcctGatherType": []}
    cgroup = {"CgroupPlugin": ["disabled"]} if box.release >= Release(24, 5) else {}
    return ClusterSettings(conf_extra=keys, cgroup_extra=cgroup, health_interval=0)


def small(machine):
    """slurmd reports the real machine's memory, which has to be enough."""
    return machines.facts(machine) | {"memory_mib": 500}


@pytest.fixture
def h100(corpus, tmp_path):
    name = "nvidia-smi-xml/8x-h100-580.xml"
    cards = json.loads((corpus / "hardware/expected.json").read_text())["files"][name]["gpus"]
    with pytest.MonkeyPatch.context() as patch:
        bench = Bench(tmp_path, patch)
        tree = files(Machine(sockets=2, cores=12, threads=2, memory_mib=500))
        bench.write({path: text for path, text in tree.items() if path != "SIMULATED"})
        for index, card in enumerate(cards):
            near = "0-11,24-35" if index < 4 else "12-23,36-47"
            bench.nvidia(card["pci_address"], card["model"], card["minor"], local_cpulist=near, numa_node=index // 4)
        bench.nvidia_smi_answers({"-q": (corpus / "hardware" / name).read_text()})
        return asdict(bench.detect())


def test_slurmctld_accepts_the_8_h100_capture_on_two_sockets(slurm_box, h100):
    accepted, log = slurm_box.controller_accepts(rendered(slurm_box, {"n1": h100}))

    assert accepted, log
    assert slurm_box.run("sinfo", "--noheader", "--format=%N %G %z")[1].split() == ["n1", "gpu:h100:8", "2:12:2"]


def test_the_8_h100_capture_registers_with_gpus_on_both_sockets(slurm_box, h100):
    texts = rendered(slurm_box, {"n1": h100}, settings=without_cgroups(slurm_box))

    state, log = slurm_box.register(texts, "n1")

    assert re.findall(r"Cores=(\S+)", texts["gres.conf"]) == ["0-11"] * 4 + ["12-23"] * 4
    assert state == "IDLE" and "Gres=gpu:h100:8(S:0-1)" in log, log


@pytest.mark.parametrize("shards", [0, 2])
@pytest.mark.parametrize("name", ["A100_SWAPPED", "MIG", "MIXED", "AMD_PARTITIONS", "TWO_VENDORS"])
def test_each_kind_of_node_registers(slurm_box, name, shards):
    hardware = {"n1": small(getattr(machines, name))}
    texts = rendered(slurm_box, hardware, GresChoices(shards_per_gpu=shards), without_cgroups(slurm_box))

    state, log = slurm_box.register(texts, "n1")

    assert state == "IDLE", log


def test_slurmctld_loads_4000_nodes_of_8_gpus(slurm_box, h100):
    hardware = {f"gpu{number:04}": h100 | {"memory_mib": 100_000 + 2 * number} for number in range(4000)}

    accepted, log = slurm_box.controller_accepts(rendered(slurm_box, hardware))
    _, table = slurm_box.run("sinfo", "--Node", "--noheader", "--format=%N %G")

    assert accepted, log[-2000:]
    assert sorted(table.splitlines()) == [f"{name} gpu:h100:8" for name in hardware]


@pytest.mark.parametrize("name", ["RTX", "A100", "MIG"])
def test_slurmd_finds_every_gpu_of_an_autodetect_rendering(slurm_box, name):
    """fake_gpus.conf stands in for NVML, with the names that NVML's plugin derives."""
    hardware = small(getattr(machines, name))
    texts = rendered(slurm_box, {"n1": hardware}, GresChoices(autodetect=True), without_cgroups(slurm_box))
    texts["fake_gpus.conf"] = ""
    for gpu in hardware["gpus"]:
        kind = "_".join(filter(None, [*gpu["model"].lower().split(), gpu["profile"]]))
        texts["fake_gpus.conf"] += f"{kind}|16|0-7|(null)|{','.join(gpu['devices'])}\n"
    slurm_box.slurmd_gres(rendered(slurm_box, {"n1": hardware}, settings=without_cgroups(slurm_box)), "n1")
    # The box makes only the device files that gres.conf names, and clears them with each new set of files.
    script = 'cd /etc/slurm; printf %s "$1" > slurm.conf; printf %s "$2" > gres.conf; printf %s "$3" > fake_gpus.conf; '
    script += "HWLOC_SYNTHETIC='package:2 core:4 pu:2' slurmd -G -N n1"

    code, log = slurm_box.run(
        "sh", "-c", script, "sh", *(texts[f"{each}.conf"] for each in ("slurm", "gres", "fake_gpus"))
    )

    found = re.findall(r"Gres Name=gpu Type=(\S+) Count=([0-9]+)", log)
    wanted = re.findall(r"gpu:([^:]+):([0-9]+)", load(texts).nodes["n1"]["gres"])
    assert code == 0, log
    assert sorted(kind for kind, count in found for _ in range(int(count))) == sorted(
        kind for kind, count in wanted for _ in range(int(count))
    ), log
