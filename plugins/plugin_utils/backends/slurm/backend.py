"""Slurm holds the queue and the dependencies, so no process of ours has to stay alive."""

import re
from collections.abc import Mapping, Sequence

from ....module_utils.errors import GpuyardError
from ....module_utils.slurm.live import NodeState, parse_nodes
from ...jobs import shell
from ...jobs.model import Job, Run
from ...jobs.records import Record
from ...jobs.status import TaskKey
from ...jobs.task_script import secrets_script
from ..base import Answer, Node, NotAnswered, Question, Request
from ..transports import Reply, Transport
from ..transports.base import archive
from . import poll, render

_MAYBE_QUEUED = 75
_CHUNK = 4 << 20
_TAKES_NO_JOBS = {"DOWN", "DRAIN", "FAIL", "FUTURE", "INVALID_REG", "MAINTENANCE", "NOT_RESPONDING", "UNKNOWN"}


class Slurm:
    def __init__(self, transport: Transport) -> None:
        self._transport = transport

    def faults(self, run: Run, work: str) -> Sequence[str]:
        return list(render.faults(run, work))

    def render(self, record: Record, images: Mapping[str, str]) -> Request:
        return render.render(record, images)

    def submit(self, record: Record, request: Request, secrets: Mapping[str, str]) -> Mapping[str, str]:
        texts = {
            path: secrets_script({name: secrets[name] for name in names}) for path, names in request.secrets.items()
        }
        texts |= {**request.files, "submit.sh": request.script}
        work = shell.word(record.work)
        # The folder is private, but the job keeps its user's umask. A second try leaves a running job's scripts alone.
        script = f"""
            (umask 077; mkdir -p {work}) && cd {work} || exit
            if [ -e unpacked ]; then cat > /dev/null; else tar -xmo && : > unpacked || exit; fi
            ! command -v flock > /dev/null || {{ exec 9> submit.lock && flock 9 2> /dev/null; }}
            sh submit.sh 9>&-"""
        reply = self._transport.execute(script, archive({k: shell.encoded(v) for k, v in texts.items()}), timeout=900)
        ids = dict(re.findall(r"^(\S+) (\d+)$", reply.text, re.MULTILINE))
        if reply.code in (None, _MAYBE_QUEUED):
            raise NotAnswered(reply.complaint)
        if reply.code != 0:
            if ids:
                self.cancel(record, list(ids))
            refused = next((job for job in record.run.jobs if job.name not in ids), record.run.jobs[0])
            raise GpuyardError(self._refusal(refused, reply))
        return ids

    def _refusal(self, job: Job, reply: Reply) -> str:
        said = re.sub(r"sbatch: error: (Batch job submission failed: )?", "", reply.complaint).replace("\n", "; ")
        if "sbatch" not in reply.errors:
            return said
        message = f'Slurm refused the job "{job.name}": {said}.'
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

    def poll(self, questions: Sequence[Question]) -> Answer:
        return poll.poll(self._transport, questions)

    def read_log(self, record: Record, task: TaskKey, offset: int) -> bytes:
        work, log = shell.word(record.work), shell.word(f"{record.work}/{render.log_name(task)}")
        script = f"""
            [ -d {work} ] || {{ echo The work folder is gone: {work} >&2; exit 1; }}
            [ -e {log} ] || exit 0
            head -c 1 {log} > /dev/null && tail -c +{offset + 1} {log} 2> /dev/null | head -c {_CHUNK}"""
        return _output(self._transport.execute(script), "read the log")

    def cancel(self, record: Record, jobs: Sequence[str]) -> None:
        # Last first, so that no job starts in the place of one that was just cancelled.
        names = [render.slurm_name(record.id, job) for job in reversed(jobs)]
        lines = [f'scancel --quiet --user="$(id -u)" --name={name} || _failed=1' for name in names]
        # A submission that is under way gets to finish, or it would queue jobs behind our back.
        wait = f"flock --wait 100 {shell.word(record.work)}/submit.lock true 2> /dev/null"
        self._slurm("\n".join([wait, "_failed=0", *lines, "exit $_failed"]), "cancel the run")

    def release(self, record: Record) -> None:
        script = f"cd {shell.word(record.work)} && rm -f jobs/*/secrets.sh images/*.sqsh"
        _output(self._transport.execute(script), "tidy the work folder")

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
        return _output(self._transport.execute(render.fragment("commands.sh") + script), purpose).decode(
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
    )


def _output(reply: Reply, purpose: str) -> bytes:
    if reply.code != 0:
        raise (NotAnswered if reply.code is None else GpuyardError)(f"Could not {purpose}: {reply.complaint}")
    return reply.output
