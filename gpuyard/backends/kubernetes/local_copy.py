"""What is kept here of a job, since its pods take their logs and output with them."""

import contextlib
import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from ansible_collections.gpuyard.cluster.plugins.module_utils.common import versioned
from ansible_collections.gpuyard.cluster.plugins.module_utils.common.errors import GpuyardError

from gpuyard.backends.base import LOG_GAP_LINE
from gpuyard.backends.kubernetes import logs, output, pods, render
from gpuyard.backends.kubernetes.api import Api, Refused
from gpuyard.core.records import Record
from gpuyard.core.run import Job
from gpuyard.core.status import State, TaskStatus
from gpuyard.core.task_script import TIMED_OUT_LINE
from gpuyard.target import work_folder

_FORMAT = 1

# The attempts of each of a task's indices, oldest first.
Attempts = Mapping[int, Sequence[pods.Pod]]


class Kept:
    """Facts are small files in jobs/JOB/seen of the work folder, so that several clients can watch one run."""

    def __init__(self, record: Record, job: Job) -> None:
        self.record, self.job = record, job
        self.name = render.name_of(record, job)
        self.claim = render.output_claim(record, job)
        self.own_claim = render.own_claim(record, job)
        self.results = Path(work_folder.output_folder(record, job.name))

    def fact(self, name: str) -> Any:
        path = self._path(name)
        try:
            stored = versioned.loads(path.read_bytes(), _FORMAT, path)
            return stored["value"]
        except (OSError, ValueError, KeyError, TypeError):
            return None

    def note(self, name: str, value: object = True) -> None:
        logs.write(self._path(name), json.dumps({"format": _FORMAT, "value": value}))

    def end(self, index: int | None, stage: str = "end") -> TaskStatus | None:
        """Return a task's saved end. With the stage "stopped", it is the end that it has once its pods are gone."""
        stored = self.fact(f"{stage}-{index}")
        return TaskStatus(**{**stored, "state": State(stored["state"])}) if stored else None

    def note_end(self, task: TaskStatus, stage: str = "end") -> None:
        self.note(f"{stage}-{task.index}", asdict(task))

    def is_saved(self, index: int | None) -> bool:
        return bool(self.fact(f"saved-{index}"))

    @property
    def is_over(self) -> bool:
        """Whether all of the job's pods have ended, and have nothing more to give."""
        return all(map(self.is_saved, self.job.indices))

    def log(self, index: int | None) -> Path:
        return Path(self.record.work, work_folder.log_name((self.job.name, index)))

    def whole_log(self, index: int | None) -> Path:
        """Made from the claim's copy, where `log` has a gap. That one stays, for whoever is part-way through it."""
        return self.log(index).with_suffix(".whole.log")

    def lacks_lines(self, index: int | None) -> bool:
        """Whether the claim has more of the log than is here."""
        return bool(self.claim and self.fact(f"gap-{index}") and not self.fact("logs-fetched"))

    @property
    def lacks_output(self) -> bool:
        """Whether the claim has yet to be fetched."""
        return bool(self.claim) and not self.fact("fetched")

    @property
    def lacks_logs(self) -> bool:
        return any(map(self.lacks_lines, self.job.indices))

    def says_timed_out(self, index: int | None) -> bool:
        return logs.has_line(self.log(index), TIMED_OUT_LINE)

    def save_log(self, api: Api, index: int | None, attempts: Attempts) -> None:
        found = [pod for each in attempts.values() for pod in each]
        logs.save(api, self.log(index), found, render.MAIN, marked=True)

    def save_output(self, api: Api, attempts: Attempts) -> None:
        for number, (*_, pod) in attempts.items():
            fact = f"size-{number}" if self.claim else f"output-{number}"
            if self.fact(fact) is not None or not pods.has_started(pod, render.MAIN):
                continue
            try:
                helper_log = b"".join(api.log(pod["metadata"]["name"], render.HELPER))
            except Refused as error:
                if error.status not in (400, 404):
                    raise
                continue
            if self.claim:
                self.note(fact, output.size_kib(helper_log))
            elif (printed := output.parse(helper_log)).content is not None or pods.has_ended(pod):
                self.keep_output(number, printed)

    def size_kib(self, indices: Sequence[int | None]) -> int | None:
        """The most that these tasks' pods have seen on the claim, unless one of them could not say."""
        if self.fact("unused"):
            return 0
        sizes = [self.fact(f"size-{number}") for index in indices for number in self.numbers(index)]
        return None if None in sizes else max(sizes)

    def keep_output(self, number: int, printed: output.Printed) -> None:
        # Another client may have saved all of it and deleted the pod, whose log then came to us cut or empty.
        with logs.locked(self.results):
            if self.fact(f"output-{number}") != "":
                self.note(f"output-{number}", output.unpack(printed, self.results, 0 if self.job.array else number))

    def save_all(self, api: Api, index: int | None, attempts: Attempts) -> None:
        """Save the log and the output of a task that has ended."""
        # A claim has it all, should the node not answer.
        with contextlib.suppress(GpuyardError) if self.claim else contextlib.nullcontext():
            self.save_log(api, index, attempts)
            self.save_output(api, attempts)
        self.close(index, self.job.resources.nodes if self.may_have_run(index, attempts) else 0)

    def close(self, index: int | None, pods_run: int) -> None:
        """Note that nothing more will come from a task's pods, of which so many ran the command."""
        if pods_run:
            logs.close(self.log(index), pods_run)
            if self.claim and logs.has_line(self.log(index), LOG_GAP_LINE):
                self.note(f"gap-{index}")
        else:
            self._note_no_output(index)
        self.note(f"saved-{index}")

    def may_have_run(self, index: int | None, attempts: Attempts) -> bool:
        latest = [each[-1] for each in attempts.values()]
        ends = [pods.how_ended(pod, render.MAIN)[1] for pod in latest if pods.has_started(pod, render.MAIN)]
        return render.NOT_GATHERED not in ends and (bool(ends) or len(latest) < self.job.resources.nodes)

    def _note_no_output(self, index: int | None) -> None:
        """Record that a task whose command never ran has no output, so that none counts as missing."""
        for number in self.numbers(index):
            if self.fact(f"output-{number}") is None:
                self.note(f"output-{number}", "")

    def missing_output(self, index: int | None) -> list[str]:
        """Say what is missing from the output of a task that has ended."""
        problems = []
        for number in () if self.claim else self.numbers(index):
            problem = self.fact(f"output-{number}")
            if problem != "":
                name = f"pod {number}" if index is None else f"task {index}"
                where = f"{name}: " if render.pod_count(self.job) > 1 else ""
                problems.append(where + (problem or "its pod was gone before it was read"))
        return problems

    def numbers(self, index: int | None) -> Sequence[int]:
        """Return the numbers of a task's pods."""
        return range(self.job.resources.nodes) if index is None else [render.pod_number(self.job, index)]

    def _path(self, name: str) -> Path:
        return Path(self.record.work, "jobs", self.job.name, "seen", name)
