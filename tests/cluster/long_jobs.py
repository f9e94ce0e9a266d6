"""Start jobs with a checkpoint, and interactive ones, as a user would."""

import os
import pty
import select
import shlex
import subprocess
import threading
import time
from dataclasses import replace

import pytest

from gpuyard.backends.slurm.backend import Slurm
from gpuyard.client.client import Client
from gpuyard.core.run import JOB_FILES, Checkpoint, Job, Resources, Run, Target
from tests.cluster.slurm import HURRY
from tests.cluster.waiting import wait_for

TARGET = Target(host="controller")
SMALL = Resources(memory_mib=100)
MINUTE = replace(SMALL, time_limit_s=60)
EARLY = Checkpoint(before_s=54, requeues=1)
# Saves when it gets the signal, the second rank slowly, and is done once it finds what it saved.
TRAIN = """
saved=$GPUYARD_OUTPUT/saved-$GPUYARD_RANK${GPUYARD_ARRAY_INDEX:-}
if [ -e "$saved" ]; then echo "resumed $GPUYARD_ATTEMPT $GPUYARD_PORT from $(cat "$saved") ${TOKEN:-}"; exit; fi
trap 'sleep $((GPUYARD_RANK * 2)); echo $GPUYARD_ATTEMPT $GPUYARD_PORT > "$saved"; exit 9' ${SIGNAL:-USR1}
echo at work
while :; do sleep 1; done
"""
ENDLESS = "trap 'echo saved; exit 0' USR1; echo at work; while :; do sleep 1; done"


class Jobs:
    def __init__(self, home, slurm):
        self.client, self.slurm, self.records = Client(home), slurm, []

    def start(self, script, resources=MINUTE, checkpoint=EARLY, then=(), **fields):
        """The script runs below a wrapper, which Slurm's own signals would not get past, and which dies of ours."""
        command = ("sh", "-c", 'sh "$0"; exit', f"{JOB_FILES}/work.sh")
        job = Job("long", command, resources=resources, checkpoint=checkpoint, files={"work.sh": script}, **fields)
        self.records.append(self.client.submit(Run("long", (job, *then)), TARGET, {"TOKEN": "hush"}))
        return self.records[-1]

    def lines(self, record, index=None, follow=False):
        return b"".join(self.client.log(record, "long", index, follow)).decode().splitlines()

    def task(self, record):
        return self.client.status(record).tasks[0]

    def wait_for(self, record, condition, seconds=120):
        return wait_for(condition, self.client, record, self.slurm, seconds)

    def at_work(self, record, times=1):
        self.wait_for(record, lambda: self.lines(record).count("at work") >= times)
        return self.task(record).scheduler_id

    def end(self, record):
        self.wait_for(record, lambda: not self.client.status(record).state.active, 240)
        return self.task(record)

    def interact(self, typed, **fields):
        """Return what the terminal showed, the exit code and the record."""
        job = Job("shell", ("sh", "-i"), environment={"PS1": "$ "}, **{"resources": SMALL, **fields})
        record, request, _ = self.client.prepare(Run("shell", (job,), labels={"interactive": "true"}), TARGET, True)
        record.create()
        self.records.append(record)
        argv = Slurm(self.client.transport(TARGET), TARGET).interactive(record, request, {"TOKEN": "hush"})
        ours, theirs = pty.openpty()
        ssh = [*shlex.split(os.environ["GPUYARD_SSH"]), "-tt", "controller", shlex.join(argv)]
        with subprocess.Popen(ssh, stdin=theirs, stdout=theirs, stderr=theirs) as process:
            shown, deadline = "", time.monotonic() + 120
            while (process.poll() is None) | bool(select.select([ours], [], [], 0.3)[0]):
                if time.monotonic() > deadline:
                    process.kill()
                if select.select([ours], [], [], 0)[0]:
                    shown += os.read(ours, 65536).decode()
                if typed and "$ " in shown:
                    assert self.task(record).state == "running"
                    os.write(ours, typed.encode())
                    typed = ""
        os.close(ours)
        os.close(theirs)
        return shown, process.returncode, record


@pytest.fixture(scope="module")
def jobs(gpuyard, slurm):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("GPUYARD_SSH", gpuyard.ssh)
        jobs = Jobs(gpuyard.home, slurm)
        over = threading.Event()

        def hurry():
            while not over.wait(2):
                if names := [f"long.{record.id}" for record in jobs.records]:
                    slurm.lab.run("controller", HURRY.format(which="--name=" + ",".join(names)))

        threading.Thread(target=hurry, daemon=True).start()
        yield jobs
        over.set()
        for record in jobs.records:
            jobs.client.cancel(record)
