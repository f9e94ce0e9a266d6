import pytest
from ansible_collections.gpuyard.cluster.plugins.module_utils.cluster.node import boot
from ansible_collections.gpuyard.cluster.plugins.module_utils.common.process import run
from ansible_collections.gpuyard.cluster.plugins.module_utils.hardware.model import Gpu

from gpuyard.lab.simulation import Card

IDLE = ("IDLE", "")
MISSING = "gpuyard hardware: GPU 0000:3b:00.0 is missing"


@pytest.fixture
def short_of_a_gpu(node, monkeypatch):
    monkeypatch.setattr(boot, "_PAUSE", 0)
    node.simulate(Card("a100"), Card("a100")).accept(max_drained=0)
    return node.simulate(Card("a100"), Card("a100", state="missing"))


def nvidia_smi(*commands):
    assert all(run(["nvidia-smi", *command.split()]).ok for command in commands)


def test_an_unchanged_node_needs_no_controller(node):
    node.simulate(Card("a100"), Card("mi210")).accept()
    node.scontrol.unlink()

    assert node.after("boot") == IDLE


def test_swapped_minors_drain_the_node(node):
    node.simulate(Card("a100"), Card("a100")).accept()
    node.simulate(Card("a100", minor=1), Card("a100", minor=0))

    assert node.after("boot")[1].startswith("gpuyard hardware: /dev/nvidia0 was 0000:18:00.0, is now 0000:3b:00.0")


@pytest.mark.parametrize("mode_survives", [True, False])
def test_mig_instances_come_back_under_the_same_ids(node, mode_survives):
    # These are not the places that the driver would choose.
    node.simulate(Card("a100"), Card("a100", mig=("3g.20gb",)))
    nvidia_smi("mig -dci", "mig -dgi", "mig -cgi 3g.20gb:0,1g.5gb:5 -C")
    node.write({path[1:]: "" for gpu in node.detect().gpus for path in gpu.devices})
    node.accept()
    recorded = node.detect()
    nvidia_smi("mig -dci", "mig -dgi", f"-i 1 -mig {int(mode_survives)}")

    assert node.after("boot") == IDLE
    assert node.detect() == recorded


def test_other_mig_instances_are_never_destroyed(node):
    node.simulate(Card("a100", mig=("3g.20gb",))).accept()
    other = node.simulate(Card("a100", mig=("1g.5gb",))).detect()

    assert node.after("boot") == ("IDLE+DRAIN", "gpuyard hardware: GPU 0000:18:00.0/gi2/ci0 is missing")
    assert node.detect() == other


def test_divided_instances_and_unknown_places():
    slices = [
        Gpu(f"A/{name}", "nvidia", None, "", "A", [], profile=profile)
        for name, profile in [("gi1/ci0", "1c.3g.20gb"), ("gi1/ci1", "2c.3g.20gb"), ("gi9/ci0", "1g.5gb")]
    ]

    assert list(map(" ".join, boot.mig_commands(slices))) == [
        "mig -i A -cgi 3g.20gb",
        "mig -i A -gi 1 -cci 1c.3g.20gb",
        "mig -i A -gi 1 -cci 2c.3g.20gb",
        "mig -i A -cgi 1g.5gb -C",
    ]


@pytest.mark.parametrize("simulated", [True, False])
def test_nvidia_modprobe_runs_for_real_cards_only(node, tmp_path, simulated):
    node.simulate(Card("a100", mig=("3g.20gb",))).accept()
    calls = tmp_path / "calls"
    calls.touch()
    node.tool("nvidia-modprobe", f"import sys\nprint(*sys.argv[1:], file=open({str(calls)!r}, 'a'), flush=True)")
    if not simulated:
        (node.root / "SIMULATED").unlink()

    assert node.after("boot") == IDLE
    instance = "-f /proc/driver/nvidia/capabilities/gpu0/mig/gi2"
    expected = ["-u -c 0", f"{instance}/access", f"{instance}/ci0/access"]
    assert calls.read_text().splitlines() == ([] if simulated else expected)


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (("DOWN+NOT_RESPONDING", "Not responding"), ("DOWN+DRAIN", MISSING)),
        (("DOWN+REBOOT_ISSUED", "reboot requested : reboot issued"), ("DOWN+DRAIN", MISSING)),
        (("IDLE+DRAIN", "fan [ticket 7]"), ("IDLE+DRAIN", "fan [ticket 7]")),
        (("DOWN", "fan"), ("DOWN+DRAIN", "fan")),
    ],
)
def test_an_admins_reason_is_kept(short_of_a_gpu, before, after):
    short_of_a_gpu.slurm_has(n1=before)

    assert short_of_a_gpu.after("boot") == after


def test_the_drain_waits_for_the_controller(short_of_a_gpu):
    short_of_a_gpu.slurm_has(away_for=3, n1=IDLE)

    assert short_of_a_gpu.after("boot") == ("IDLE+DRAIN", MISSING)


def test_the_wait_has_an_end(short_of_a_gpu, monkeypatch):
    monkeypatch.setattr(boot, "_PATIENCE", 0)
    short_of_a_gpu.slurm_has(away_for=3, n1=IDLE)

    assert short_of_a_gpu.run("boot") == 1


def test_a_node_that_slurm_does_not_know_is_not_waited_for(short_of_a_gpu, capsys):
    short_of_a_gpu.slurm_has(n2=IDLE)

    assert short_of_a_gpu.run("boot") == 1
    assert "trying again" not in capsys.readouterr().err
