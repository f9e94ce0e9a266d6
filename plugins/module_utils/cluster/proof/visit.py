"""One visit to one node: a job without a GPU, then one on each free GPU, which shows its fence and loads it."""

from __future__ import annotations

import contextlib
import inspect
import json
import os
import re
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace

from ...common.errors import GpuyardError
from ...common.process import run
from ...hardware.model import Gpu
from ...slurm.live import gpu_indices, read_jobs
from ...slurm.reservations import TEST
from ..health import report
from ..load_test.result import MARK, PROGRAM, Measured, Result
from ..load_test.verdict import from_json
from ..node.cards import cards_digest
from . import jobs, judge, probe
from .fleet import Fleet
from .jobs import Job, NotStarted, Refused, Submitter
from .judge import Sighting
from .settings import Tester

# How long a job may wait for its place. Inside its reservation it starts at once, unless users' jobs are in the way.
_QUEUE_SECONDS_IDLE, _QUEUE_SECONDS_BUSY = 30, 5
_ANSWER_SECONDS = 120
# Read here, since threads that read it from an archive at once get in each other's way.
_PROBE = inspect.getsource(probe)
# An image may have to be fetched first.
_LOAD_SECONDS = 720


@dataclass
class Outcome:
    # Whether a job ran at all.
    ran: bool = False
    faults: list[str] = field(default_factory=list)
    not_run: str = ""
    measured: dict[str, Measured] = field(default_factory=dict)
    # A digest of the cards and their driver, as the node's health check last saw them.
    cards: str = ""


class Visit:
    def __init__(self, fleet: Fleet, name: str, tester: Tester, again: Collection[str] | None = None) -> None:
        """`again` are the only GPUs to load, and one at a time, so that no neighbour slows them."""
        self._fleet, self._name, self._tester, self._again = fleet, name, tester, again
        self._gpus, self._free, self._idle = fleet.gpus(name), fleet.free_gpus(name), fleet.is_idle(name)
        self._outcome, self._health = Outcome(), report.Report()

    def run(self) -> Outcome:
        fleet, name, outcome = self._fleet, self._name, self._outcome
        try:
            submitter = Submitter(name, fleet.open_to_jobs(name), fleet.config, self._tester.user, TEST + name)
            if submitter.may_preempt and not self._idle:
                return outcome
            with self._running(submitter, [("none", None)]) as started:
                for _, seen in started:
                    outcome.ran = True
                    outcome.faults += judge.judge_job_without_gpu(seen)
            if outcome.ran:
                self._try_gpus(submitter)
        except NotStarted as error:
            # Otherwise it was not idle after all, and gets another turn.
            if not any(job.nodes for job in read_jobs(node=name)):
                outcome.not_run = f"one job for each GPU did not start together on the idle node: {error}"
        except Refused as error:
            outcome.not_run = str(error)
        except GpuyardError as error:
            outcome.faults.append(str(error))
        return replace(outcome, faults=list(dict.fromkeys(outcome.faults)))

    def _try_gpus(self, submitter: Submitter) -> None:
        layout = self._fleet.config.nodes.get(self._name, {})
        cores = int(layout.get("sockets", 1)) * int(layout.get("corespersocket", len(self._gpus)))
        done: list[Gpu] = []
        while len(done) < len(self._free) and not self._outcome.faults:
            # Every job needs a core. With too few for all, one job holds the GPUs that are done while others go on.
            held = ",".join(f"gpu:{kind}:{count}" for kind, count in Counter(gpu.type for gpu in done).items())
            holder = [(held, None)] if held else []
            wave = [gpu for gpu in self._free if gpu not in done][: cores - len(holder)]
            singles = [(f"gpu:{gpu.type}:1", gpu) for gpu in wave]
            with self._running(submitter, holder), self._running(submitter, singles) as started:
                fresh = {index: job for index, job in self._fenced(started).items() if self._gpus[index] not in done}
                if not self._outcome.faults:
                    self._load(fresh)
            done += [self._gpus[index] for index in fresh]
            if not fresh or len(fresh) < len(wave):
                if self._idle and not self._outcome.faults:
                    missed = ", ".join(gpu.id for gpu in self._free if gpu not in done)
                    self._outcome.faults.append(f"no job could be given {missed} alone.")
                return

    def _fenced(self, started: Sequence[tuple[Job, Sighting]]) -> dict[int, Job]:
        """Return each job by the index of the one GPU that it reached."""
        simulated = self._fleet.is_simulated(self._name)
        indexes_known = not self._fleet.config.autodetect_of(self._name)
        # A card may have been swapped for one of its type since site.yml last ran.
        gpus = [replace(gpu, uuid=self._uuid(gpu)) for gpu in self._gpus]
        reached = {}
        for job, seen in started:
            self._outcome.faults += judge.judge_job_with_gpu(seen, gpus, simulated, indexes_known)
            if (index := judge.reached_gpu(seen, gpus)) is not None:
                reached[index] = job
        return reached

    def _load(self, holders: dict[int, Job]) -> None:
        chosen = [index for index in holders if self._again is None or self._gpus[index].id in self._again]
        for group in [chosen] if self._again is None else [[index] for index in chosen]:
            for index in group:
                image = ["--image", self._tester.image] if self._tester.image else []
                vendor = self._gpus[index].vendor
                jobs.tell(holders[index], [PROGRAM, "test", "--vendor", vendor, "--root", self._tester.root, *image])
            for index in group:
                gpu, result = self._gpus[index], _result(self._gpus[index], holders[index])
                # Without it the card would have no record and no peers to be held to.
                before = self._fleet[self._name].gpus.get(gpu.id, {}).get("measured", {}).get("power_limit")
                power_limit = self._health.power_limits.get(gpu.pci_address, before)
                self._outcome.measured[gpu.id] = Measured(
                    self._name, gpu.id, gpu.pci_address, self._uuid(gpu), gpu.model, gpu.profile, power_limit, result
                )

    def _uuid(self, gpu: Gpu) -> str | None:
        return self._health.uuids.get(gpu.id) or gpu.uuid

    @contextlib.contextmanager
    def _running(
        self, submitter: Submitter, requests: Sequence[tuple[str, Gpu | None]]
    ) -> Iterator[list[tuple[Job, Sighting]]]:
        """Start a job for each (GRES, a GPU of the type that it is to use). They all run until the block ends."""
        spawned: list[Job] = []
        try:
            wait = f"--immediate={_QUEUE_SECONDS_IDLE if self._idle else _QUEUE_SECONDS_BUSY}"
            spawned.extend(submitter.spawn([wait, f"--gres={gres}"], self._probe(gpu)) for gres, gpu in requests)
            started = []
            for job in spawned:
                # On a busy node, users' jobs may hold the cores or the memory that go with a free GPU.
                with contextlib.suppress(*() if self._idle else (NotStarted,)):
                    started.append((job, self._sighting(job)))
            yield started
        finally:
            jobs.finish(spawned)
            if spawned:
                # The node starts no job until their epilogs have run, and one that fails has to be seen.
                jobs.await_end(self._name, _ANSWER_SECONDS)

    def _probe(self, gpu: Gpu | None) -> list[str]:
        vendor = gpu.vendor if gpu else ""
        request = {
            "devices": list(dict.fromkeys(path for each in self._gpus for path in each.devices)),
            "shared": ["/dev/kfd"] if vendor == "amd" else [],
            "cuda": vendor == "nvidia" and not self._fleet.is_simulated(self._name),
            "health": os.path.join(self._tester.root, report.FILE),
        }
        return ["/usr/bin/python3", "-IS", "-c", _PROBE, json.dumps(request)]

    def _sighting(self, job: Job) -> Sighting:
        said = jobs.answer(job, _ANSWER_SECONDS)
        if health := report.parse(said["health"]):
            self._health, self._outcome.cards = health, cards_digest(health, self._gpus)
        shown = run(["scontrol", "--details", "show", "job", said["job"]])
        if not shown.ok:
            raise Refused(f"slurmctld does not show the job: {shown.complaint}")
        return Sighting(said["uid"], said["devices"], gpu_indices(shown.stdout), said["cuda"], said["shared"])


def _result(gpu: Gpu, job: Job) -> Result:
    try:
        said = jobs.answer(job, _LOAD_SECONDS)
    except GpuyardError as error:
        return Result(error=str(error))
    if found := re.search(f"^{MARK}(.*)", said["stdout"], re.MULTILINE):
        return from_json(json.loads(found[1]))
    if gpu.vendor not in ("nvidia", "amd"):
        return Result(not_run="gpuyard has no load test for a device of this kind")
    last = " ".join(said["stderr"].strip().splitlines()[-1:])
    return Result(not_run=f"{PROGRAM} ended with status {said['code']} and no result ({last})")
