import errno
import os

import pytest
from ansible_collections.gpuyard.cluster.plugins.module_utils.common.errors import GpuyardError
from ansible_collections.gpuyard.cluster.plugins.module_utils.common.process import run

from gpuyard.lab.simulation import MINORS, Card, Machine, device_files, nvidia_smi


@pytest.mark.parametrize("card", [Card("h100", mig=("1g.10gb",) * 7), Card("mi300x", partition="cpx")])
def test_the_fullest_machines_have_a_stable_minor_for_each_device(card):
    minors = device_files(Machine((card,) * 8))

    assert len(set(minors.values()) & set(range(MINORS))) == len(minors) > 64
    assert device_files(Machine((card,))).items() <= minors.items()


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: Card("a101"), "Choose from"),
        (lambda: Card("rtx4090", mig=("1g.5gb",)), "It has none"),
        (lambda: Card("a100", mig=("3g.20gb",) * 3), "do not fit"),
        (lambda: Machine((Card("t4", minor=1), Card("t4"))), "same minor"),
        (lambda: device_files(Machine((Card("t4", minor=200),))), "more device files"),
    ],
)
def test_an_impossible_machine_is_refused(make, words):
    with pytest.raises(GpuyardError, match=words):
        make()


def test_the_stand_in_answers_what_people_ask(bench):
    bench.simulate(Card("a100"), Card("t4"))

    assert "SIMULATED" in run(["nvidia-smi"]).stdout
    assert run(["nvidia-smi", "-i", "1", "--query-gpu=name", "--format=csv,noheader"]).stdout == "Tesla T4\n"
    assert run(["nvidia-smi", "--query-gpu=minor_number", "--format=csv"]).code == 2


def test_the_stand_in_hides_cards_that_are_fenced_off(bench, monkeypatch, capsys):
    bench.simulate(Card("a100"), Card("t4"))

    def fenced(path, flags):
        raise OSError(errno.EPERM if path.endswith("nvidia0") else errno.ENXIO, "")

    with monkeypatch.context() as patch:
        patch.setattr(os, "open", fenced)
        patch.setattr("sys.argv", ["nvidia-smi", "-L"])
        nvidia_smi.main()

    assert [line.partition(" (")[0] for line in capsys.readouterr().out.splitlines()] == ["GPU 0: Tesla T4"]
