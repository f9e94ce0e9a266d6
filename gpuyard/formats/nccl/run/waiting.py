"""Submit a run and see it through, leaving nothing behind that holds GPUs."""

import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace

from ansible_collections.gpuyard.cluster.plugins.module_utils.common.errors import GpuyardError

from gpuyard.client.backends import Node, capabilities
from gpuyard.client.client import Client
from gpuyard.core.capabilities import Capabilities
from gpuyard.core.records import Record
from gpuyard.core.run import Run, Target
from gpuyard.core.status import RunStatus, State, TaskStatus
from gpuyard.log import logger

# A network file system may show the end of a log some seconds after the job's.
REREAD_PAUSES_S = (1, 2, 4)

# Gets a run's status each time that it has been asked for.
Watcher = Callable[[Record, RunStatus], None]


@dataclass(frozen=True)
class Cluster:
    client: Client
    target: Target
    # False where an interrupt ends the process at once, so that a warning has to come beforehand.
    cancels: bool = True
    submitted: list[Record] = field(default_factory=list, compare=False)
    # The nodes of the reservation that the jobs are submitted to.
    reserved: frozenset[str] = frozenset()

    @property
    def capabilities(self) -> Capabilities:
        return capabilities(self.target.backend)

    def nodes(self) -> list[Node]:
        return [
            replace(node, available=True) if node.only_reserved and node.name in self.reserved else node
            for node in self.client.nodes(self.target)
        ]

    def complete(self, run: Run, queue_time_s: int | None, watcher: Watcher | None = None) -> tuple[Record, RunStatus]:
        """Submit a run and wait. Jobs that still wait after `queue_time_s` with none running are cancelled."""
        try:
            record = self.client.submit(run, self.target)
        except KeyboardInterrupt:
            logger.info("\nInterrupted. If a job was queued by then, `gpuyard list` shows it.")
            raise
        self.submitted.append(record)
        try:
            logger.info(f"Submitted {run.name} as {record.id}. Its logs are kept in {self.place(record.work)}")
            if not self.cancels:
                logger.info(
                    f"Ctrl-C would leave it queued or running. To stop it: gpuyard cancel {record.id}, or scancel"
                )
            return record, self.follow(record, queue_time_s, watcher)
        except BaseException:
            self._stop(record)
            raise

    def shell(self, script: str, purpose: str, timeout: float = 120) -> str:
        reply = self.client.transport(self.target).execute(script, timeout=timeout)
        if reply.code != 0:
            raise GpuyardError(f"Could not {purpose}: {reply.complaint}")
        return reply.text.strip()

    def drain(self, reasons: Mapping[str, str]) -> tuple[list[str], list[str]]:
        """Return the nodes that are drained now, and why the others are not."""
        drained, errors = [], []
        for node, reason in reasons.items():
            try:
                self.client.drain(self.target, node, reason)
                drained.append(node)
            except GpuyardError as error:
                errors.append(str(error).replace("\n", ". "))
        return drained, errors

    def place(self, path: str) -> str:
        return f"{path} on {self.target.host}" if self.target.host else path

    def follow(self, record: Record, queue_time_s: int | None, watcher: Watcher | None) -> RunStatus:
        """As `complete`, for a run that has been submitted. An interrupt leaves the run alone."""
        waiting_since = time.monotonic()
        for status in self.client.watch(record):
            if watcher:
                watcher(record, status)
            if status.state != State.PENDING:
                waiting_since = time.monotonic()
            elif queue_time_s and time.monotonic() - waiting_since > queue_time_s:
                self._stop(record)
                return RunStatus(
                    tuple(
                        replace(task, state=State.CANCELLED, reason=f"it did not start in time: {task.reason}")
                        if task.state.active
                        else task
                        for task in status.tasks
                    )
                )
        if not status.reached:
            raise GpuyardError(f"The cluster stopped answering. To see how the run ended: gpuyard status {record.id}")
        return status

    def _stop(self, record: Record) -> None:
        logger.info(f"Cancelling {record.id}")
        try:
            status = self.client.cancel(record)
            if status.reached and not status.state.active:
                return
        except (GpuyardError, KeyboardInterrupt) as error:
            logger.info(str(error))
        logger.info(f"It may hold its nodes until its time limit. To stop it: gpuyard cancel {record.id}")


def ending(task: TaskStatus) -> str:
    code = f" with exit code {task.exit_code}" if task.exit_code else ""
    return f"{task.state}{code}" + (f" ({task.reason})" if task.reason else "")


class Tail:
    """Remembers the end of a log as it streams by."""

    def __init__(self) -> None:
        self._ends: deque[bytes] = deque(maxlen=2)

    def of(self, chunks: Iterable[bytes]) -> Iterator[bytes]:
        for chunk in chunks:
            self._ends.append(chunk[-8000:])
            yield chunk

    def lines(self, count: int) -> list[str]:
        """Return the last lines, without NCCL's own and the scheduler's, which repeat the job's state."""
        lines = b"".join(self._ends).decode(errors="replace").splitlines()
        noise = ("srun: ", "slurmstepd", "gpuyard: attempt", "#")
        kept = [line[:300] for line in lines if line.strip() and not line.startswith(noise) and "NCCL INFO" not in line]
        return kept[-count:]
