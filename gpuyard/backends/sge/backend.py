"""Grid Engine holds the queue and the order of jobs, so no process of ours has to stay alive."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from ansible_collections.gpuyard.cluster.plugins.module_utils.common.errors import GpuyardError

from gpuyard.backends.base import Node, PollRequest, PollResult
from gpuyard.backends.sge import poll, render, site
from gpuyard.core import shell
from gpuyard.core.records import Record
from gpuyard.core.request import NotAnswered, Request
from gpuyard.core.run import Run, Target
from gpuyard.core.status import TaskKey
from gpuyard.target import artifacts, work_folder
from gpuyard.target.transports import Transport
from gpuyard.target.work_folder import checked

_MAYBE_QUEUED = 75
_DEFAULT_ARRAY_LIMIT = 75000


class GridEngine:
    def __init__(self, transport: Transport, target: Target) -> None:
        self._transport = transport

    def faults(self, run: Run, work: str) -> Sequence[str]:
        return list(render.faults(run, work))

    def render(self, record: Record, images: Mapping[str, str]) -> Request:
        return render.render(record, images)

    def submit(self, record: Record, request: Request, secrets: Mapping[str, str]) -> Mapping[str, str]:
        request = replace(request, files={**request.files, **artifacts.programs(record.run)})
        reply = work_folder.unpack_and_submit(self._transport, record, request, secrets)
        ids = dict(re.findall(r"^(\S+) (\d+)$", reply.text, re.MULTILINE))
        if reply.code in (None, _MAYBE_QUEUED):
            raise NotAnswered(reply.complaint)
        if reply.code != 0:
            if ids:
                self.cancel(record, list(ids))
            raise GpuyardError(reply.complaint)
        return {job.name: ids.get(job.name, "") for job in record.run.jobs}

    def interactive(self, record: Record, request: Request, secrets: Mapping[str, str]) -> Sequence[str]:
        raise GpuyardError(render.NOT_INTERACTIVE)

    def poll(self, polls: Sequence[PollRequest]) -> PollResult:
        return poll.poll(self._transport, polls)

    def read_log(self, record: Record, task: TaskKey, offset: int) -> bytes:
        return work_folder.read_log(self._transport, record, task, offset)

    def output(self, record: Record, job: str) -> Iterator[bytes]:
        return work_folder.output(self._transport, record, job)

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

    def release(self, record: Record) -> None:
        script = f"cd {shell.word(record.work)} && rm -f jobs/*/secrets.sh storage/*/secrets.sh images/*.sqsh"
        checked(self._transport.execute(script), "tidy the work folder")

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

    def drain(self, node: str, reason: str) -> None:
        raise GpuyardError(f"On Grid Engine an operator closes a host: {shell.words(['qmod', '-d', f'*@{node}'])}")

    def _grid(self, script: str, purpose: str) -> str:
        reply = self._transport.execute(render.fragment("commands.sh") + script)
        return checked(reply, purpose).decode(errors="replace")
