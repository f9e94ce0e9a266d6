"""A client whose jobs end as a test says, and a stand-in for the source of nccl-tests."""

import subprocess

from gpuyard.backends.base import Node
from gpuyard.client.client import Client
from gpuyard.core.run import Target
from gpuyard.core.status import RunStatus, State, TaskStatus
from gpuyard.formats.nccl.run.waiting import Cluster
from tests.support.messages import logged

# It has nccl-tests' layout, and refuses to be built without MPI.
MAKEFILE = """\
build/all_reduce_perf: program
\ttest "$(MPI)" = 1
\tmkdir -p build
\tsed 's/@FLAVOUR@/$(FLAVOUR)/' program > $@
\tchmod +x $@
"""


def node(name, gpus=2, available=True, partitions=("all",), **more):
    return Node(name, available, "idle" if available else "idle+drain", gpus, partitions, **more)


class Scripted(Client):
    """`play(job)` returns the job's state and log. Runs are still checked and rendered for Slurm."""

    def __init__(self, home, play, nodes):
        super().__init__(home)
        self.play, self.known, self.runs, self.cancelled, self.logs, self.ends = play, nodes, [], [], {}, {}

    def nodes(self, target):
        return self.known

    def submit(self, run, target):
        record, _, _ = self.prepare(run, target, ask=True)
        self.runs.append(run)
        tasks = []
        for job in run.jobs:
            state, self.logs[record.id, job.name] = self.play(job)
            started = "" if state == State.PENDING else ",".join(job.placement.nodes) or "a1"
            tasks.append(TaskStatus(job.name, None, state, nodes=started, reason="as scripted"))
        self.ends[record.id] = RunStatus(tuple(tasks))
        return record

    def watch(self, record):
        yield self.ends[record.id]
        while self.ends[record.id].state.active:
            yield self.ends[record.id]

    def log(self, record, job, index=None, follow=False):
        yield self.logs[record.id, job].encode()

    def cancel(self, record):
        self.cancelled.append(record.id)
        return RunStatus((TaskStatus("job", None, State.CANCELLED),))


def cluster_of(home, play, nodes=None):
    said = logged()
    client = Scripted(home, play, nodes or [node(f"a{number}") for number in range(1, 5)])
    client.said = said
    return Cluster(client, Target())


def git(folder, *words):
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    subprocess.run(["git", "-C", folder, *identity, *words], check=True, capture_output=True)


def make_project(folder, program="#!/bin/sh\necho first @FLAVOUR@\n"):
    folder.mkdir()
    (folder / "Makefile").write_text(MAKEFILE)
    (folder / "program").write_text(program)
    git(folder, "init")
    git(folder, "add", ".")
    git(folder, "commit", "-m", "first")
    git(folder, "tag", "v1")
    return folder
