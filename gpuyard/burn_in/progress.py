"""Tell how the load is going, with one look at all logs however many nodes there are."""

import time
from collections.abc import Sequence

from ansible_collections.gpuyard.cluster.plugins.module_utils.programs.burn_in.events import MARK, Progress
from ansible_collections.gpuyard.cluster.plugins.module_utils.slurm.hostlist import compress

from gpuyard.burn_in.log import parse_event
from gpuyard.burn_in.report.messages import time_text
from gpuyard.core import shell
from gpuyard.core.records import Record
from gpuyard.core.status import RunStatus, State
from gpuyard.formats.nccl.results import counted
from gpuyard.formats.nccl.run.waiting import Cluster
from gpuyard.log import logger
from gpuyard.target.work_folder import log_name

# More than a node with 64 slices logs in one interval.
_LAST_LINES = 200


class Watcher:
    def __init__(self, cluster: Cluster, duration_s: int) -> None:
        self._cluster, self._duration_s = cluster, duration_s
        self._due, self._said = 0.0, ""

    def __call__(self, record: Record, status: RunStatus) -> None:
        running = [task for task in status.tasks if task.state == State.RUNNING]
        if not running or time.monotonic() < self._due:
            return
        self._due = time.monotonic() + min(max(self._duration_s / 20, 2), 300)
        logs = shell.words(log_name(task.key) for task in running)
        script = f"cd {shell.word(record.work)} && tail -q -n {_LAST_LINES} {logs} | grep -aF '{MARK}Progress '"
        # A look that fails costs only a line of progress.
        reply = self._cluster.client.transport(self._cluster.target).execute(script)
        latest = {each.node: each for each in map(parse_event, reply.text.splitlines()) if isinstance(each, Progress)}
        if latest and (text := describe([*latest.values()], self._duration_s)) != self._said:
            logger.info(text)
            self._said = text


def describe(events: Sequence[Progress], duration_s: int) -> str:
    done = min(duration_s, *(event.at for event in events))
    parts = [f"Load on {counted(len(events), 'node')}: {time_text(done)} of {time_text(duration_s)}"]
    hottest = max(events, key=lambda event: event.hottest_c or 0)
    if hottest.hottest_c is not None:
        label = ", simulated" * hottest.simulated
        parts.append(f"hottest GPU {hottest.hottest_c:g} °C ({hottest.node}{label})")
    faulty = compress(event.node for event in events if event.faulty)
    return "; ".join([*parts, f"faults on {faulty}" if faulty else "no fault so far"])
