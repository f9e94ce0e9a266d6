"""A VM's life: run its share of a job, start the next job's VM if it is the last to finish, and delete itself."""

from __future__ import annotations

import base64
import contextlib
import json
import os
import re
import signal
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

from ...common.errors import GpuyardError
from . import plan, task
from .cloud import Bucket, Compute, metadata
from .mirror import CodeFolder, Folder, Log
from .plan import JobPlan, task_name

_INSTALL_S = 1800
_PREDECESSORS_S = 300


class Worker:
    def __init__(self, name: str, compute: Compute, work: Path) -> None:
        self._name, self._compute, self._work = name, compute, work
        self._attributes = json.loads(metadata("instance/attributes/?recursive=true"))
        self._run = self._attributes["gpuyard-run"]
        self._bucket, self._prefix = Bucket(self._attributes["gpuyard-bucket"]), plan.prefix(self._run)
        self._plan = plan.parsed(self._bucket.read(self._prefix + plan.PLAN) or b"", plan.PLAN)
        self._jobs = [JobPlan(**job) for job in self._plan["jobs"]]
        self._report = self._reports().get(name) or {"format": plan.FORMAT, "tasks": {}, "finished": []}
        self._installed: set[tuple[str, str]] = set()
        self._unpacked: set[str] = set()
        self._shutting_down = self._cancelled = False

    def shut_down(self, *_: object) -> None:
        self._shutting_down = True

    def work(self) -> None:
        job: JobPlan | None = next(each for each in self._jobs if each.name == self._attributes["gpuyard-job"])
        # The start-up script runs at every boot, and no task may run twice.
        for ran in self._report["tasks"].values():
            if ran["state"] == "running":
                ran.update(state="failed", reason=f"its VM {self._name} restarted")
        self._save()
        while job:
            self._do_share(job)
            job = self._hand_over(job)

    def _do_share(self, job: JobPlan) -> None:
        left = [index for index in job.share(self._name) if task_name(job.name, index) not in self._report["tasks"]]
        reason = ""
        try:
            if left and not self._must_stop():
                if self._name == job.vms[0] and job is not self._jobs[0]:
                    self._start_siblings(job)
                folders = self._prepare(job, left[0])
                while left and not self._must_stop():
                    self._run_task(job, left[0], folders)
                    del left[0]
        except (GpuyardError, OSError) as error:
            reason = f"on its VM {self._name}: {error}"
        for index in left:
            state, why = self._why_stopped() if self._must_stop() else ("failed", reason)
            self._note(job, index, state, reason=why)
        self._report["finished"].append(job.name)
        self._save()

    def _prepare(self, job: JobPlan, first: int | None) -> tuple[Folder, CodeFolder]:
        """Return JOB_OUTPUT, and the code."""
        own = [[self._run, job.owner]]
        earlier = self._bucket.read(self._prefix + plan.EARLIER) if job.owner == self._jobs[0].owner else None
        before = plan.parsed(earlier, plan.EARLIER)["layers"] if earlier else []
        folder, code = self._work / "jobs" / job.name, self._work / "code" / job.owner
        self._unpack(f"jobs/{job.name}.tar", folder)
        if job.has_secrets:
            pad = base64.b64decode(json.loads(self._attributes[plan.PADS])[job.name])
            encrypted = self._bucket.read(f"{self._prefix}{plan.SECRETS}{job.name}") or b""
            (folder / "secrets.sh").touch(0o600)
            (folder / "secrets.sh").write_bytes(plan.padded(encrypted, pad))
        output = Folder(self._bucket, self._work / "results" / job.owner, "results", before + own)
        changes = CodeFolder(self._bucket, code, before + own, job)
        # A VM goes on to another job only from one that it had to itself, so it has all that there is.
        if job.owner not in self._unpacked:
            output.download(before + own)
            if job.has_code:
                changes.download(before)
                self._unpack(f"code/{job.owner}.tar", code)
                changes.download(own)
            self._unpacked.add(job.owner)
        output.settle()
        if job.install and (job.owner, job.install) not in self._installed:
            self._install(job, first, code, job.install)
            self._installed.add((job.owner, job.install))
        # After the install script, which may bring a Docker of its own choice.
        if job.in_docker:
            self._install(job, first, folder, "get-docker.sh")
        changes.settle()
        return output, changes

    def _unpack(self, name: str, folder: Path) -> None:
        archive = self._work / "download.tar"
        self._bucket.download(self._prefix + name, archive)
        folder.mkdir(parents=True, exist_ok=True)
        done = subprocess.run(["tar", "-xpof", str(archive)], cwd=folder, capture_output=True, check=False)
        archive.unlink()
        if done.returncode:
            raise GpuyardError(f"{name} could not be unpacked: {done.stderr.decode(errors='replace').strip()}")

    def _install(self, job: JobPlan, first: int | None, folder: Path, script: str) -> None:
        log, env = self._log(job, first), self._environment(job, first)
        with task.meanwhile(self._plan["upload_every_s"], log.upload, self._look_for_cancel):
            status, cut = task.run(["bash", f"./{script}"], folder, env, log.path, _INSTALL_S, self._stopping)
        log.upload()
        if status or cut:
            how = f"took over {_INSTALL_S // 60} minutes" if cut else f"exited with {status}"
            raise GpuyardError(f"{script} {how}" + ("" if first is None else f". See the log of index {first}"))

    def _run_task(self, job: JobPlan, index: int | None, folders: tuple[Folder, CodeFolder]) -> None:
        self._note(job, index, "running")
        self._save()
        log, env, kills = self._log(job, index), self._environment(job, index), task.kills_for_memory()
        argv = ["sh", str(self._work / "jobs" / job.name / ("docker.sh" if job.in_docker else "task.sh"))]
        uploads = [folder.upload for folder in folders]

        def before_signal() -> None:
            for folder in folders:
                folder.before_signal()

        with task.meanwhile(self._plan["upload_every_s"], log.upload, self._look_for_cancel, *uploads):
            code, cut = task.run(argv, self._work, env, log.path, job.time_limit_s, self._stopping, before_signal)
            if job.in_docker:
                # The container outlives a `docker run` that had to be killed.
                remove = ["sh", "-c", 'docker rm --force "$GPUYARD_JOB_ID"']
                subprocess.run(remove, env=env, capture_output=True, check=False)
        state, reason = ("failed", self._own_reason(log.path)) if code else ("succeeded", "")
        # Preemption may reach the task first, and a program that exits with 0 when told to stop has not finished.
        if metadata("instance/preempted") == "TRUE":
            self._shutting_down, cut = True, "stopped"
        # The shut-down that follows a cancel may reach the task first too.
        with contextlib.suppress(GpuyardError):
            cut = cut or ("stopped" if self._must_stop() else None)
        if cut == "stopped":
            state, reason = self._why_stopped()
        elif cut or (code and self._says_timed_out(log.path)):
            state, reason = "timed_out", "it reached its time limit"
        elif code == 128 + signal.SIGKILL and task.kills_for_memory() > kills:
            state, reason = "out_of_memory", "its VM ran out of memory"
        failures, unfinished = _last_upload(log, *folders, state == "succeeded")
        notes = [reason, *(f"{plan.NOT_UPLOADED}: {failure}" for failure in failures)]
        if unfinished:
            more = f" and {len(unfinished) - 1} more" * (len(unfinished) > 1)
            notes.append(f"{unfinished[0]!a}{more} may be cut short: see {plan.UNFINISHED} in its output")
        state = "failed" if failures and state == "succeeded" else state
        self._note(job, index, state, None if cut else code, "; ".join(filter(None, notes)))

    def _own_reason(self, log: Path) -> str:
        """Why the task's script did not start the command, such as for want of its GPUs."""
        with open(log, "rb") as file:
            file.seek(max(0, log.stat().st_size - 4096))
            found = re.search(r"^gpuyard: (\S+ (?:cannot|has no) .*)", file.read().decode(errors="replace"), re.M)
        return found[1].rstrip(".") if found else ""

    def _says_timed_out(self, log: Path) -> bool:
        with open(log, "rb") as file:
            file.seek(max(0, log.stat().st_size - 65536))
            return any(line.startswith(self._plan["timed_out_line"].encode()) for line in file)

    def _log(self, job: JobPlan, index: int | None) -> Log:
        return Log(self._bucket, self._work / "logs" / task_name(job.name, index), self._run, job.name, index)

    def _environment(self, job: JobPlan, index: int | None) -> dict[str, str]:
        job_id = f"gpuyard-{self._run}-{job.name}{'' if index is None else f'-{index}'}"
        env = {**os.environ, "GPUYARD_RUN_ID": self._run, "GPUYARD_JOB_ID": job_id}
        return env if index is None else {**env, "GPUYARD_ARRAY_INDEX": str(index)}

    def _hand_over(self, job: JobPlan) -> JobPlan | None:
        """Return the next job if that is this VM's too.

        Each VM reports before it looks, so at least one finds itself the last. Two may, and ask for the same name.
        """
        reports = self._reports()
        busy = (vm for vm in job.vms if job.name not in reports.get(vm, {}).get("finished", ()))
        if any(map(self._compute.is_alive, busy)):
            return None
        self._look_for_cancel()
        for following in () if self._cancelled else self._jobs[self._jobs.index(job) + 1 :]:
            # Read again, since a VM may have reported and gone after the last look.
            if not plan.may_run(following, self._jobs, plan.merged(self._reports())):
                continue
            if following.vms[0] == self._name:
                if not self._shutting_down:
                    return following
                failure: str | None = self._why_stopped()[1]
            elif not (failure := self._create(following, following.vms[0])):
                return None
            for index in following.indices:
                self._note(following, index, "failed", reason=failure or "", ran=False)
            self._save()
        for name in list(self._bucket.names(self._prefix + plan.SECRETS)):
            self._bucket.delete(name)
        return None

    def _start_siblings(self, job: JobPlan) -> None:
        """Create the job's other VMs once the earlier jobs' are gone, which count against the cap and the quota."""
        earlier = {vm for each in self._jobs[: self._jobs.index(job)] for vm in each.vms} - {self._name}
        deadline = time.monotonic() + _PREDECESSORS_S
        while job.vms[1:] and earlier and time.monotonic() < deadline and not self._stopping():
            if earlier := {vm for vm in earlier if self._compute.state(vm) not in (None, "TERMINATED")}:
                time.sleep(2)
        for vm in job.vms[1:]:
            if not self._must_stop() and (failure := self._create(job, vm)):
                for index in job.share(vm):
                    self._note(job, index, "failed", reason=failure, ran=False)
                self._save()

    def _create(self, job: JobPlan, vm: str) -> str | None:
        """Return why not, if it failed. A VM that has reported has been there."""
        if self._bucket.read(f"{self._prefix}{plan.REPORTS}{vm}.json") is not None:
            return None
        attributes = {key: self._attributes[key] for key in self._plan["inherited"]} | {"gpuyard-job": job.name}
        instance = self._plan["instances"][vm]
        account = {"email": metadata("instance/service-accounts/default/email"), **instance["serviceAccounts"][0]}
        items = [{"key": key, "value": value} for key, value in attributes.items()]
        try:
            self._compute.create({**instance, "metadata": {"items": items}, "serviceAccounts": [account]})
        except GpuyardError as error:
            return f"its VM {vm} could not be created: {error}"
        return None

    def _look_for_cancel(self) -> None:
        self._cancelled = self._cancelled or self._bucket.read(self._prefix + plan.CANCELLED) is not None

    def _stopping(self) -> bool:
        return self._shutting_down or self._cancelled

    def _must_stop(self) -> bool:
        self._look_for_cancel()
        return self._stopping()

    def _why_stopped(self) -> tuple[str, str]:
        if self._must_stop() and self._cancelled:
            return "cancelled", ""
        preempted = metadata("instance/preempted") == "TRUE"
        return "failed", f"its VM {self._name} was {'preempted' if preempted else 'shut down'}"

    def _note(
        self, job: JobPlan, index: int | None, state: str, code: int | None = None, reason: str = "", ran: bool = True
    ) -> None:
        entry = {"state": state, "code": code, "reason": reason, "vm": self._name if ran else ""}
        self._report["tasks"][task_name(job.name, index)] = entry

    def _save(self) -> None:
        self._bucket.write(f"{self._prefix}{plan.REPORTS}{self._name}.json", json.dumps(self._report).encode())

    def _reports(self) -> dict[str, dict[str, Any]]:
        folder = self._prefix + plan.REPORTS
        return {
            name[len(folder) : -len(".json")]: plan.parsed(self._bucket.read(name) or b"", name)
            for name in self._bucket.names(folder)
        }


def _last_upload(log: Log, output: Folder, code: CodeFolder, succeeded: bool) -> tuple[list[str], list[str]]:
    """Return the failures, and the files that may be cut short."""
    failures: list[str] = []
    unfinished: list[str] = []
    for upload in (
        log.upload,
        lambda: unfinished.extend(output.finish(succeeded, code.moved_sizes())),
        # What was moved to the output stays where it was until it has arrived there whole.
        lambda: unfinished.extend(code.finish(succeeded, deletes=not (unfinished or failures))),
    ):
        try:
            upload()
        except (GpuyardError, OSError) as error:
            failures.append(str(error))
    return failures, unfinished


def main() -> int:
    """The start-up script calls `work FOLDER`, and then `delete`, which so follows even a crash."""
    name, compute = metadata("instance/name"), Compute()
    if sys.argv[1] == "delete":
        compute.delete(name)
        return 0
    worker = Worker(name, compute, Path(sys.argv[2]))
    signal.signal(signal.SIGTERM, worker.shut_down)
    worker.work()
    return 0
