"""Slurm holds the queue and the dependencies, so no process of ours has to stay alive."""

import re
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from ansible_collections.gpuyard.cluster.plugins.module_utils.common.errors import GpuyardError
from ansible_collections.gpuyard.cluster.plugins.module_utils.slurm import hostlist

from gpuyard.backends.base import Node, PollRequest, PollResult, Submitted
from gpuyard.backends.batch.backend import BatchBackend
from gpuyard.backends.slurm import limits, rejections, render
from gpuyard.backends.slurm.commands import Commands, with_cluster
from gpuyard.backends.slurm.limits import Limits
from gpuyard.core import shell
from gpuyard.core.records import Record
from gpuyard.core.request import NotAnswered, Request
from gpuyard.core.run import Run, Target
from gpuyard.target import work_folder
from gpuyard.target.work_folder import checked

if TYPE_CHECKING:
    from ansible_collections.gpuyard.cluster.plugins.module_utils.slurm.live import NodeState

    from gpuyard.core.cluster_state import Cluster

_TAKES_NO_JOBS = {"DOWN", "DRAIN", "FAIL", "FUTURE", "INVALID_REG", "MAINTENANCE", "NOT_RESPONDING", "UNKNOWN"}


class Slurm(BatchBackend):
    """What a submission does not need is imported where it is used, so that `submit` does not wait for it."""

    @property
    def _commands(self) -> Commands:
        return Commands(self._transport, self._target.cluster)

    def resolve_target(self, ask: bool) -> Target:
        return with_cluster(self._target, self._transport if ask else None)

    def faults(self, run: Run, work: str) -> Sequence[str]:
        return list(render.faults(run, work))

    def render(self, record: Record, images: Mapping[str, str]) -> Request:
        return render.render(record, images)

    def submit(self, record: Record, request: Request, secrets: Mapping[str, str]) -> Mapping[str, str]:
        run = record.run
        limits.check_size(self._commands, run)
        ids, result = self._queue(record, request, secrets)
        missing = [job for job in run.jobs if job.name not in ids]
        if result.code != 0 and not (ids and all(job.incidental for job in missing)):
            self._withdraw(record, ids)
            raise GpuyardError(rejections.explain(self._commands, self.nodes, run, (missing or run.jobs)[0], result))
        if fault := limits.too_many_nodes(self._commands, run, ids):
            self._withdraw(record, ids)
            raise GpuyardError(fault)
        # This is where a site's submit filter says that it has cut the time limit, or moved the job.
        messages = re.findall(r"^sbatch said: (?:sbatch: )?(.*\S)", result.text, re.MULTILINE)
        notes = [f"Slurm says: {line}" for line in dict.fromkeys(messages)]
        return Submitted({job.name: ids.get(job.name, "") for job in run.jobs}, notes)

    def interactive(self, record: Record, request: Request, secrets: Mapping[str, str]) -> list[str]:
        """Put an interactive run's files on the target, and return the command to run there in a terminal."""
        checked(work_folder.unpack_and_submit(self._transport, record, request, secrets), "prepare the job")
        return ["sh", f"{record.work}/interactive.sh"]

    def poll(self, polls: Sequence[PollRequest]) -> PollResult:
        from gpuyard.backends.slurm import poll

        return poll.poll(self._commands, polls)

    def cancel(self, record: Record, jobs: Sequence[str]) -> None:
        from gpuyard.backends.slurm import poll

        work = shell.word(record.work)
        # scancel passes over a job that Slurm is ending already, and such a job may be about to requeue itself. The
        # marks also stop a submission that is under way, and outlast Slurm's memory of a job that never started.
        marks = [f"true 2> /dev/null > {work}/jobs/{job}/cancelled" for job in jobs]
        wait = f"flock --wait 100 {work}/submit.lock true 2> /dev/null"
        try:
            renamed = poll.renamed(self._commands, record, first=[*marks, wait])
        except NotAnswered as error:
            raise GpuyardError(f"Could not cancel the run: {error}") from None
        lines = []
        # Last first, so that no job starts in the place of one that was just cancelled.
        for job in reversed(jobs):
            lines.append(f'scancel --quiet --user="$(id -u)" --name={render.slurm_name(record.id, job)} || _failed=1')
            for each in renamed.get(job, ()):
                # It is no failure if the job has ended meanwhile.
                still_there = f"squeue --noheader --jobs={each} --format=%T | grep -vq COMPLETING"
                lines.append(f"scancel --quiet {each} || ! {still_there} || _failed=1")
        self._commands.run("\n".join(["_failed=0", *lines, "exit $_failed"]), "cancel the run")

    def array_limit(self, ask: bool) -> int:
        if not (limit := (Limits.read(self._commands) if ask else Limits()).tasks_per_array):
            raise GpuyardError("This cluster takes no job arrays. Ask your admin to raise MaxArraySize from 0.")
        return limit

    def nodes(self) -> Sequence[Node]:
        from ansible_collections.gpuyard.cluster.plugins.module_utils.slurm.live import parse_nodes

        text = self._commands.run("sinfo --noheader --format=%P && scontrol show node", "list the nodes")
        default = set(re.findall(r"^(\S+)\*$", text, re.MULTILINE))
        return [_node(name, state, default) for name, state in parse_nodes(text).items()]

    def survey(self) -> "Cluster":
        from gpuyard.backends.slurm import survey

        return survey.read(self._transport, self._target.cluster)

    def reservation_nodes(self, name: str) -> frozenset[str]:
        # scontrol says on its standard output that it has no such reservation.
        script = f'_shown=$(scontrol show reservation {shell.word(name)}) || {{ echo "$_shown" >&2; exit 1; }}'
        shown = self._commands.run(f'{script}\necho "$_shown"', f"read the reservation {name}")
        found = re.search(r"\sNodes=([^\s(]\S*)", shown)
        return frozenset(hostlist.expand(found[1]) if found else ())

    def drain(self, node: str, reason: str) -> None:
        cluster = [f"--clusters={self._commands.cluster}"] if self._commands.cluster else []
        command = shell.words(["scontrol", *cluster, "update", f"NodeName={node}", "State=DRAIN", f"Reason={reason}"])
        try:
            self._commands.run(command, f"drain {node}")
        except GpuyardError as error:
            raise GpuyardError(f"{error}\nAs an admin, run: {command}") from None


def _node(name: str, node: "NodeState", default_partition: set[str]) -> Node:
    gpus = re.findall(r"(?:^|,)gpu:(?:([^,:]+):)?(\d+)(?=$|[,(])", node.gres)
    return Node(
        name,
        available=bool(node.partitions) and not _TAKES_NO_JOBS.intersection(node.flags),
        state=str(node),
        gpus=sum(int(count) for _, count in gpus),
        partitions=node.partitions,
        features=node.features,
        gpu_types=[kind for kind, _ in gpus if kind],
        in_default_partition=bool(default_partition.intersection(node.partitions)),
        only_reserved=bool(node.partitions) and _TAKES_NO_JOBS.intersection(node.flags) == {"MAINTENANCE"},
    )
