"""The part of the benchmark `sweep` that runs on the lab. It prints each program's times as JSON."""

import json
import os
import resource
import shutil
import subprocess
import sys
import time
from pathlib import Path

# Slurm holds 10,000 jobs by default, and counts cancelled ones for five minutes. This makes 8,000.
_ROUNDS, _POLLS, _TRIALS = (1, 1, 6) if "--tiny" in sys.argv else (3, 3, 1000)
_OURS = "gpuyard experiment run"
_SUBMITIT = f"""
import submitit
executor = submitit.AutoExecutor(folder="../logs", cluster="slurm")
executor.update_parameters(timeout_min=5, slurm_array_parallelism=4)
train = submitit.helpers.CommandFunction(["python3", "train.py"])
print(executor.map_array(train, [f"-lrate={{step / {_TRIALS}}}" for step in range({_TRIALS})])[0].job_id)
"""
_WAIT = f"""
import itertools
from gpuyard.client.client import Client
client = Client()
for status in itertools.islice(client.watch(client.records.find(None)), {_POLLS}):
    assert status.counts == {{"pending": {_TRIALS}}}, status
"""
_PROGRAMS = {
    _OURS: ("ours", "from gpuyard.cli import main; main()", "experiment run grid.yaml --backend slurm --detach"),
    "submitit array": ("peers", _SUBMITIT, ""),
}


def main() -> None:
    here = Path.cwd()
    (here / "bin").mkdir()
    # Both get the real programs. Their jobs are held, so that none runs while the next is timed.
    for name, more in {"sbatch": f"--hold --comment={here.name}", "squeue": "", "scontrol": ""}.items():
        script = f'#!/bin/sh\necho {name} >> {here}/calls\nexec {shutil.which(name)} {more} "$@"\n'
        (here / "bin" / name).write_text(script)
        (here / "bin" / name).chmod(0o755)
    grid = here / "example/grid.yaml"
    grid.write_text(grid.read_text().replace("bins: 3", f"bins: {_TRIALS // 2}"))
    env = {**os.environ, "PATH": f"{here}/bin:{os.environ['PATH']}", "GPUYARD_HOME": f"{here}/home", "HOME": str(here)}
    env.pop("PYTHONDONTWRITEBYTECODE", None)

    def calls_of(folder: str, program: str, arguments: str = "") -> list[str]:
        (here / "calls").write_text("")
        argv = [sys.executable, "-c", program, *arguments.split()]
        subprocess.run(argv, env=env | {"PYTHONPATH": f"{here}/{folder}"}, cwd="example", stdout=2, check=True)
        return (here / "calls").read_text().split()

    seconds: dict[str, dict[str, list[float]]] = {clock: {name: [] for name in _PROGRAMS} for clock in ("wall", "CPU")}
    counts: dict[str, float] = {}
    for turn in range(1 + _ROUNDS):
        for name, program in _PROGRAMS.items():
            try:
                wall, cpu = time.perf_counter(), _cpu_seconds()
                calls = calls_of(*program)
                # The first turn compiles the modules.
                if turn:
                    seconds["wall"][name].append(time.perf_counter() - wall)
                    seconds["CPU"][name].append(_cpu_seconds() - cpu)
                elif name == _OURS:
                    counts[f"Calls of sbatch for {_TRIALS:,} trials"] = calls.count("sbatch")
                    counts["Calls to Slurm for each poll"] = len(calls_of("ours", _WAIT)) / _POLLS
            finally:
                queued = _cancel(here.name)
            if queued != _TRIALS:
                sys.exit(f"{name} queued {queued} jobs, and not {_TRIALS}.")
    print(json.dumps({**seconds, "counts": counts}))


def _cancel(comment: str) -> int:
    """Return how many jobs there were."""
    queue = subprocess.check_output(["squeue", "--me", "--array", "--noheader", "--format=%F %k"], text=True)
    queued = [line.split()[0] for line in queue.splitlines() if line.endswith(comment)]
    if queued:
        subprocess.run(["scancel", *set(queued)], check=False)
    return len(queued)


def _cpu_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


if __name__ == "__main__":
    main()
