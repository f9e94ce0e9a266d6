"""A researcher's round trip from outside the lab, on one SSH login."""

import json
import subprocess
import tempfile
from pathlib import Path

import pytest

from tests.cluster.slurm import eventually

# It takes its time over saving, as a large model does.
TRAIN = """mkdir outputs; echo model > outputs/model.pt
trap 'sleep 12; echo saved > outputs/last.pt; exit' TERM; echo at work; while :; do sleep 1; done"""


@pytest.fixture
def laptop(gpuyard, tmp_path):
    """Runs the command with a shared connection. The file `logins` gets a line for each login."""
    counting = f"{gpuyard.ssh} -oPermitLocalCommand=yes '-oLocalCommand=echo >> {tmp_path}/logins'"
    with tempfile.TemporaryDirectory(dir="/tmp") as runtime:
        env = {"GPUYARD_SSH": counting, "GPUYARD_SSH_PERSIST": "600", "XDG_RUNTIME_DIR": runtime, "TOKEN": "hunter2"}
        yield lambda *words: gpuyard(*words, env=env, cwd=tmp_path / "project")
        for socket in filter(Path.is_socket, Path(runtime).glob("*/*")):
            subprocess.run(["ssh", "-F", "/dev/null", "-S", socket, "-O", "exit", "any"], check=True)


def test_cancel_waits_for_the_end_and_what_the_job_wrote_in_its_snapshot_comes_back(laptop, alice, tmp_path):
    (tmp_path / "project").mkdir()
    (tmp_path / "project/train.sh").write_text(TRAIN)
    options = ("--host=controller", "--memory=100M", "--snapshot", "--secret=TOKEN", "--format=json")
    run = json.loads(laptop("submit", *options, "--", "sh", "train.sh").stdout)
    eventually(lambda: "at work" in laptop("logs", run["id"]).stdout)

    cancelled = laptop("cancel", run["id"])

    assert cancelled.returncode == 0 and cancelled.stdout.startswith(f"{run['id']}: cancelled")
    assert run["id"] not in alice.check_output("squeue --me --noheader --format=%j")
    assert not alice.check_output(f"find {run['work']} -name secrets.sh")
    assert laptop("fetch", run["id"], str(tmp_path / "got")).returncode == 0
    fetched = {path.name: path.read_text() for path in (tmp_path / "got").rglob("*") if path.is_file()}
    assert fetched == {"model.pt": "model\n", "last.pt": "saved\n"}
    assert (tmp_path / "logins").read_text() == "\n"
