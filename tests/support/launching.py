"""Runs a job's real task script on this machine, as a backend would on each node."""

import os
import subprocess
import time
from pathlib import Path

from gpuyard.core import shell
from gpuyard.core.task_script import task_script


def output_folder(work, job):
    return work / "results" / job.name


def start_node(work, job, node=0, *, before=(), path=(), **environment):
    script = work / "jobs" / job.name / "task.sh"
    text = shell.encoded(task_script(job))
    # An earlier node may be reading it.
    if not script.exists() or script.read_bytes() != text:
        script.parent.mkdir(parents=True, exist_ok=True)
        output_folder(work, job).mkdir(parents=True, exist_ok=True)
        script.write_bytes(text)
    variables = {
        "PATH": os.pathsep.join([*map(str, path), os.defpath]),
        "HOME": str(work),
        "GPUYARD_JOB_ID": "7",
        "GPUYARD_ATTEMPT": "1",
        "GPUYARD_HEAD": "127.0.0.1",
        "GPUYARD_PORT": "61007",
        "GPUYARD_NODE_RANK": str(node),
    }
    return subprocess.Popen(
        [*before, "/bin/sh", script],
        env=variables | environment,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        errors="surrogateescape",
    )


def finish(processes, timeout=300):
    """Return the exit codes and the outputs."""
    try:
        outputs = [process.communicate(timeout=timeout)[0] for process in processes]
    finally:
        for process in processes:
            process.terminate()
    return [process.returncode for process in processes], outputs


def write_program(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    path.chmod(0o755)
    return path


def family(pid):
    """A process and all its descendants."""
    children = [word for file in Path(f"/proc/{pid}/task").glob("*/children") for word in file.read_text().split()]
    return [pid, *(each for child in children for each in family(int(child)))]


def wait_until(condition, timeout=120):
    deadline = time.monotonic() + timeout
    while not condition():
        assert time.monotonic() < deadline, "it did not happen in time"
        time.sleep(0.05)
