"""Which task starts when, when it is told to stop, and what its end means. A Runner does the rest."""

from __future__ import annotations

import contextlib
import os
import random
import socket
import time
from collections import deque
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from ...common.errors import GpuyardError
from . import gpus
from .plan import JobPlan, Plan
from .runner import Ended, Runner, RunnerDown, Running, Starting
from .tasks import RESERVE, Progress, Task, cancelled_jobs, drop_waiting, read_tasks

_CLAIM_PAUSE_S = 1


class _Queue:
    """One job's tasks that have not ended."""

    def __init__(self, job: JobPlan, tasks: list[Task]) -> None:
        self.job = job
        self.waiting = deque(task for task in tasks if not task.ended and not task.progress.launched)
        self.launched = [task for task in tasks if task.progress.launched]
        self.broken = any(task.ended and task.progress.state != "succeeded" for task in tasks)
        self.begun = any(task.progress.attempt for task in tasks)
        self.reason = ""
        self.next_claim = 0.0

    @property
    def open(self) -> bool:
        return bool(self.waiting or self.launched)


class Schedule:
    def __init__(self, work: Path, plan: Plan, runner: Runner, clock: Callable[[], float] = time.time) -> None:
        self._work, self._plan, self._runner, self._clock = work, plan, runner, clock
        self._queues = {job.name: _Queue(job, read_tasks(work, job)) for job in plan.jobs}
        self._cancelled: set[str] = set()

    @property
    def done(self) -> bool:
        return not any(queue.open for queue in self._queues.values())

    @property
    def reasons(self) -> dict[str, str]:
        """Why each job's waiting tasks wait."""
        return {name: queue.reason for name, queue in self._queues.items() if queue.waiting}

    @property
    def _busy_cpus(self) -> int:
        return sum(len(queue.launched) * (queue.job.cpus or 1) for queue in self._queues.values())

    def follow(self) -> None:
        """Bring the states up to date, and stop what has to stop. Starts nothing."""
        self._cancelled = cancelled_jobs(self._work)
        try:
            launched = [task for queue in self._queues.values() for task in queue.launched]
            news = self._runner.look([task for task in launched if task.progress.state in ("pending", "running")])
            for task in launched:
                self._update(task, news.get(task))
        finally:
            # A cancel reaches waiting tasks even while the runner does not answer.
            self._drop_hopeless()

    def start(self) -> None:
        queues = [queue for queue in self._queues.values() if queue.open]
        places = (self._plan.at_once or len(queues)) - sum(queue.begun for queue in queues)
        for queue in queues:
            if ahead := [name for name in (*queue.job.after, *queue.job.after_any) if self._queues[name].open]:
                queue.reason = f"it waits for {ahead[0]}"
            elif not queue.begun and places <= 0:
                queue.reason = f"it waits for its turn, since the run's jobs go {self._plan.at_once} at a time"
            else:
                # One that waits for GPUs keeps its place, so the jobs run in their order.
                places -= not queue.begun
                self._fill(queue)
        self._drop_hopeless()

    def _fill(self, queue: _Queue) -> None:
        """Start at most one task, so that the others are looked after while a large array starts."""
        job = queue.job
        # With no limit at all, a large array would bring the machine down.
        limit = job.limit or max((os.cpu_count() or 1) // (job.cpus or 1), (job.gpus and job.size) or 1)
        slots = self._plan.cpu_slots
        if len(queue.launched) >= limit and (job.limit or not slots):
            queue.reason = f"as many of its array's tasks are running as may ({limit})"
        # One that asks for more than there are runs alone.
        elif slots and (busy := self._busy_cpus) and busy + (job.cpus or 1) > slots:
            queue.reason = f"it waits for CPUs: the run's other tasks have {min(busy, slots)} of {slots}"
        elif queue.waiting and self._clock() >= queue.next_claim:
            try:
                claim = gpus.claim(job, self._runner.gpus_in_use)
            except RunnerDown:
                raise
            except GpuyardError as error:
                self._drop(queue, "failed", str(error).rstrip("."))
                return
            if isinstance(claim, str):
                queue.reason, queue.next_claim = claim, self._clock() + _CLAIM_PAUSE_S * random.uniform(0.5, 1)
                return
            queue.reason = ""
            with contextlib.closing(claim):
                self._launch(queue, claim)

    def _launch(self, queue: _Queue, claim: gpus.Claim) -> None:
        task = queue.waiting[0]
        attempt = task.progress.attempt + 1
        if attempt > 1:
            task.write_log(f"attempt {attempt} of job {task.job.name}")
        if task.job.endpoint_file and not queue.launched:
            (self._work / task.job.endpoint_file).unlink(missing_ok=True)
        offset = task.log.stat().st_size if task.log.exists() else 0
        # Saved first: a driver that dies in between may lose the task, but never runs it twice.
        progress = Progress(reason="it is starting", attempt=attempt, launched=True, log_offset=offset)
        replace(task, progress=progress).save()
        task.progress = progress
        queue.launched.append(queue.waiting.popleft())
        queue.begun = True
        self._runner.start(task, variables(attempt, task.index), claim)

    def _update(self, task: Task, news: Starting | Running | Ended | None) -> None:
        progress = task.progress
        if isinstance(news, Ended):
            progress.state, progress.reason = _verdict(task, news)
            progress.exit_code, progress.endpoint = 0 if progress.state == "succeeded" else news.code or None, ""
            progress.node = progress.node if news.code is None else socket.gethostname()
            task.save()
        elif isinstance(news, Running) and progress.state != "running":
            progress.state, progress.reason, progress.node = "running", "", socket.gethostname()
            progress.started_at = news.since
            task.save()
        elif isinstance(news, Starting) and news.reason not in ("", progress.reason):
            progress.reason = news.reason
            task.save()
        if progress.state in ("pending", "running"):
            self._keep_limits(task)
            self._find_endpoint(task)
        else:
            self._finish(task)

    def _keep_limits(self, task: Task) -> None:
        job, progress, now = task.job, task.progress, self._clock()
        left = job.time_limit_s - (now - progress.started_at) if job.time_limit_s and progress.started_at else None
        if job.name in self._cancelled and progress.stopping != "cancelled":
            progress.stopping = "cancelled"
            task.save()
        elif left is not None and left <= 0 and not progress.stopping:
            progress.stopping = "timed_out"
            task.save()
            task.write_log(f"the time limit of {job.time_limit_s} s is reached")
        if progress.stopped_at is not None:
            if now >= progress.stopped_at + job.grace_s:
                self._runner.signal(task, "KILL")
        elif progress.stopping:
            if self._runner.signal(task, "TERM"):
                progress.stopped_at = now
                task.save()
        elif job.checkpoint_signal and left is not None and left <= job.checkpoint_before_s and not progress.warned:
            # Saved first, or an exit with 0 upon the signal could pass for a success.
            progress.warned = True
            task.save()
            if not self._runner.signal(task, job.checkpoint_signal):
                progress.warned = False
                task.save()

    def _find_endpoint(self, task: Task) -> None:
        if task.progress.state != "running" or task.progress.endpoint or not task.job.endpoint_file:
            return
        path = self._work / task.job.endpoint_file
        try:
            url = path.read_text(encoding="utf-8", errors="replace").strip() if path.is_file() else ""
        except OSError:
            return
        if url and url.isprintable():
            task.progress.endpoint = self._runner.address(task, url)
            task.save()

    def _finish(self, task: Task) -> None:
        queue, progress = self._queues[task.job.name], task.progress
        self._runner.remove(task)
        progress.launched = False
        queue.launched.remove(task)
        signalled = progress.warned or progress.stopping == "timed_out"
        again = signalled and progress.attempt <= task.job.requeues and task.job.name not in self._cancelled
        if progress.state == "timed_out" and again:
            task.progress = Progress(attempt=progress.attempt)
            queue.waiting.appendleft(task)
        else:
            queue.broken |= progress.state != "succeeded"
        self._forget_secrets(queue)
        task.save()

    def _drop_hopeless(self) -> None:
        for queue in self._queues.values():
            if not queue.waiting:
                continue
            if queue.job.name in self._cancelled:
                self._drop(queue, "cancelled", "")
            elif cause := next((name for name in queue.job.after if self._queues[name].broken), None):
                self._drop(queue, "skipped", f"{cause} did not succeed")

    def _drop(self, queue: _Queue, state: str, reason: str) -> None:
        drop_waiting(self._work, queue.job, state, reason)
        queue.waiting.clear()
        queue.broken = True
        self._forget_secrets(queue)

    def _forget_secrets(self, queue: _Queue) -> None:
        if not queue.open:
            for folder in ("jobs", "storage"):
                (self._work / folder / queue.job.name / "secrets.sh").unlink(missing_ok=True)


def variables(attempt: int, index: int | None) -> dict[str, str]:
    own = {"GPUYARD_ATTEMPT": str(attempt), "GPUYARD_PORT": str(_free_port())}
    return own if index is None else {**own, "GPUYARD_ARRAY_INDEX": str(index)}


def _free_port() -> int:
    """Choose a port above those that the kernel hands out, so that it stays free until the task wants it."""
    for port in random.sample(range(61000, 65536), 50):
        with contextlib.suppress(OSError), socket.socket() as probe:
            probe.bind(("127.0.0.1", port))
            break
    return port


def _verdict(task: Task, end: Ended) -> tuple[str, str]:
    """Return an ended task's state and reason. One that was told to stop never succeeds, whatever its exit code."""
    progress, job = task.progress, task.job
    if progress.stopping == "cancelled":
        return "cancelled", ""
    if progress.stopping or progress.warned:
        return "timed_out", "it reached its time limit" + f" in attempt {progress.attempt}" * (progress.attempt > 1)
    if end.code == 0:
        return "succeeded", ""
    if end.out_of_memory:
        if job.memory_mib:
            return "out_of_memory", "it used more memory than it was given. Ask for more"
        return "out_of_memory", "the kernel killed one of its processes for lack of memory"
    if job.timed_out_line and task.has_printed(job.timed_out_line):
        return "timed_out", "it reached its time limit"
    if not (task.work / RESERVE).exists():
        return "failed", ", and ".join(filter(None, [end.reason, f"the disk that holds {task.work} has been full"]))
    return "failed", end.reason
