"""Tasks as containers, through the `docker` command.

Each has a `docker run` of its own, which writes the log and holds a lock on it. So any driver can tell, without asking
the engine, whether a task has news.
"""

from __future__ import annotations

import calendar
import contextlib
import json
import os
import re
import signal
import socket
import subprocess
import time
from collections.abc import Mapping, Sequence
from typing import Any

from ...common.errors import GpuyardError
from ...common.process import Outcome, run
from ...hardware.model import Gpu
from .gpus import Claim, hardware_root, take
from .plan import JobPlan, task_name
from .runner import Ended, RunnerDown, Running, Starting
from .tasks import Task

_GPU_LABEL = "gpuyard.gpus"
_NVIDIA_SHARED = ("/dev/nvidiactl", "/dev/nvidia-uvm", "/dev/nvidia-uvm-tools")
_GONE = re.compile(r"no such (container|object)", re.IGNORECASE)
_USAGE = re.compile(r"^Usage:|docker run --help")
_URL = re.compile(r"(\w+://)(?:\[[^]]*\]|[^:/]*):(\d+)(.*)")
_FOLLOW = 'docker logs --follow --since "$2" "$1"; docker wait "$1" > /dev/null 2>&1'


def gpu_options(gpus: Sequence[Gpu]) -> list[str]:
    """Return the options of `docker run` that give a container these GPUs, and no others."""
    if not gpus:
        return []
    options = [f"--label={_GPU_LABEL}={','.join(gpu.id for gpu in gpus)}"]
    if gpus[0].vendor == "nvidia":
        if unnamed := [gpu.id for gpu in gpus if not gpu.uuid]:
            raise GpuyardError(f"GPU {unnamed[0]} has no UUID, by which Docker would find it. Is nvidia-smi on PATH?")
        # Files that only NVIDIA's hook has let in are taken away again by a `systemctl daemon-reload`.
        files = dict.fromkeys([*_NVIDIA_SHARED, *(path for gpu in gpus for path in gpu.devices)])
        options += [f"--device={path}" for path in files if (hardware_root() / path.lstrip("/")).exists()]
        # Docker reads the value as CSV.
        return [*options, f'--gpus="device={",".join(str(gpu.uuid) for gpu in gpus)}"']
    devices = ["/dev/kfd", *(path for gpu in gpus for path in gpu.devices)]
    groups = set()
    for path in devices:
        with contextlib.suppress(OSError):
            groups.add((hardware_root() / path.lstrip("/")).stat().st_gid)
    options += [f"--device={path}" for path in devices]
    # By number, since the image has its own idea of "render" and "video". Root's group opens far more than a GPU.
    return options + [f"--group-add={gid}" for gid in sorted(groups - {0})]


def engine() -> dict[str, Any]:
    """Return what the engine says of itself, or raise with what to do."""
    outcome, host = run(["docker", "info", "--format={{json .}}"]), socket.gethostname()
    if outcome.code == 127:
        raise GpuyardError(f"{host} has no `docker` command. Install Docker, or name another machine with --host.")
    info: dict[str, Any] = {}
    with contextlib.suppress(ValueError):
        info = json.loads(outcome.stdout)
    if outcome.ok and info and not info.get("ServerErrors"):
        return info
    message = " ".join(info.get("ServerErrors") or [outcome.stderr.strip() or outcome.complaint])
    advice = 'Ask your admin to add you to the group "docker".' if "permission denied" in message else "Start it."
    raise GpuyardError(f"Docker's engine on {host} does not answer: {message.rstrip('.')}\n{advice}")


def engine_faults(job: JobPlan, info: Mapping[str, Any]) -> list[str]:
    cpus, host, faults = info.get("NCPU"), socket.gethostname(), []
    if cpus and (job.cpus or 0) > cpus:
        faults.append(f"It asks for {job.cpus} CPUs, but {host} has {cpus}. Ask for fewer.")
    if job.cpu_choice and max(job.cpu_choice) >= (present := os.sysconf("SC_NPROCESSORS_CONF")):
        faults.append(f"It names CPU {max(job.cpu_choice)}, but those of {host} are 0 to {present - 1}.")
    if job.memory_mib and info.get("MemoryLimit") is False:
        faults.append(f"Docker on {host} cannot limit memory (`docker info` says why). Leave the limit out.")
    return faults


class Docker:
    def __init__(self, run_id: str) -> None:
        self._run = run_id
        self._clients: dict[Task, subprocess.Popen[bytes]] = {}
        self._polled: dict[Task, float] = {}
        self._pulling: dict[Task, bool] = {}
        self._resumed: set[Task] = set()

    def gpus_in_use(self) -> Mapping[str, str]:
        alive = [f"--filter=status={status}" for status in ("created", "running", "paused", "restarting")]
        layout = f'--format={{{{.Names}}}} {{{{.Label "{_GPU_LABEL}"}}}}'
        listed = _checked(run(["docker", "ps", "--all", f"--filter=label={_GPU_LABEL}", *alive, layout]))
        rows = (line.partition(" ") for line in listed.stdout.splitlines())
        return {gpu: name for name, _, gpus in rows for gpu in gpus.split(",")}

    def start(self, task: Task, variables: Mapping[str, str], claim: Claim) -> None:
        self._polled[task] = time.monotonic()
        try:
            # Whatever ends the client must not end the task.
            script = task.folder / ("run.sh" if task.job.wrapped else "docker.sh")
            options = ["sh", str(script), "--sig-proxy=false", *gpu_options(claim.gpus)]
        except GpuyardError as error:
            task.write_log(str(error))
            return
        self._attach(task, options, {**variables, "GPUYARD_JOB_ID": self._name(task)}, claim.locks)

    def look(self, tasks: Sequence[Task]) -> Mapping[Task, Starting | Running | Ended]:
        now, news = time.monotonic(), {}
        # Before the engine is asked: once the client is gone, its answer is final.
        attached = {task: self._has_client(task) for task in tasks}
        due = [task for task in tasks if not attached[task] or now >= self._polled.get(task, -60) + self._pause(task)]
        found = self._inspect(due)
        for task in due:
            self._polled[task] = now
            news[task] = self._read(task, found.get(self._name(task)), attached[task])
        return news

    def signal(self, task: Task, name: str) -> bool:
        # start.sh hands it on to every process, and KILL ends them all with the first.
        if run(["docker", "kill", f"--signal={name}", self._name(task)]).ok:
            return True
        # An upload gets the grace time, and a download none.
        copying = task.job.storage and _phase(task) in (("before", "upload") if name == "KILL" else ("before",))
        if task in self._clients and (copying or (self._pulling.get(task) and not self._has_image(task))):
            with contextlib.suppress(OSError):
                os.killpg(self._clients[task].pid, signal.SIGKILL)
        return name == "TERM" and task.job.storage and _phase(task) == "upload"

    def address(self, task: Task, url: str) -> str:
        parts = _URL.fullmatch(url)
        network = self._inspect([task]).get(self._name(task), {}).get("NetworkSettings") or {}
        if not parts:
            return url
        scheme, port, rest = parts.groups()
        for published in (network.get("Ports") or {}).get(f"{port}/tcp") or ():
            host = socket.gethostname() if published["HostIp"] in ("", "0.0.0.0", "::") else published["HostIp"]
            return f"{scheme}{f'[{host}]' if ':' in host else host}:{published['HostPort']}{rest}"
        own = [each["IPAddress"] for each in (network.get("Networks") or {}).values() if each.get("IPAddress")]
        return f"{scheme}{own[0]}:{port}{rest}" if own else url

    def remove(self, task: Task) -> None:
        outcome = run(["docker", "rm", "--force", "--volumes", self._name(task)], timeout=600)
        if not outcome.ok and self._inspect([task]):
            # Its name is taken, which only another attempt would mind, and that one then fails with Docker's words.
            task.write_log(f"could not remove the container {self._name(task)}: {outcome.complaint}")
        if client := self._clients.pop(task, None):
            client.wait()
        self._polled.pop(task, None)
        self._pulling.pop(task, None)
        self._resumed.discard(task)

    def _name(self, task: Task) -> str:
        return task_name(self._run, task.job.name, task.index)

    def _pause(self, task: Task) -> float:
        return 10 if task.progress.state == "running" else 1 if self._pulling.get(task) else 0.25

    def _attach(self, task: Task, argv: Sequence[str], variables: Mapping[str, str], locks: Sequence[int]) -> None:
        with task.log.open("ab") as log:
            take(log.fileno())
            self._clients[task] = subprocess.Popen(
                argv,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                env={**os.environ, **variables},
                pass_fds=locks,
                start_new_session=True,
            )

    def _has_client(self, task: Task) -> bool:
        if task in self._clients:
            return self._clients[task].poll() is None
        with task.log.open("ab") as log:
            return not take(log.fileno())

    def _has_image(self, task: Task) -> bool:
        return run(["docker", "image", "inspect", "--format={{.Id}}", task.job.image]).ok

    def _inspect(self, tasks: Sequence[Task]) -> dict[str, Any]:
        if not tasks:
            return {}
        outcome = run(["docker", "container", "inspect", *map(self._name, tasks)])
        if not _GONE.search(outcome.stderr):
            _checked(outcome)
        return {each["Name"].lstrip("/"): each for each in json.loads(outcome.stdout or "[]")}

    def _read(self, task: Task, container: Mapping[str, Any] | None, attached: bool) -> Starting | Running | Ended:
        state = container["State"] if container else {}
        if state.get("Status") in (None, "created"):
            if not attached:
                return Ended(None, reason=self._why_absent(task, state))
            if task.job.storage and _phase(task) in ("", "before"):
                return Starting("its artifacts and blobs are being copied")
            if task not in self._pulling or container:
                self._pulling[task] = not container and not self._has_image(task)
            return Starting(f"Docker is pulling {task.job.image}" if self._pulling[task] else "it is starting")
        if not attached and state["Running"]:
            self._take_up_log(task)
        if attached or state["Running"]:
            return Running(_seconds(state["StartedAt"]))
        code, phase = state["ExitCode"], _phase(task) if task.job.storage else ""
        if task not in self._resumed and phase in ("", "command") and self._log_is_short(task, code):
            self._take_up_log(task)
            self._clients[task].wait()
        if self._resume(task, code, phase):
            return Running(_seconds(state["StartedAt"]))
        if task.job.storage and code == 0 and phase != "done":
            return Ended(1, reason=_why_not_copied(task))
        return Ended(code, bool(code) and (state["OOMKilled"] or self._had_oom(task, state)), _why_failed(task, state))

    def _resume(self, task: Task, code: int, phase: str) -> bool:
        """Do what follows the container, if run.sh did not live to do it."""
        own = self._clients.get(task)
        if not task.job.wrapped or phase in ("done", "failed") or task in self._resumed:
            return False
        if phase == "upload" and task.progress.stopped_at is not None:
            return False
        if not task.job.storage and own and own.returncode == code and "run.sh" in str(own.args):
            return False
        self._resumed.add(task)
        which = {"GPUYARD_ATTEMPT": str(task.progress.attempt)}
        which["GPUYARD_ARRAY_INDEX"] = "" if task.index is None else str(task.index)
        self._attach(task, ["sh", str(task.folder / "run.sh"), "after", str(code)], which, ())
        return True

    def _log_is_short(self, task: Task, code: int) -> bool:
        """Whether the client died before the container ended, as when a logout kills all of a user's processes."""
        if task in self._clients and self._clients[task].returncode == code:
            return False
        last = run(["docker", "logs", "--tail=1", self._name(task)]).stdout.strip().splitlines()
        return bool(last) and not any(last[-1][-200:] in line for line in task.last_lines()[-5:])

    def _take_up_log(self, task: Task) -> None:
        since = f"{task.log.stat().st_mtime - 1:.3f}"
        task.write_log("the log was cut off here, and goes on from Docker's copy. Some lines may come twice.")
        self._attach(task, ["sh", "-c", _FOLLOW, "sh", self._name(task), since], {}, ())

    def _had_oom(self, task: Task, state: Mapping[str, Any]) -> bool:
        """Look for an OOM kill in the engine's events. One that it hears of late is not in the container's state."""
        times = [f"--since={state['StartedAt']}", f"--until={time.time():.3f}"]
        about = [f"--filter=container={self._name(task)}", "--filter=event=oom", "--format={{.Actor.Attributes.name}}"]
        return self._name(task) in run(["docker", "events", *times, *about], timeout=10).stdout.split()

    def _why_absent(self, task: Task, state: Mapping[str, Any]) -> str:
        if task.progress.state == "running":
            return "its container was removed before its end could be read"
        if task.job.storage and _phase(task) in ("before", "failed"):
            return _why_not_copied(task)
        lines = [line for line in task.last_lines() if line.strip() and not _USAGE.search(line)]
        message = state.get("Error") or (lines[-1] if lines else "the driver died just then")
        message = re.sub(r"^(gpuyard: |docker: )?(Error response from daemon: )?", "", message).rstrip(".")
        if "could not select device driver" in message:
            return f"Docker cannot give it GPUs ({message}). Install the NVIDIA Container Toolkit"
        if not state and not self._has_image(task):
            return f"Docker has no image {task.job.image}, and could not pull it: {message}"
        return f"Docker could not start it: {message}"


def _phase(task: Task) -> str:
    """Return how far storage.sh is with the task's artifacts and blobs: before, command, upload, done or failed."""
    name = f"try-{task.progress.attempt}{'' if task.index is None else f'-{task.index}'}"
    try:
        return (task.work / "storage" / task.job.name / name / "phase").read_text(encoding="ascii").strip()
    except FileNotFoundError:
        return ""


def _why_not_copied(task: Task) -> str:
    messages = re.findall(r"gpuyard: (\S+ (?:cannot|has no) .*)", "\n".join(task.last_lines()[-20:]))
    return str(messages[-1]).rstrip(".") if messages else "the copying of its artifacts or blobs was broken off"


def _why_failed(task: Task, state: Mapping[str, Any]) -> str:
    code, last = state["ExitCode"], "\n".join(task.last_lines()[-20:]) if state["ExitCode"] else ""
    if code in (126, 127) and "exec /bin/sh failed" in last:
        return f"the image {task.job.image} has no /bin/sh that runs on this machine"
    if ours := re.findall(r"gpuyard: ((?:task \d+ failed|it was stopped|\S+ (?:cannot|has no) ).*)", last):
        return str(ours[0]).rstrip(".")
    return str(state["Error"] or ("it was killed" if code == 128 + signal.SIGKILL else ""))


def _checked(outcome: Outcome) -> Outcome:
    if not outcome.ok:
        raise RunnerDown(f"Docker could not be asked: {outcome.complaint.splitlines()[-1]}")
    return outcome


def _seconds(stamp: str) -> float:
    """Read Docker's time, which is in UTC with up to nine decimals."""
    fraction = re.match(r"\.\d+", stamp[19:])
    return calendar.timegm(time.strptime(stamp[:19], "%Y-%m-%dT%H:%M:%S")) + (float(fraction[0]) if fraction else 0)
