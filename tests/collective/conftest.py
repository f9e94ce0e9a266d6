import contextlib
import json
import os
import socket
import subprocess
from pathlib import Path
from typing import NamedTuple

import pytest

from gpuyard.formats import nccl
from gpuyard.formats.nccl.log.reader import parse_log

PROGRAM = Path(nccl.__file__).parent / "run/collective.py"


class Outcome(NamedTuple):
    codes: list[int]
    outputs: list[str]

    @property
    def runs(self):
        return parse_log([self.outputs[0].encode()])


@pytest.fixture(scope="session")
def torch_python():
    python = Path(os.environ.get("GPUYARD_TORCH_PYTHON") or Path(__file__).parents[2] / ".venv/torch/bin/python")
    if not python.exists():
        stop = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
        stop(f"no Python with torch at {python}; run scripts/set-up torch, or set GPUYARD_TORCH_PYTHON")
    return python


@pytest.fixture(scope="session")
def launch(torch_python):
    """Start a process for each rank on loopback. Several commands, or a fault, go through driver.py."""

    def start(ranks, *commands, fault="", started=None):
        ports = _free_ports(len(commands))
        argv = [torch_python, PROGRAM, *commands[0].split()]
        if fault or len(commands) > 1:
            plan = json.dumps(list(zip(commands, ports, strict=True)))
            argv = [torch_python, Path(__file__).with_name("driver.py"), PROGRAM, fault, plan]
        shared = {"WORLD_SIZE": str(ranks), "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(ports[0])}
        shared |= {"GLOO_SOCKET_IFNAME": "lo", "PATH": os.defpath, "CUDA_VISIBLE_DEVICES": ""}
        processes = [
            subprocess.Popen(
                argv,
                env={**shared, "RANK": str(rank), "LOCAL_RANK": str(rank)},
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                text=True,
            )
            for rank in range(started or ranks)
        ]
        try:
            outputs = [process.communicate(timeout=300)[0] for process in processes]
        finally:
            for process in processes:
                process.kill()
        return Outcome([process.returncode for process in processes], outputs)

    return start


@pytest.fixture(scope="session")
def evaluate(torch_python):
    """Run Python text with the program's names in scope, and return what it prints."""

    def run(code, **environment):
        argv = [torch_python, "-c", f"import runpy; globals().update(runpy.run_path({str(PROGRAM)!r}))\n{code}"]
        return subprocess.run(argv, env=environment, stdout=subprocess.PIPE, text=True, timeout=300).stdout

    return run


def _free_ports(count):
    with contextlib.ExitStack() as stack:
        return [stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)]
