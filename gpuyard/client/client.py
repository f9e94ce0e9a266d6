"""Submit runs, and follow them. The command and the playbooks both go through this."""

import contextlib
import functools
import os
import time
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import TYPE_CHECKING, cast

from ansible_collections.gpuyard.cluster.plugins.module_utils.common.errors import GpuyardError

from gpuyard.backends import base, refusals
from gpuyard.backends.base import Backend, Node, Submitted
from gpuyard.backends.registry import BACKENDS, capabilities, has, load
from gpuyard.client import origin, polling, readiness, shared_folders, targets
from gpuyard.client.interruption import withdrawn_if_stopped
from gpuyard.config import Settings, load_or_warn
from gpuyard.core import shell
from gpuyard.core.capabilities import Images
from gpuyard.core.history import REFUSED, History
from gpuyard.core.records import Record, Records, default_home, new_id
from gpuyard.core.request import NotAnswered, Request
from gpuyard.core.run import Run, Target
from gpuyard.core.secrets import serving_key
from gpuyard.core.status import RunStatus, State, TaskKey, TaskStatus
from gpuyard.core.task_script import with_snapshot_hook
from gpuyard.core.validate import validate
from gpuyard.log import logger
from gpuyard.target.runtimes import is_image_file
from gpuyard.target.transports import Transport, transport_to

if TYPE_CHECKING:
    from gpuyard.client.logs import Logs
    from gpuyard.core.cluster_state import Cluster, RentedVm

# How long a wait outlasts a target that does not answer.
_PATIENCE_S = 600
# How long a cancelled run may take to end. Slurm's KillWait and an epilog come out of it.
_STOP_S = 180

# Turns one of Request.warnings (the job, the field, the words) into a format's own terms. None says nothing.
Reword = Callable[[str, str, str], str | None]


class NothingToFetch(GpuyardError):
    """A run has left no file."""


class Client:
    def __init__(self, home: Path | None = None, transport: Transport | None = None) -> None:
        """`transport` stands in for the one that a target's host implies."""
        self._home, self._transport = home or default_home(), transport
        # Those of the runs that it has submitted, which a backup has to keep out.
        self.secret_values: dict[str, str] = {}
        self._folders: dict[Target, str] = {}
        self._resolved: dict[tuple[Target, bool], Target] = {}
        self.records = Records(self._home)
        # For every run that it submits.
        self.labels = {"purpose": purpose} if (purpose := os.environ.get("GPUYARD_PURPOSE")) else {}

    @functools.cached_property
    def settings(self) -> Settings:
        """A playbook's inventory says how to reach its cluster, and the user's file may be for another."""
        return Settings() if self._transport else load_or_warn()

    def transport(self, target: Target) -> Transport:
        return self._transport or transport_to(target)

    def folder(self, target: Target, ask: bool = True) -> str:
        """Return the target's shared folder. Without `ask`, another machine's home is assumed."""
        if not target.host and not self._transport:
            return os.path.abspath(os.path.expanduser(target.folder or self._home))
        if target.folder and target.folder.startswith("/"):
            return target.folder.rstrip("/")
        if not ask:
            return f"/home/USER/{(target.folder or '.local/share/gpuyard').removeprefix('~/')}"
        if target not in self._folders:
            default = '"${GPUYARD_HOME:-${XDG_DATA_HOME:-$HOME/.local/share}/gpuyard}"'
            reply = self.transport(target).execute(
                f"printf %s {shell.path(target.folder) if target.folder else default}"
            )
            if reply.code != 0:
                raise GpuyardError(f"Could not reach {target.host}: {reply.complaint}")
            self._folders[target] = os.fsdecode(reply.output)
        return self._folders[target]

    def dry_run(
        self, run: Run, target: Target, secrets: Mapping[str, str] | None = None, reword: Reword | None = None
    ) -> str:
        record, request, files = self.prepare(run, target, ask=False)
        self._warn(run, request, reword)
        lines = [f"# Run {record.id} on {target.backend}{f' at {target.host}' if target.host else ''}. Not submitted."]
        if target.host and not (target.folder or "").startswith("/"):
            lines.append("# Assumed: your home folder there is /home/USER.")
        lines += [f"# Assumed: {assumption}." for assumption in request.assumptions]
        lines += ["# " + line.replace("\n", "\n# ") for line in shared_folders.describe(record)]
        if any(job.code for job in run.jobs):
            from gpuyard.client.snapshots import delivery

            private = self._private({**(secrets or {}), **self._secret_values(record, secrets)})
            taken = delivery.snapshots(run, private, self._own_folders(target))
            lines += ["# " + line.replace("\n", "\n# ") for line in delivery.describe(taken, record)]
        lines += [f"# First, {uri} is imported to {file}." for uri, file in files.items()]
        lines += [f"# {path} (mode 0600) gets: {', '.join(names)}." for path, names in request.secrets.items()]
        if request.script:
            lines.append(f"# These files go in {record.work}, and submit.sh runs there.")
        for path, text in {**request.files, **({"submit.sh": request.script} if request.script else {})}.items():
            lines += ["", f"# ---- {path} ----", text.rstrip("\n")]
        return "\n".join([*lines, ""])

    def prepare(self, run: Run, target: Target, ask: bool) -> tuple[Record, Request, dict[str, str]]:
        """Check and render a run, and name the file for each image that has to be imported. Writes nothing."""
        target = self.resolved(target, ask)
        run = serving_key.as_secrets(shared_folders.with_shared_code(run))[0]
        run = targets.with_proxies(run, targets.proxies(target, self.settings))
        backend, folder, run_id = self._backend(target), self.folder(target, ask), new_id()
        record = Record(run_id, run, target, f"{folder}/work/{run_id}", self.records.folder(run_id))
        faults, warnings = refusals.review(run, target.backend)
        validate(run, [*faults, *backend.faults(run, record.work)], capabilities(target.backend).containers)
        if ask and isinstance(backend, base.Preflight):
            record = backend.preflight(record)
        uris = [job.image for job in run.jobs if job.image and not is_image_file(job.image)]
        files = {}
        if uris and self.imports_images(target):
            # In this class, what only some runs need is imported late, so that the others do not wait for it.
            from gpuyard.client.images import importing

            files = {uri: importing.image_file(uri, folder) for uri in uris}
        request = backend.render(replace(record, run=with_snapshot_hook(record.run)), files)
        return record, replace(request, warnings=[*warnings, *request.warnings]), files

    def resolved(self, target: Target, ask: bool = True) -> Target:
        """Fill in the cluster, context or project that the target means today. With `ask`, it has to exist."""
        if (target, ask) not in self._resolved:
            refusals.check_target(target)
            backend = self._backend(target)
            self._resolved[target, ask] = (
                backend.resolve_target(ask) if isinstance(backend, base.ResolvesTarget) else target
            )
        return self._resolved[target, ask]

    def _warn(self, run: Run, request: Request, reword: Reword | None) -> None:
        def plain(job: str, field: str, words: str) -> str:
            return f"{job}: {words}" if len(run.jobs) > 1 else words

        for text in dict.fromkeys((reword or plain)(*warning) for warning in request.warnings):
            if text:
                logger.warning(text)

    def submit(
        self, run: Run, target: Target, secrets: Mapping[str, str] | None = None, reword: Reword | None = None
    ) -> Record:
        """`secrets` has values for the jobs' secrets. Those that it lacks come from our environment."""
        record, request, values = self._put_in_place(run, target, secrets, reword)
        try:
            with withdrawn_if_stopped(record.id, lambda: self.cancel(record)):
                ids = self._submit(record, request, values)
        except NotAnswered as error:
            raise GpuyardError(
                f"No answer came while run {record.id} was being submitted: {error}\n"
                f"It may be queued. Before you submit it again, see: gpuyard status {record.id}"
            ) from None
        except GpuyardError as error:
            self._end(record, State.FAILED, None, str(error))
            raise
        self._note(record, "submitted", ids=dict(ids))
        if History.of(record).cancelled:
            # From another terminal, which found nothing in the queue yet.
            self.stop(record)
        for note in ids.notes if isinstance(ids, Submitted) else ():
            logger.info(note)
        for job in (job for job in run.jobs if job.incidental and ids.get(job.name) == ""):
            logger.warning(f"{job.name}: {REFUSED}.")
        return record

    def interact(self, run: Run, target: Target) -> int:
        """Run a job that has the label INTERACTIVE on our terminal, and return its exit status."""
        from gpuyard.target.transports.terminal import run_on_terminal

        record, request, values = self._put_in_place(run, target)
        try:
            # `prepare` has refused a backend that is not interactive.
            argv = cast(base.Interactive, self._backend(record.target)).interactive(record, request, values)
            logger.info(f"Starting {record.id}.")
            code = run_on_terminal(self.transport(target), argv)
        except GpuyardError as error:
            self._end(record, State.FAILED, None, str(error))
            raise
        # A scheduler takes a moment to notice the end.
        *_, status = self.watch(record, time.monotonic() + 5, quiet=True)
        if status.state.active:
            # Nobody can reach it any more, and it would hold its GPUs until the time limit.
            self.cancel(record)
        elif status.reached and status.state == State.UNKNOWN:
            self._end(record, State.FAILED if code else State.SUCCEEDED, code, "")
        return code

    def _put_in_place(
        self, run: Run, target: Target, secrets: Mapping[str, str] | None = None, reword: Reword | None = None
    ) -> tuple[Record, Request, dict[str, str]]:
        """All that has to succeed before anything queues, with the quick refusals first."""
        keys, made_key = serving_key.complete(run, {**os.environ, **(secrets or {})})
        secrets = {**(secrets or {}), **keys}
        record, request, files = self.prepare(origin.labelled(run, self.labels), target, ask=True)
        self._warn(run := record.run, request, reword)
        transport, values = self.transport(target), self._secret_values(record, secrets)
        if missing := sorted({name for job in run.jobs for name in job.secrets} - values.keys()):
            raise GpuyardError(f"The secret {', '.join(missing)} is not set. Export it in this shell, and try again.")
        if broken := [name for name, value in values.items() if "\0" in value]:
            raise GpuyardError(f"The secret {', '.join(broken)} holds a NUL character, which no variable can.")
        self.secret_values |= values
        if has(target.backend, "host_files"):
            readiness.check_environments(run, transport)
        has_files = run.continues or any(job.code for job in run.jobs)
        try:
            # Ahead of an import, during which the user may well go on editing.
            if has_files:
                from gpuyard.client.snapshots import delivery

                delivery.put(record, self._private(secrets | values), self._own_folders(target), transport)
            for uri, file in files.items():
                from gpuyard.client.images import importing

                modules = dict.fromkeys(name for job in run.jobs if job.image == uri for name in job.modules)
                importing.fetch(uri, file, transport, modules=tuple(modules))
            if self.imports_images(target):
                own = {job.image for job in run.jobs if job.image and job.image not in files}
                readiness.check_image_files(own, transport)
            record.create()
            if made_key:
                serving_key.keep(self.key_file(record), made_key)
                logger.info(f"The server's key is in {self.key_file(record)}.")
        except BaseException:
            if has_files:
                transport.execute(f"rm -rf {shell.word(record.work)}", timeout=60)
            raise
        return record, request, values

    def key_file(self, record: Record) -> Path:
        """Return the file that holds the key which was made for a run's server, until the run has ended."""
        # Apart from the records, which are shared and backed up.
        return self._home / "keys" / record.id

    def _secret_values(self, record: Record, given: Mapping[str, str] | None) -> dict[str, str]:
        known = {**os.environ, **targets.proxies(record.target, self.settings), **(given or {})}
        return {name: known[name] for job in record.run.jobs for name in job.secrets if name in known}

    def _private(self, values: Mapping[str, str]) -> dict[str, str]:
        """What no snapshot may hold."""
        return {**values, **{f"{n} of {self.settings.path}": each for n, each in enumerate(self.settings.secrets, 1)}}

    def _own_folders(self, target: Target) -> list[Path]:
        return [self._home] if target.host else [self._home, Path(self.folder(target))]

    def _end(self, record: Record, state: State, code: int | None, reason: str) -> None:
        """Record the end of a run that the target knows nothing of."""
        tasks = [TaskStatus(*task, state, code, reason) for task in record.run.tasks]
        self._note(record, "ended", tasks=list(map(asdict, tasks)))
        self._release(record)

    def _submit(self, record: Record, request: Request, secrets: dict[str, str]) -> Mapping[str, str]:
        backend = self._backend(record.target)
        try:
            return backend.submit(record, request, secrets)
        except NotAnswered as error:
            logger.info(f"No answer ({error}). Trying once more, which queues nothing twice.")
            return backend.submit(record, request, secrets)

    def status(self, record: Record) -> RunStatus:
        return self.statuses([record])[0]

    def statuses(self, records: Sequence[Record], look_only: bool = False) -> list[RunStatus]:
        """Poll several runs. With `look_only`, stopping and removing on the target is left to a later call."""
        return polling.statuses(records, self._backend, self._note, self._release, look_only)

    def watch(self, record: Record, deadline: float | None = None, quiet: bool = False) -> Iterator[RunStatus]:
        """Yield the status until the run is over, ever less often, since a scheduler is shared.

        It also stops once time.monotonic() has reached `deadline`.
        """
        pause, last_reached, shown = 0.5, time.monotonic(), ""
        while True:
            status = self.status(record)
            if status.reached:
                last_reached = time.monotonic()
            goes_on = status.state.active if status.reached else time.monotonic() - last_reached < _PATIENCE_S
            goes_on = goes_on and not origin.out_of_reach(record) and not all(task.state.ended for task in status.tasks)
            if goes_on and not quiet and str(status) != shown:
                logger.info(f"{record.id}: {status}")
                shown = str(status)
            yield status
            left = pause if deadline is None else deadline - time.monotonic()
            if not goes_on or left <= 0:
                return
            time.sleep(min(pause, left))
            pause = min(pause * 1.2, 10)

    def wait(self, record: Record) -> RunStatus:
        for status in self.watch(record):  # noqa: B007
            pass
        return status

    def log(
        self, record: Record, job: str, index: int | None = None, follow: bool = False, offset: int = 0
    ) -> Iterator[bytes]:
        """Yield a task's output. With `follow`, go on until the task has ended."""
        yield from self._logs(record).of_task((job, index), follow, offset)

    def logs(
        self, record: Record, tasks: Sequence[TaskKey], follow: bool = False, heard: set[TaskKey] | None = None
    ) -> Iterator[bytes]:
        """Yield the tasks' output, each of several under a heading. `heard` gains those that have any."""
        if isinstance(backend := self._reaching(record), base.RecoversLogs):
            for name in dict.fromkeys(name for name, _ in tasks):
                try:
                    backend.recover_logs(record, name)
                except GpuyardError as error:
                    logger.warning(error)
        yield from self._logs(record).of_tasks(tasks, follow, set() if heard is None else heard)

    def _logs(self, record: Record) -> "Logs":
        from gpuyard.client.logs import Logs

        return Logs(record, self._reaching(record), self.transport(record.target), lambda: self.watch(record))

    def fetch_all(self, record: Record, destination: Path, job: str | None = None) -> None:
        """Fetch one job, or all, of which each gets a folder of its own. It is an error if there is no file."""
        owners = [job] if job is not None else [each.name for each in record.run.jobs if not each.shares]
        folders = {name: destination / name if len(owners) > 1 else destination for name in owners}
        new = [each for each in dict.fromkeys([*folders.values(), destination]) if not os.path.lexists(each)]
        if not sum(len(self.fetch(record, name, folder)) for name, folder in folders.items()):
            for folder in new:
                with contextlib.suppress(OSError):
                    folder.rmdir()
            places = "$GPUYARD_OUTPUT" + " or in its snapshot" * any(each.code for each in record.run.jobs)
            raise NothingToFetch(f"Run {record.id} has written no file in {places}, so there is nothing to fetch.")

    def fetch(
        self, record: Record, job: str, destination: Path, left_out: Callable[[str], None] = logger.warning
    ) -> dict[str, str]:
        """Copy the job's JOB_OUTPUT, and what it wrote in its snapshot, into a folder that is made if need be.

        Return the path of each file below that folder, by the path that it came under. `left_out` gets the rest.
        """
        from gpuyard.client.snapshots import retrieval
        from gpuyard.target import snapshot_writes
        from gpuyard.target.extract import Unpacker

        if job not in (names := [each.name for each in record.run.jobs]):
            raise GpuyardError(f'Run {record.id} has no job "{job}". It has: {", ".join(names)}.')
        unpacker = Unpacker(destination, left_out)
        try:
            unpacker.add(self._reaching(record).output(record, job))
            unpacker.add(retrieval.packed(self.transport(record.target), record, job), snapshot_writes.SHARED)
        finally:
            came = {str(path): str(path) for path in unpacker.files}
            moved = retrieval.place(unpacker, record)
        return came | moved

    def fetch_artifact(self, record: Record, name: str, destination: Path) -> None:
        """Copy an artifact, a file or a folder, to destination/NAME."""
        from gpuyard.client import artifacts
        from gpuyard.target.extract import extract

        extract(artifacts.as_tar(self.transport(record.target), record, name), destination)

    def cancel(self, record: Record) -> RunStatus:
        """Stop a run, and return its status once it is over. It is an error if that is not known to be so."""
        return self.stopped(record, self.stop(record))

    def stop(self, record: Record) -> RunStatus:
        """Tell the run's jobs to stop, and return the status at once."""
        status = self.status(record)
        if not (jobs := list(dict.fromkeys(task.job for task in status.tasks if not task.state.ended))):
            return status
        self._reaching(record).cancel(record, jobs)
        self._note(record, "cancelled")
        return self.status(record)

    def stopped(self, record: Record, status: RunStatus) -> RunStatus:
        """Wait for a run that has been told to stop, whose jobs may take a while to save their work."""
        deadline, pause, doubts = time.monotonic() + _STOP_S, 0.25, 0
        while not status.is_over:
            going = [task for task in status.tasks if task.state.active]
            doubts = 0 if going else doubts + 1
            if doubts > 3 or time.monotonic() >= deadline:
                raise GpuyardError(
                    f"Run {record.id} was told to stop, but is not known to have ended. "
                    f"It is {replace(status, incidental=frozenset())}.\nTo try again: gpuyard cancel {record.id}"
                )
            time.sleep(pause)
            pause, status = min(pause * 1.5, 3), self.status(record)
        return status

    def nodes(self, target: Target) -> list[Node]:
        if not isinstance(self._backend(target), base.ListsNodes):
            declared = capabilities(target.backend)
            raise GpuyardError(f"{declared.title} has no standing nodes. {declared.advice['lists_nodes']}")
        return list(cast(base.ListsNodes, self._backend(self.resolved(target))).nodes())

    def survey(self, target: Target) -> "Cluster | None":
        """The nodes with what they have in use, and everyone's jobs. None where `nodes` is all that can be had."""
        backend = self._backend(self.resolved(target))
        return backend.survey() if isinstance(backend, base.Surveys) else None

    def reservation_nodes(self, target: Target, name: str) -> frozenset[str]:
        backend = self._backend(self.resolved(target))
        return backend.reservation_nodes(name) if isinstance(backend, base.Reserves) else frozenset()

    def present_artifacts(self, target: Target, work: str, names: Collection[str]) -> set[str]:
        """Return those of `names` that a later run can take from the run with this work folder."""
        from gpuyard.client import artifacts

        if isinstance(backend := self._backend(target), base.KeepsArtifacts):
            return set(names).intersection(backend.usable_artifacts(work))
        return artifacts.whole_artifacts(self.transport(target), work, names)

    def has_leftovers(self, record: Record) -> bool:
        """Whether tasks go on that the run's status may not show, as after its work folder was damaged."""
        backend = self._backend(record.target)
        return isinstance(backend, base.FindsLeftovers) and backend.has_leftovers(record)

    def vms(self, target: Target) -> "tuple[str | None, Sequence[RentedVm]]":
        """Return the target's project, and all the VMs that gpuyard has made in it."""
        backend = self._backend(target)
        return backend.vms() if isinstance(backend, base.RentsVms) else (None, ())

    def delete_vms(self, target: Target, vms: "Sequence[RentedVm]") -> None:
        if isinstance(backend := self._backend(target), base.RentsVms):
            backend.delete_vms(vms)

    def array_limit(self, target: Target, ask: bool = True) -> int | None:
        """The most tasks that one array may have, if there is a limit. Without `ask`, the scheduler's default."""
        backend = self._backend(self.resolved(target, ask))
        return backend.array_limit(ask) if isinstance(backend, base.LimitsArrays) else None

    def drain(self, target: Target, node: str, reason: str) -> None:
        if not isinstance(backend := self._backend(target), base.Drains):
            declared = capabilities(target.backend)
            advice = declared.advice.get("drain", "").replace("NODE", node)
            raise GpuyardError(f"{declared.title} gives gpuyard no way to drain {node}. {advice}".strip())
        backend.drain(node, reason)

    def imports_images(self, target: Target) -> bool:
        return capabilities(target.backend).images == Images.FILE

    def _reaching(self, record: Record) -> Backend:
        if why := origin.out_of_reach(record):
            raise GpuyardError(f"Run {record.id} is out of reach: {why}. For its results: gpuyard retrieve {record.id}")
        return self._backend(record.target)

    def _backend(self, target: Target) -> Backend:
        return load(self.transport(target), target)

    def _note(self, record: Record, kind: str, **details: object) -> None:
        """A full disk must not hide that a job is queued, or how it ended."""
        try:
            record.add_event(kind, **details)
        except GpuyardError as error:
            logger.warning(error)

    def _release(self, record: Record) -> bool:
        """Return False if the target did not answer."""
        self.key_file(record).unlink(missing_ok=True)
        holds = any(job.secrets or (job.image and not is_image_file(job.image)) for job in record.run.jobs)
        if holds or (record.target.backend in BACKENDS and BACKENDS[record.target.backend].always_releases):
            try:
                self._backend(record.target).release(record)
            except GpuyardError as error:
                return not isinstance(error, NotAnswered)
        return True
