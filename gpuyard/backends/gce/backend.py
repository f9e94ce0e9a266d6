"""The backend: the run goes into the bucket, gcloud creates the first VMs, and all else is read from the bucket."""

import base64
import contextlib
import functools
import json
import os
import posixpath
import shutil
import tarfile
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from ansible_collections.gpuyard.cluster.plugins.module_utils.common import atomic
from ansible_collections.gpuyard.cluster.plugins.module_utils.common.errors import GpuyardError
from ansible_collections.gpuyard.cluster.plugins.module_utils.programs.gce_worker import plan

from gpuyard.backends.base import PollRequest, PollResult, unanswered, unknown_tasks
from gpuyard.backends.gce import checks, gcloud, preflight, render
from gpuyard.backends.gce.layout import DEFAULT_MAX_VMS, layout
from gpuyard.backends.gce.states import Evidence, lacks_output, states
from gpuyard.buckets import Missing, Store, Unreachable, open_store, read
from gpuyard.config import load_quietly
from gpuyard.core import shell
from gpuyard.core.cluster_state import RentedVm
from gpuyard.core.history import History
from gpuyard.core.records import Record
from gpuyard.core.request import NotAnswered, Request
from gpuyard.core.run import Run, Target
from gpuyard.core.status import TaskKey, TaskStatus
from gpuyard.core.task_script import secrets_script
from gpuyard.target import program, snapshot_writes, work_folder
from gpuyard.target.transports import Transport
from gpuyard.target.transports.base import archive

# Google's bound for one item.
_LARGEST_METADATA = 256 << 10


class Gce:
    def __init__(self, transport: Transport, target: Target) -> None:
        self._target = target

    @functools.cached_property
    def _store(self) -> Store:
        return open_store(f"gs://{checks.bucket_name(self._target)}", load_quietly().gcp.credentials)

    def resolve_target(self, ask: bool) -> Target:
        return gcloud.pinned(self._target) if ask else self._target

    def faults(self, run: Run, work: str) -> Sequence[str]:
        return [*checks.target_faults(self._target), *checks.faults(run)]

    def render(self, record: Record, images: Mapping[str, str]) -> Request:
        return render.render(record)

    def submit(self, record: Record, request: Request, secrets: Mapping[str, str]) -> Mapping[str, str]:
        jobs, _ = layout(record.id, record.run, self._target.max_vms)
        # Only a second try finds the plan there, and it may find VMs at work.
        is_first = not Path(record.work, plan.PLAN).exists()
        try:
            vms = self._listed()
            if is_first:
                self._check_cap(vms, max(len(job.vms) for job in jobs))
                preflight.check(record)
                self._upload(record, request, secrets)
            # After the list: a VM that is not on it has either reported, or never been.
            there = {vm.name for vm in vms} | self._reports(record).keys()
        except GpuyardError as error:
            if not is_first:
                raise NotAnswered(str(error)) from None
            shutil.rmtree(record.work, ignore_errors=True)
            if not isinstance(error, Unreachable):
                with contextlib.suppress(GpuyardError):
                    self._remove(record, "")
            raise GpuyardError(f"{error}\nNo VM was created.") from None
        try:
            if missing := [vm for vm in jobs[0].vms if vm not in there]:
                gcloud.create(render.creation(record, missing), record.work)
        except NotAnswered:
            raise
        except GpuyardError as error:
            raise GpuyardError(f"{error}\n{self._advice(str(error))}{self._undo(record)}") from None
        _forget_pads(record)
        return {job.name: job.vms[0].rpartition("-")[0] for job in jobs}

    def _check_cap(self, vms: Sequence[RentedVm], needed: int) -> None:
        cap, running = self._target.max_vms or DEFAULT_MAX_VMS, sum(vm.alive for vm in vms)
        if running + needed > cap:
            raise GpuyardError(
                f"gpuyard has {running} VMs running in {self._target.zone}, this run needs {needed}, and the cap is "
                f"{cap}. Wait, or raise --max-vms (max_vms under [gcp]). To see them: gpuyard vms"
            )

    def _upload(self, record: Record, request: Request, secrets: Mapping[str, str]) -> None:
        work, prefix = Path(record.work), plan.prefix(record.id)
        if earlier := record.run.continues:
            run_id = posixpath.basename(earlier.work)
            if self._store.size(plan.prefix(run_id) + plan.PLAN) is None:
                raise GpuyardError(f"{self._store.url} has no run {run_id} to continue. Use that run's bucket.")
            layers = [*self._earlier(run_id), [run_id, earlier.job]]
            self._store.put(prefix + plan.EARLIER, json.dumps({"format": plan.FORMAT, "layers": layers}).encode())
        try:
            work.mkdir(0o700, parents=True, exist_ok=True)
            for job in record.run.jobs:
                folder = f"jobs/{job.name}/"
                files = {
                    path.removeprefix(folder): text for path, text in request.files.items() if path.startswith(folder)
                }
                content = archive({path: shell.encoded(text) for path, text in files.items()})
                self._store.put(f"{prefix}jobs/{job.name}.tar", content)
                if job.code and not job.shares:
                    self._upload_code(Path(work_folder.code_folder(record, job.name)), job.name, record)
            self._upload_secrets(record, request, secrets)
            self._store.put(prefix + plan.PLAN, request.files[plan.PLAN].encode())
            worker = program.as_base64("programs.gce_worker.worker")
            for name in (render.START_UP, render.SHUT_DOWN, plan.PLAN):
                (work / name).write_text(request.files[name].replace(f"\n{render.WORKER}\n", f"\n{worker}\n"), "utf-8")
        except OSError as error:
            raise GpuyardError(f"Cannot write {error.filename or work}: {error.strerror}.") from None

    def _upload_secrets(self, record: Record, request: Request, secrets: Mapping[str, str]) -> None:
        """The pads go only to the VMs' metadata. Once the VMs are gone, nobody can read what a bucket still keeps."""
        pads = {}
        for path, names in request.secrets.items():
            script = shell.encoded(secrets_script({name: secrets[name] for name in names}))
            pad = os.urandom(len(script))
            self._store.put(plan.prefix(record.id) + path, plan.padded(script, pad))
            pads[path.removeprefix(plan.SECRETS)] = base64.b64encode(pad).decode()
        if len(content := json.dumps(pads).encode()) > _LARGEST_METADATA:
            raise GpuyardError("The jobs' secrets are too large for a VM's metadata. Keep them below 190 kB in all.")
        if pads:
            with atomic.writing(Path(record.work, render.PADS_FILE), 0o600) as file:
                file.write(content)

    def _upload_code(self, copy: Path, owner: str, record: Record) -> None:
        for install in {job.vm.install for job in record.run.jobs if job.owner == owner and job.vm.install}:
            if not (copy / install).is_file():
                raise GpuyardError(f"The job's code has no install script {install}. Does git ignore it?")
        packed = Path(record.work, "code.tar")
        with tarfile.open(packed, "w", format=tarfile.GNU_FORMAT) as tar:
            tar.add(copy, ".")
        self._store.put(f"{plan.prefix(record.id)}code/{owner}.tar", packed)
        packed.unlink()
        shutil.rmtree(copy, ignore_errors=True)

    def _advice(self, message: str) -> str:
        if "quota" in message.lower():
            return "The project's quota is too small. Lower --max-vms, or ask Google for more. "
        if "RESOURCE_POOL_EXHAUSTED" in message or "enough resources" in message:
            return f"{self._target.zone} has no capacity for that machine now. Try another --zone, or later. "
        return ""

    def _undo(self, record: Record) -> str:
        """Google may have created some of the VMs. Without a plan, one that is still starting only deletes itself."""
        failures = []
        for step in (self._delete_vms, lambda record: self._remove(record, "")):
            try:
                step(record)
            except GpuyardError as error:
                failures.append(str(error))
        shutil.rmtree(record.work, ignore_errors=True)
        if failures:
            return f"Tidying up failed too ({'; '.join(failures)}). See what is left: gpuyard vms"
        return "Nothing was left behind."

    def poll(self, polls: Sequence[PollRequest]) -> PollResult:
        try:
            return self._poll([polled.record for polled in polls])
        except GpuyardError as error:
            return unanswered(polls, str(error))

    def _poll(self, records: Sequence[Record]) -> PollResult:
        answers, waiting = {}, []
        for record in records:
            jobs, _ = layout(record.id, record.run, self._target.max_vms)
            submitted, reports = bool(History.of(record).ids), self._reports(record)
            seen = Evidence(submitted, set(reports), None, reports, self._is_cancelled(record))
            answers[record.id] = states(jobs, seen)
            if not all(task.state.ended for task in answers[record.id]):
                waiting.append((record, jobs, seen))
        try:
            vms = self._listed() if waiting else []
        except GpuyardError as error:
            for record, _, _ in waiting:
                tasks = answers[record.id]
                answers[record.id] = [task if task.state.ended else replace(task, reason=str(error)) for task in tasks]
            return PollResult(answers, reached=False)
        for record, jobs, seen in waiting:
            # One that shuts down may yet upload, report, and start the next.
            own = {vm.name: vm.alive or vm.state in ("STOPPING", "PENDING_STOP") for vm in vms if vm.run == record.id}
            seen = replace(seen, vms=own)
            if not any(own.values()) or not all(map(own.get, seen.born)):
                seen = replace(seen, reports=self._reports(record), cancelled=self._is_cancelled(record))
            answers[record.id] = states(jobs, seen)
        return PollResult(answers, absent=unknown_tasks(answers))

    def read_log(self, record: Record, task: TaskKey, offset: int) -> bytes:
        number, start = divmod(offset, plan.LOG_PART)
        try:
            return b"".join(self._store.get(plan.prefix(record.id) + plan.log_part(*task, number), start))
        except Missing:
            return b""
        except GpuyardError as error:
            raise NotAnswered(str(error)) from None

    def output(self, record: Record, job: str) -> Iterator[bytes]:
        owner = work_folder.owner(record, job)
        if self._store.size(plan.prefix(record.id) + plan.PLAN) is None:
            raise GpuyardError(f"{self._store.url} holds nothing of run {record.id}. It never started, or was removed.")
        layers = [*(self._earlier(record.id) if owner == record.run.jobs[0].name else ()), [record.id, owner]]
        for path, name in plan.overlaid(layers, "results", self._store.list).items():
            yield from self._member(path, name)
        planned = next(each for each in layout(record.id, record.run, self._target.max_vms)[0] if each.name == owner)
        for path, name in plan.overlaid(layers, "changes", self._store.list).items() if planned.has_code else ():
            if planned.is_result(path.removeprefix(plan.UNFINISHED)):
                yield from self._member(f"{snapshot_writes.SHARED}/{path}", name)
        yield bytes(tarfile.RECORDSIZE)

    def _member(self, path: str, name: str) -> Iterator[bytes]:
        """A running job may replace or remove a file, so its size is known only once it is here."""
        with tempfile.SpooledTemporaryFile(32 << 20) as held:
            try:
                for chunk in self._store.get(name):
                    held.write(chunk)
            except Missing:
                return
            member = tarfile.TarInfo(path)
            member.size, member.mode, member.mtime = held.tell(), 0o644, int(time.time())
            held.seek(0)
            yield member.tobuf(tarfile.GNU_FORMAT)
            yield from iter(lambda: held.read(1 << 20), b"")
            yield bytes(-member.size % tarfile.BLOCKSIZE)

    def cancel(self, record: Record, jobs: Sequence[str]) -> None:
        # First, so that no VM starts another. If the bucket is out of reach, the VMs still have to go.
        try:
            self._store.put(plan.prefix(record.id) + plan.CANCELLED, b"cancelled\n")
            self.release(record)
        finally:
            self._delete_vms(record)

    def release(self, record: Record) -> None:
        _forget_pads(record)
        self._remove(record, plan.SECRETS)

    def lacks_output(self, task: TaskStatus) -> bool:
        return lacks_output(task)

    def vms(self) -> tuple[str | None, list[RentedVm]]:
        project = gcloud.pinned(self._target, ["project"]).project
        return project, gcloud.listed(project)

    def delete_vms(self, vms: Sequence[RentedVm]) -> None:
        gcloud.delete(self._target.project, vms)

    def _listed(self) -> list[RentedVm]:
        return gcloud.listed(self._target.project, self._target.zone)

    def _delete_vms(self, record: Record) -> None:
        gcloud.delete(self._target.project, [vm for vm in self._listed() if vm.run == record.id])

    def _remove(self, record: Record, folder: str) -> None:
        for name in self._store.list(plan.prefix(record.id) + folder):
            self._store.delete(name)

    def _is_cancelled(self, record: Record) -> bool:
        return self._store.size(plan.prefix(record.id) + plan.CANCELLED) is not None

    def _reports(self, record: Record) -> dict[str, dict[str, Any]]:
        folder = plan.prefix(record.id) + plan.REPORTS
        return {name[len(folder) : -len(".json")]: self._document(name) for name in self._store.list(folder)}

    def _earlier(self, run_id: str) -> list[list[str]]:
        try:
            return list(self._document(plan.prefix(run_id) + plan.EARLIER)["layers"])
        except Missing:
            return []

    def _document(self, name: str) -> dict[str, Any]:
        try:
            return plan.parsed(read(self._store, name), name)
        except (Missing, Unreachable):
            raise
        except GpuyardError:
            # Its VM may have replaced it in the middle of the read.
            return plan.parsed(read(self._store, name), name)


def _forget_pads(record: Record) -> None:
    with contextlib.suppress(OSError):
        Path(record.work, render.PADS_FILE).unlink()
