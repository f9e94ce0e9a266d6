"""Run ansible-playbook from the checkout, and take its cost."""

import os
import re
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from ansible_collections.gpuyard.cluster.plugins.module_utils.common.errors import GpuyardError

ROOT = Path(__file__).parents[1]


class Cost(NamedTuple):
    seconds: float
    # Of ansible-playbook and all its workers.
    cpu_seconds: float
    # Of the largest of those processes.
    peak_bytes: int
    changed: int
    output: str


def run_playbook(
    inventory: Path, playbook: str | Path, env: Mapping[str, str] | None = None, options: Sequence[str] = ()
) -> Cost:
    """The checkout's ansible.cfg applies, with Ansible's default output, and none of the caller's own settings."""
    own = {key: value for key, value in os.environ.items() if not key.startswith("ANSIBLE_")}
    began = time.monotonic()
    with subprocess.Popen(
        [Path(sys.executable).with_name("ansible-playbook"), "-i", inventory, *options, playbook],
        cwd=ROOT,
        env={**own, "ANSIBLE_NOCOLOR": "1", "ANSIBLE_STDOUT_CALLBACK": "default", **(env or {})},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    ) as process:
        output = process.stdout.read() if process.stdout else ""
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(status)
    seconds = time.monotonic() - began
    if process.returncode:
        raise GpuyardError(f"{playbook} failed:\n{output[-4000:]}")
    changed = sum(map(int, re.findall(r"\bchanged=([0-9]+)", output.rpartition("PLAY RECAP")[2])))
    return Cost(seconds, usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024, changed, output)
