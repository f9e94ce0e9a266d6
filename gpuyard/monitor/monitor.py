"""All that the terminal view and the page show. A new kind of data is one more Feed here."""

import contextlib
import threading
from collections.abc import Callable, Iterator
from typing import Any

from ansible_collections.gpuyard.cluster.plugins.module_utils.common.errors import GpuyardError
from ansible_collections.gpuyard.cluster.plugins.module_utils.slurm.gres_text import Gpus

from gpuyard.client.client import Client
from gpuyard.core.cluster_state import Cluster, Node
from gpuyard.core.records import Record
from gpuyard.core.run import Target
from gpuyard.core.status import RunStatus
from gpuyard.monitor import totals
from gpuyard.monitor.bandwidth import Bandwidth
from gpuyard.monitor.feed import Feed
from gpuyard.monitor.logs import Logs
from gpuyard.monitor.runs import Runs
from gpuyard.monitor.sweeps import Sweeps

FORMAT = 1


class NotShown(GpuyardError):
    """A run or a task was asked for that is not in the monitor's list."""


class Monitor:
    def __init__(self, client: Client, target: Target, interval: float, limit: int, plots: bool = False) -> None:
        self._target, self._interval = target, interval
        self._runs = Runs(client, limit)
        self._logs = Logs(client, interval)
        self._sweeps = Sweeps(client, interval)
        sources: dict[str, Callable[[], Any]] = {
            "cluster": lambda: totals.describe(read_cluster(client, target)),
            "runs": self._runs.read,
        }
        if plots:
            sources["nccl"] = Bandwidth(client).read
        self._feeds = {name: Feed(ask, interval) for name, ask in sources.items()}

    def refresh(self) -> None:
        for feed in self._feeds.values():
            feed.refresh()

    @contextlib.contextmanager
    def following(self) -> Iterator[None]:
        """Each feed has a thread, so that a target which hangs holds up nothing else."""
        stopped = threading.Event()
        for feed in self._feeds.values():
            threading.Thread(target=feed.follow, args=(stopped,), daemon=True).start()
        try:
            yield
        finally:
            stopped.set()

    def view(self, most_jobs: int | None = None) -> dict[str, Any]:
        """Return the latest data, without asking the target."""
        feeds = {name: feed.view() for name, feed in self._feeds.items()}
        if (cluster := feeds["cluster"]["data"]) and most_jobs and len(queue := cluster["queue"] or ()) > most_jobs:
            feeds["cluster"]["data"] = {**cluster, "queue": queue[:most_jobs], "queue_left_out": len(queue) - most_jobs}
        target = {"backend": self._target.backend, "host": self._target.host}
        return {"format": FORMAT, **target, "interval_s": self._interval, **feeds}

    def log(self, run_id: str, label: str) -> dict[str, Any]:
        record, status = self._shown(run_id)
        task = next((task for task in status.tasks if task.label == label), None)
        if not task:
            raise NotShown("The run has no such task.")
        return self._logs.tail(record, task.key)

    def metrics(self, run_id: str) -> dict[str, Any]:
        return self._sweeps.plots(self._shown(run_id)[0])

    def _shown(self, run_id: str) -> tuple[Record, RunStatus]:
        if not (found := self._runs.shown.get(run_id)):
            raise NotShown("That run is not among the newest. Start the monitor with a higher --limit.")
        return found


def read_cluster(client: Client, target: Target) -> Cluster:
    """Read a cluster, in as much detail as its backend gives."""
    if surveyed := client.survey(target):
        return surveyed
    nodes = []
    for node in client.nodes(target):
        gpus = [Gpus("+".join(node.gpu_types), node.gpus, None)] if node.gpus else []
        nodes.append(Node(node.name, node.state, node.available, gpus, node.partitions))
    return Cluster(nodes)
