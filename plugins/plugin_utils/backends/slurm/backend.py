"""Slurm holds the queue and the dependencies, so no process of ours has to stay alive."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from ....module_utils.errors import GpuyardError
from ....module_utils.slurm.live import NodeState, parse_nodes
from ...jobs import shell
from ...jobs.model import Job, Run
from ...jobs.records import Record
from ...jobs.status import TaskKey
from .. import storage, work_folder
from ..base import Answer, Node, NotAnswered, Question, Request
from ..transports import Reply, Transport
from ..unhonoured import gpu_vendor
from ..work_folder import checked
from . import features, poll, render

_MAYBE_QUEUED = 75
_DEFAULT_ARRAY_LIMIT = 1001
_TAKES_NO_JOBS = {"DOWN", "DRAIN", "FAIL", "FUTURE", "INVALID_REG", "MAINTENANCE", "NOT_RESPONDING", "UNKNOWN"}


class Slurm:
    imports_images = True

    def __init__(self, transport: Transport) -> None:
        self._transport = transport

    def faults(self, run: Run, work: str) -> Sequence[str]:
        return list(render.faults(run, work))

    def render(self, record: Record, images: Mapping[str, str]) -> Request:
        return render.render(record, images)

    def submit(self, record: Record, request: Request, secrets: Mapping[str, str]) -> Mapping[str, str]:
        request = replace(request, files={**request.files, **storage.programs(record.run)})
        reply = work_folder.unpack_and_submit(self._transport, record, request, secrets)
        ids = dict(re.findall(r"^(\S+) (\d+)$", reply.text, re.MULTILINE))
        if reply.code in (None, _MAYBE_QUEUED):
            raise NotAnswered(reply.complaint)
        if reply.code != 0:
            if ids and all(job.incidental for job in record.run.jobs if job.name not in ids):
                return {job.name: ids.get(job.name, "") for job in record.run.jobs}
            if ids:
                self.cancel(record, list(ids))
            refused = next((job for job in record.run.jobs if job.name not in ids), record.run.jobs[0])
            raise GpuyardError(self._refusal(refused, reply))
        return ids

    def interactive(self, record: Record, request: Request, secrets: Mapping[str, str]) -> list[str]:
        """Put an interactive run's files on the target, and return the command to run there in a terminal."""
        checked(work_folder.unpack_and_submit(self._transport, record, request, secrets), "prepare the job")
        return ["sh", f"{record.work}/interactive.sh"]

    def _refusal(self, job: Job, reply: Reply) -> str:
        said = re.sub(r"sbatch: error: (Batch job submission failed: )?", "", reply.complaint).replace("\n", "; ")
        if "sbatch" not in reply.errors:
            return said
        message = f'Slurm refused the job "{job.name}": {said}.'
        if job.array and "job array" in said and job.array.size > (limit := self.array_limit(ask=True)):
            return (
                f"{message} Its array has {job.array.size:,} tasks, and this cluster takes {limit:,} in one. "
                "Submit it in parts, or as an experiment, which is split for you."
            )
        if re.search("(QOS|Assoc)(Max|Grp)GRES", said):
            return (
                f"{message} It asks for more GPUs than your cap, which `sacctmgr show qos` lists. "
                "Ask for fewer, or for a QOS without that cap, such as --qos preemptible where the site has it."
            )
        if re.search("feature|node configuration", said) and (lacking := self._lacking_features(job)):
            return f"{message} {lacking}"
        if not re.search("node configuration|generic resource|Node count|More processors", said):
            return message
        wanted, partition = job.resources, job.placement.partition
        nodes = [node for node in self.nodes() if not partition or set(partition.split(",")) & set(node.partitions)]
        where = f'partition "{partition}"' if partition else "the cluster"
        fitting = sum(node.gpus >= wanted.gpus_per_node for node in nodes)
        if nodes and not fitting:
            return (
                f"{message} It asks for {wanted.gpus_per_node} GPUs on one node, but the largest node in {where} has "
                f"{max(node.gpus for node in nodes)}. Spread it over more nodes, or ask for fewer GPUs."
            )
        if fitting < wanted.nodes:
            return f"{message} It asks for {wanted.nodes} nodes, but {where} has {fitting} that would do."
        return f"{message} `sinfo -o '%P %N %G %c %m %f'` shows what the nodes have."

    def _lacking_features(self, job: Job) -> str:
        wanted, vendor = features.wanted(job), job.resources.gpus_per_node and gpu_vendor(job)
        if not wanted and not vendor:
            return ""
        offered = [set(node.features) for node in self.nodes()]
        known = sorted(set().union(*offered))
        if vendor and any(re.fullmatch(features.OF_OUR_CLUSTERS, name) for name in known):
            wanted.append(vendor)
        # A feature may be an expression, which only Slurm can judge.
        plain = {name for name in wanted if re.fullmatch(r"[\w.=+-]+", name)}
        if any(plain <= each for each in offered):
            return ""
        return (
            f"It needs a node with the features {', '.join(wanted)}, and the nodes have: {', '.join(known) or 'none'}. "
            "Ask for others, or have your admin add them to the nodes."
        )

    def poll(self, questions: Sequence[Question]) -> Answer:
        return poll.poll(self._transport, questions)

    def read_log(self, record: Record, task: TaskKey, offset: int) -> bytes:
        return work_folder.read_log(self._transport, record, task, offset)

    def output(self, record: Record, job: str) -> Iterator[bytes]:
        return work_folder.output(self._transport, record, job)

    def cancel(self, record: Record, jobs: Sequence[str]) -> None:
        # Last first, so that no job starts in the place of one that was just cancelled.
        names = [render.slurm_name(record.id, job) for job in reversed(jobs)]
        lines = [f'scancel --quiet --user="$(id -u)" --name={name} || _failed=1' for name in names]
        # A submission that is under way gets to finish, or it would queue jobs behind our back.
        wait = f"flock --wait 100 {shell.word(record.work)}/submit.lock true 2> /dev/null"
        # scancel passes over a job that Slurm is ending already, and such a job may be about to requeue itself.
        marks = [
            f"touch {shell.word(f'{record.work}/jobs/{job.name}/cancelled')} 2> /dev/null"
            for job in record.run.jobs
            if job.checkpoint and job.name in jobs
        ]
        self._slurm("\n".join([wait, *marks, "_failed=0", *lines, "exit $_failed"]), "cancel the run")

    def release(self, record: Record) -> None:
        script = f"cd {shell.word(record.work)} && rm -f jobs/*/secrets.sh storage/*/secrets.sh images/*.sqsh"
        checked(self._transport.execute(script), "tidy the work folder")

    def array_limit(self, ask: bool) -> int:
        if not ask:
            return _DEFAULT_ARRAY_LIMIT
        config = self._slurm("scontrol show config", "read Slurm's configuration")
        # MaxArraySize is one more than the highest index, and ours count from 0.
        found = re.findall(
            r"^(?:MaxArraySize\s*= *|SchedulerParameters\b.*\bmax_array_tasks=)(\d+)", config, re.M | re.I
        )
        if not (limit := min(map(int, found), default=_DEFAULT_ARRAY_LIMIT)):
            raise GpuyardError("This cluster takes no job arrays. Ask your admin to raise MaxArraySize from 0.")
        return limit

    def nodes(self) -> Sequence[Node]:
        text = self._slurm("sinfo --noheader --format=%P && scontrol show node", "list the nodes")
        default = set(re.findall(r"^(\S+)\*$", text, re.MULTILINE))
        return [_node(name, state, default) for name, state in parse_nodes(text).items()]

    def drain(self, node: str, reason: str) -> None:
        command = shell.words(["scontrol", "update", f"NodeName={node}", "State=DRAIN", f"Reason={reason}"])
        try:
            self._slurm(command, f"drain {node}")
        except GpuyardError as error:
            raise GpuyardError(f"{error}\nAs an admin, run: {command}") from None

    def _slurm(self, script: str, purpose: str) -> str:
        return checked(self._transport.execute(render.fragment("commands.sh") + script), purpose).decode(
            errors="replace"
        )


def _node(name: str, node: NodeState, default_partition: set[str]) -> Node:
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
