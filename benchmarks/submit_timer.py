"""The part of the benchmark `submit` that runs on the lab. It prints each program's times as JSON."""

import json
import os
import resource
import shutil
import subprocess
import sys
import time
from pathlib import Path

_ROUNDS = 1 if "--tiny" in sys.argv else 9
_SUBMITIT = """
import submitit
executor = submitit.AutoExecutor(folder="logs", cluster="slurm")
executor.update_parameters(timeout_min=5)
print(executor.submit(submitit.helpers.CommandFunction(["true"])).job_id)
"""
# The folder that each imports from, what its command's script does, and its arguments.
_PROGRAMS = {
    "gpuyard submit": ("ours", "from gpuyard.cli import main; main()", "submit --time 5 -- true"),
    "torchx run": ("peers", "from torchx.cli.main import main; main()", "run -s slurm -cfg time=5 utils.sh true"),
    "submitit script": ("peers", _SUBMITIT, ""),
}


def main() -> None:
    here = Path.cwd()
    # All three get the real sbatch. Their jobs are held, so that none runs while the next is timed.
    (here / "bin").mkdir()
    (here / "bin/sbatch").write_text(f'#!/bin/sh\nexec {shutil.which("sbatch")} --hold --comment={here.name} "$@"\n')
    # TorchX fails without accounting, which the lab lacks. An answer that costs nothing is in its favour.
    (here / "bin/sacct").write_text("#!/bin/sh\necho 'JobID|JobName|State'\necho \"$3|sh-0|PENDING\"\n")
    for program_file in (here / "bin").iterdir():
        program_file.chmod(0o755)
    (here / "project").mkdir()
    env = {**os.environ, "PATH": f"{here}/bin:{os.environ['PATH']}", "GPUYARD_HOME": f"{here}/home", "HOME": str(here)}
    env.pop("PYTHONDONTWRITEBYTECODE", None)
    seconds: dict[str, dict[str, list[float]]] = {clock: {name: [] for name in _PROGRAMS} for clock in ("wall", "CPU")}
    try:
        for turn in range(1 + _ROUNDS):
            for name, (folder, program, arguments) in _PROGRAMS.items():
                argv = [sys.executable, "-c", program, *arguments.split()]
                wall, cpu = time.perf_counter(), _cpu_seconds()
                subprocess.run(argv, env=env | {"PYTHONPATH": f"{here}/{folder}"}, cwd="project", stdout=2, check=True)
                # The first turn compiles the modules.
                if turn:
                    seconds["wall"][name].append(time.perf_counter() - wall)
                    seconds["CPU"][name].append(_cpu_seconds() - cpu)
    finally:
        queue = subprocess.check_output(["squeue", "--me", "--noheader", "--format=%A %k"], text=True).splitlines()
        queued = [line.split()[0] for line in queue if line.endswith(here.name)]
        subprocess.run(["scancel", *queued], check=False)
    if len(queued) != (1 + _ROUNDS) * len(_PROGRAMS):
        sys.exit(f"{len(queued)} jobs were queued, which is not one for each submission.")
    print(json.dumps(seconds))


def _cpu_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


if __name__ == "__main__":
    main()
