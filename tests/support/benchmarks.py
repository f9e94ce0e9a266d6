import os
import subprocess
import sys
from pathlib import Path


def run_tiny(name, **env):
    """Run a benchmark at its tiny size, and return the rows of its table."""
    done = subprocess.run(
        [sys.executable, "-m", "benchmarks", "--tiny", name],
        cwd=Path(__file__).parents[2],
        env=os.environ | {"GPUYARD_PEER_ROLE": ""} | env,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=900,
    )
    assert done.returncode == 0, done.stderr[-4000:]
    head, *rows = done.stdout.strip().splitlines()
    assert head.startswith("WORK")
    return rows
