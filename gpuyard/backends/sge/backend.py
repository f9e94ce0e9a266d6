"""Grid Engine holds the queue and the order of jobs, so no process of ours has to stay alive."""

import re
from collections.abc import Mapping, Sequence

from ansible_collections.gpuyard.cluster.plugins.module_utils.common.errors import GpuyardError

from gpuyard.backends.base import Node, PollRequest, PollResult
from gpuyard.backends.batch.backend import BatchBackend
from gpuyard.backends.sge import poll, render, site
from gpuyard.core import shell
from gpuyard.core.cluster_state import Cluster
from gpuyard.core.records import Record
from gpuyard.core.request import NotAnswered, Request
from gpuyard.core.run import Run
from gpuyard.target.work_folder import checked

_DEFAULT_ARRAY_LIMIT = 75000


class GridEngine(BatchBackend):
    def faults(self, run: Run, work: str) -> Sequence[str]:
        return list(render.faults(run, work))

    def render(self, record: Record, images: Mapping[str, str]) -> Request:
        return render.render(record, images)

    def submit(self, record: Record, request: Request, secrets: Mapping[str, str]) -> Mapping[str, str]:
        ids, result = self._queue(record, request, secrets)
        if result.code != 0:
            self._withdraw(record, ids)
            raise GpuyardError(result.complaint)
        return {job.name: ids.get(job.name, "") for job in record.run.jobs}

    def poll(self, polls: Sequence[PollRequest]) -> PollResult:
        return poll.poll(self._transport, polls)

    def cancel(self, record: Record, jobs: Sequence[str]) -> None:
        try:
            renamed = poll.renamed(self._transport, record)
        except NotAnswered as error:
            raise GpuyardError(f"Could not cancel the run: {error}") from None
        # Last first, so that no job starts in the place of one that was just cancelled.
        names = " ".join(renamed.get(job) or render.grid_name(record.id, job) for job in reversed(jobs))
        marks = shell.words(f"{record.work}/jobs/{job}/cancelled" for job in jobs)
        # A killed job cannot say why it ended, so the marks do. They also stop a submission that is under way.
        script = f"""
            touch {marks} 2> /dev/null
            flock --wait 100 {shell.word(record.work)}/submit.lock true 2> /dev/null
            _said=$(qdel {names} 2>&1) && exit
            ! printf '%s\\n' "$_said" | grep -vE 'does not exist|for deletion|in deletion|has deleted' >&2"""
        self._grid(script, "cancel the run")

    def array_limit(self, ask: bool) -> int | None:
        if not ask:
            return _DEFAULT_ARRAY_LIMIT
        found = re.search(r"^max_aj_tasks +(\d+)", self._grid("qconf -sconf", "read Grid Engine's limits"), re.M)
        # 0 is no limit.
        return (int(found[1]) or None) if found else _DEFAULT_ARRAY_LIMIT

    def nodes(self) -> Sequence[Node]:
        return [
            Node(
                host.name,
                host.available,
                host.state or ("busy" if host.slots_used else "idle"),
                host.gpus,
                host.queues,
                gpu_types=[host.gpu_type] if host.gpu_type else [],
            )
            for host in site.survey(self._transport).hosts
        ]

    def survey(self) -> Cluster:
        return site.cluster(self._transport)

    def _grid(self, script: str, purpose: str) -> str:
        result = self._transport.execute(render.fragment("commands.sh") + script)
        return checked(result, purpose).decode(errors="replace")
