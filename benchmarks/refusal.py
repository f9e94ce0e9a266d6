"""How soon a sweep that is too large for the lab's Slurm is refused, over SSH."""

import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from gpuyard.lab.cluster import USER, Lab

from .lab import provisioned_lab
from .results import Row, verdict

_EXAMPLE = Path(__file__).parents[1] / "examples/experiment"
_AT_ONCE_S = 5
_TARGET = f"refused within {_AT_ONCE_S} s, naming the limit, with no job queued"


def measure(tiny: bool) -> list[Row]:
    """A smaller sweep would not be refused, so it has no tiny size."""
    command = os.environ.get("GPUYARD_BENCH_COMMAND") or Path(sys.executable).with_name("gpuyard")
    with provisioned_lab() as lab:
        what, measured, met = _try(lab, Path(command).absolute())
    return [Row(what, measured, _TARGET, verdict(met))]


def _try(lab: Lab, command: Path) -> tuple[str, str, bool]:
    *ssh, host = lab.ssh_command("controller", USER)

    def ask(script: str) -> str:
        return subprocess.check_output([*ssh, host, script], text=True, stdin=subprocess.DEVNULL)

    limit = int(re.findall(r"MaxJobCount\s*= (\d+)", ask("scontrol show config"))[0])
    work = ask('mktemp -d -p "$HOME"').strip()
    with tempfile.TemporaryDirectory() as home:
        project = shutil.copytree(_EXAMPLE, Path(home, "project"), ignore=shutil.ignore_patterns("experiments"))
        grid, config = project / "grid.yaml", Path(home, "config.toml")
        # Each bin has two seeds.
        grid.write_text(grid.read_text().replace("bins: 3", f"bins: {(bins := -(-limit // 2))}"))
        config.touch()
        env = os.environ | {"GPUYARD_SSH": shlex.join(ssh), "GPUYARD_HOME": home, "GPUYARD_CONFIG": str(config)}
        # A connection that stayed open would outlast its lab.
        env["GPUYARD_SSH_PERSIST"] = "1"
        options = ["--backend=slurm", f"--host={host}", f"--folder={work}", "--detach"]
        started = time.perf_counter()
        done = subprocess.run(
            [command, "experiment", "run", grid.name, *options], cwd=project, env=env, capture_output=True, text=True
        )
        seconds = time.perf_counter() - started
    ids = ask(f"cat {work}/work/*/jobs/*/id 2> /dev/null; true").split()
    ask(f"for id in {' '.join(ids)}; do scancel --quiet $id; done; rm -rf {work}")
    refused, named = done.returncode != 0, f"MaxJobCount={limit}" in done.stderr
    measured = f"{'refused' if refused else 'taken'} after {seconds:.3g} s, limit {'named' if named else 'not named'}"
    met = refused and named and not ids and seconds < _AT_ONCE_S
    return f"A sweep of {2 * bins:,} trials, MaxJobCount={limit}", f"{measured}, {len(ids)} arrays queued", met
