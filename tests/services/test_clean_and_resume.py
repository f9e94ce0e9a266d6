"""`gpuyard clean` at a terminal, between a sweep of real processes and its resumption."""

import os
import pty
import subprocess
import sys
from pathlib import Path

from gpuyard.client.client import Client
from tests.unit.experiments import test_run

grid, project, run = test_run.grid, test_run.project, test_run.run


def clean(answer):
    keyboard, terminal = pty.openpty()
    with open(keyboard, "wb", 0) as keys, open(terminal, "rb") as stdin:
        keys.write(answer)
        command = [Path(sys.executable).with_name("gpuyard"), "clean", "--older-than", "0"]
        return subprocess.run(command, stdin=stdin, capture_output=True, text=True, timeout=120)


def test_a_sweep_is_resumed_with_its_prepared_data_after_a_clean(run, project, tmp_path):
    # As tar does, it gives its file an old time.
    (project / "pre.sh").write_text(f"echo pre >> {tmp_path}/ran; echo 5 > data; touch -t 200101010000 data")
    script = f'echo "$6" >> {tmp_path}/ran; [ "$6" = 1 ] && exit 1; echo "performance: $(cat data) score"; [ -s data ]'
    (project / "train.sh").write_text(script)
    text = (
        grid("{categorical: {kind: [a]}}", "random_seeds: [1, 2]") + "pre_processing_args: {processing_fname: pre.sh}"
    )
    assert run(text, "--max-running", "1").exit_code == 1
    (code,) = Path(Client().records.find(None).work, "code").iterdir()

    for answer in (b"n\n", b"\n", b"\x04"):
        asked = clean(answer)
        assert "Remove them?" in asked.stderr and "Traceback" not in asked.stderr and (code / "train.sh").exists()
    assert "Removed 1 of 1" in clean(b"y\n").stderr and sorted(os.listdir(code)) == [".gpuyard", "data", "out"]

    (project / "train.sh").write_text(script.replace("= 1", "= 0"))
    resumed = run(text, "--resume")

    assert resumed.exit_code == 0, resumed.output
    assert (tmp_path / "ran").read_text().split() == ["pre", "1", "2", "1"]
    assert "Removed 1 of 1" in clean(b"y\n").stderr
    (code,) = Path(Client().records.find(None).work, "code").iterdir()
    assert sorted(os.listdir(code)) == [".gpuyard", "data", "out"]
