"""tests/gpu needs a real card, so CI rehearses it on a simulated one to keep it in step with the code."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

from gpuyard.lab.node_files import stand_ins
from gpuyard.lab.simulation import Card
from tests.support.docker_runs import simulate

# These wait for 20 seconds of load each.
_LONG = "burn"
# Each process has its own stand-in for the driver, so none sees another hold the card.
_NEEDS_A_DRIVER = "another_process"


@pytest.mark.parametrize(
    "chosen",
    [f"not ({_LONG} or {_NEEDS_A_DRIVER})", pytest.param(_LONG, marks=pytest.mark.slow)],
    ids=["quick", "long"],
)
def test_the_gpu_tests_pass_on_a_simulated_card_but_for_the_one_that_asks_for_a_real_one(
    chosen: str, tmp_path: Path, monkeypatch: pytest.MonkeyPatch
) -> None:
    simulate(tmp_path, monkeypatch, Card("h100"), Card("h100"))
    for path, text in stand_ins().items():
        (tmp_path / "root" / path).parent.mkdir(exist_ok=True)
        (tmp_path / "root" / path).write_text(text)
    command = [sys.executable, "-m", "pytest", "-rfE", "-p", "no:cacheprovider", f"--basetemp={tmp_path}/tests"]
    command += ["-k", f"({chosen}) or is_real", "tests/gpu/test_machine.py"]

    said = subprocess.run(command, cwd=Path(__file__).parents[3], capture_output=True, text=True).stdout

    assert re.findall(r"^(?:FAILED|ERROR) \S+::(\S+)", said, re.MULTILINE) == ["test_the_gpu_is_real"], said
    assert " passed" in said.splitlines()[-1]
