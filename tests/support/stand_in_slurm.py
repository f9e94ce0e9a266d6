"""For tests of what happens before a job runs. sbatch only answers, and `run_task` does what a node would."""

import os
import subprocess
from pathlib import Path

from gpuyard.backends.slurm.squeue import MARK

_COMMANDS = {
    "sbatch": 'echo "$@" >> "${0%/*}/queued"; echo 7',
    "squeue": "",
    "scancel": "",
    "sacct": "exit 1",
    "stand-in-ssh": 'for last; do :; done; exec sh -c "$last"',
}


def install(folder, monkeypatch):
    """Every host is this machine. Return the file that gets a line for each sbatch."""
    programs = folder / "bin"
    programs.mkdir()
    for name, script in _COMMANDS.items():
        (programs / name).write_text(f"#!/bin/sh\n{script}\n")
        (programs / name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{programs}:{os.environ['PATH']}")
    monkeypatch.setenv("GPUYARD_SSH", "stand-in-ssh")
    monkeypatch.setenv("GPUYARD_HOME", str(folder / "home"))
    for name in ("GPUYARD_HOST", "GPUYARD_FOLDER"):
        monkeypatch.delenv(name, raising=False)
    (programs / "queued").touch()
    return programs / "queued"


def run_task(record, index=None):
    """Run the first job's own script, leave its log and state behind, and return the log."""
    name, suffix = record.run.jobs[0].name, "" if index is None else f"-{index}"
    folder = Path(record.work, "jobs", name)
    Path(record.work, "results", name).mkdir(parents=True, exist_ok=True)
    env = os.environ | ({} if index is None else {"GPUYARD_ARRAY_INDEX": str(index)})
    done = subprocess.run(["sh", folder / "task.sh"], stdout=subprocess.PIPE, stderr=subprocess.STDOUT, env=env)
    (folder / f"output{suffix}.log").write_bytes(done.stdout)
    (folder / f"state{suffix}").write_text(f"started 7 n1\nexited {done.returncode}\n")
    return os.fsdecode(done.stdout)


def queue_row(name, job_id, state, code="0:0", nodes="", start="N/A", reason="None", folder=""):
    """What squeue prints of a job when a run is polled."""
    return "".join(f"{cell}{MARK}" for cell in (job_id, name, "N/A", state, code, nodes, start, reason, folder))


def printing(row):
    return f"echo '{row}'"
