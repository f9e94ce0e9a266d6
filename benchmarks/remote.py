"""The command with --host, from this machine to a lab's own sshd and Slurm."""

import contextlib
import json
import os
import shlex
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from ansible_collections.gpuyard.cluster.plugins.module_utils.common.errors import GpuyardError

from gpuyard.lab.access import SSH_CONFIG

from .lab import provisioned_lab
from .results import MISSED, Row, ratio, verdict

_HOST = "controller"
# No job runs, so that the lab's own work takes nothing from what is timed.
_SUBMIT = ("submit", "--sbatch=--hold", "--format", "json")
_LIMIT_S = 120


def measure(tiny: bool) -> list[Row]:
    # A socket's path is short.
    with (
        provisioned_lab() as lab,
        tempfile.TemporaryDirectory(dir="/tmp") as folder,
        contextlib.closing(_Laptop(Path(folder), lab.inventory / SSH_CONFIG)) as laptop,
    ):
        return [
            _logins(laptop, 1 if tiny else 30),
            *_many_logs(laptop, 3 if tiny else 1000, 1 if tiny else 5),
            *_large_log(laptop, 1 if tiny else 100, 1 if tiny else 5),
            _at_once(laptop, 2 if tiny else 50),
        ]


class _Laptop:
    """Runs the command that GPUYARD_BENCH_COMMAND names, or else this checkout's."""

    def __init__(self, folder: Path, config: Path) -> None:
        self.folder, self.name = folder, f"bench-{os.urandom(4).hex()}"
        self._program = os.environ.get("GPUYARD_BENCH_COMMAND") or str(Path(sys.executable).with_name("gpuyard"))
        self.ssh = ["ssh", "-F", str(config)]
        # ssh runs this after each login, and not for a session on a shared connection.
        counting = ["-oPermitLocalCommand=yes", f"-oLocalCommand=echo >> {folder}/logins"]
        self._env = {name: value for name, value in os.environ.items() if not name.startswith(("GPUYARD_", "PYTHON"))}
        self._env |= {"GPUYARD_SSH": shlex.join([*self.ssh, *counting]), "XDG_RUNTIME_DIR": str(folder)}
        self._env |= {"GPUYARD_HOME": f"{folder}/home", "GPUYARD_CONFIG": os.devnull}
        self._env |= {"GPUYARD_HOST": _HOST, "GPUYARD_FOLDER": self.name}

    def run(self, *words: str, output: str = os.devnull, limit_s: float = _LIMIT_S) -> None:
        with open(output, "wb") as file:
            done = subprocess.run(
                [self._program, *words], env=self._env, stdout=file, stderr=subprocess.PIPE, timeout=limit_s
            )
        if done.returncode != 0:
            raise GpuyardError(done.stderr.decode(errors="replace"))

    def submit(self, *options: str) -> Any:
        answer = self.folder / os.urandom(8).hex()
        self.run(*_SUBMIT, "--name", self.name, *options, "--", "true", output=str(answer), limit_s=600)
        return json.loads(answer.read_text())

    def there(self, script: str) -> str:
        return subprocess.check_output([*self.ssh, _HOST, script], stdin=subprocess.DEVNULL, text=True)

    def queued(self) -> list[str]:
        return [name for name in self.there("squeue --me -h -o %j").split() if name.startswith(self.name)]

    @property
    def logins(self) -> int:
        return len((self.folder / "logins").read_text())

    def log_out(self) -> None:
        for socket in (path for path in self.folder.glob("gpuyard-ssh/*") if path.is_socket()):
            subprocess.run([*self.ssh, "-S", str(socket), "-O", "exit", _HOST], capture_output=True)
            socket.unlink(missing_ok=True)
        (self.folder / "logins").write_text("")

    def close(self) -> None:
        self.log_out()
        ours = f"squeue --me -h -o '%F %j' | awk '/ {self.name}/ {{ print $1 }}'"
        self.there(f"{ours} | xargs -r scancel; rm -rf {self.name}")


def _logins(laptop: _Laptop, seconds: int) -> Row:
    laptop.log_out()
    with contextlib.suppress(subprocess.TimeoutExpired):
        laptop.run("logs", "-f", laptop.submit()["id"], limit_s=seconds)
    what = f"SSH logins for a submit, then {seconds} s of logs -f"
    return Row(what, str(laptop.logins), "1", verdict(laptop.logins == 1))


def _many_logs(laptop: _Laptop, count: int, rounds: int) -> Iterator[Row]:
    run = laptop.submit("--array", str(count))
    laptop.run("cancel", run["id"])
    write = f"echo trial $n | tee jobs/{laptop.name}/output-$n.log > results/{laptop.name}/$n"
    laptop.there(f"cd {run['work']} && for n in $(seq 0 {count - 1}); do {write}; done")
    shown, what = laptop.folder / "shown", f"logs / fetch of {count:,} tasks"

    def fetch() -> None:
        laptop.run("fetch", run["id"], tempfile.mkdtemp(dir=laptop.folder))

    try:
        times = _in_turns(laptop, rounds, [lambda: laptop.run("logs", run["id"], output=str(shown)), fetch])
    except subprocess.TimeoutExpired:
        yield Row(what, f"unfinished after {_LIMIT_S} s", "at most 2x", MISSED)
        return
    if shown.read_text().count("trial ") != count:
        raise GpuyardError("gpuyard logs did not print every task's line.")
    yield ratio(what, times[0], times[1], "s", 2)


def _large_log(laptop: _Laptop, megabytes: int, rounds: int) -> Iterator[Row]:
    run = laptop.submit()
    laptop.run("cancel", run["id"])
    log, shown = f"{run['work']}/jobs/{laptop.name}/output.log", laptop.folder / "shown"
    laptop.there(f"base64 /dev/urandom | head -c {megabytes}000000 > {log}")

    def cat() -> None:
        with open(laptop.folder / "copied", "wb") as file:
            subprocess.run([*laptop.ssh, _HOST, f"cat {log}"], stdin=subprocess.DEVNULL, stdout=file, check=True)

    def logs() -> None:
        laptop.run("logs", run["id"], output=str(shown))

    first, again, theirs = _in_turns(laptop, rounds, [logs, logs, cat], log_out=True)
    if shown.read_bytes() != (laptop.folder / "copied").read_bytes():
        raise GpuyardError("gpuyard logs did not print what ssh cat did.")
    yield ratio(f"logs / ssh cat of {megabytes} MB, each with a login", first, theirs, "s", 1.5)
    yield ratio("The same, after an earlier command", again, theirs, "s", 1.5)


def _in_turns(laptop: _Laptop, rounds: int, works: Sequence[Callable[[], None]], log_out: bool = False) -> list[float]:
    """The median wall time of each. With `log_out`, each round starts without a connection."""
    seconds: list[list[float]] = [[] for _ in works]
    for _ in range(rounds):
        if log_out:
            laptop.log_out()
        for work, samples in zip(works, seconds, strict=True):
            start = time.perf_counter()
            work()
            samples.append(time.perf_counter() - start)
    return list(map(statistics.median, seconds))


def _at_once(laptop: _Laptop, count: int) -> Row:
    laptop.log_out()
    before = set(laptop.queued())
    with ThreadPoolExecutor(count) as pool:
        failed = sum(each.exception() is not None for each in [pool.submit(laptop.submit) for _ in range(count)])
    new = [name for name in laptop.queued() if name not in before]
    measured = f"{failed} fail, {len(set(new))} queued, {len(new) - len(set(new))} twice; logins: {laptop.logins}"
    return Row(f"{count} submits at once", measured, "none fails", verdict(not failed and len(new) == count))
