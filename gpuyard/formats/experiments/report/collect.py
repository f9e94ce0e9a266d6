"""The end of an experiment: its results come here, and get a ranking and a report."""

import hashlib
import json
import os
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ansible_collections.gpuyard.cluster.plugins.module_utils.common import atomic
from ansible_collections.gpuyard.cluster.plugins.module_utils.common.errors import GpuyardError
from ansible_collections.gpuyard.cluster.plugins.module_utils.common.text import printable
from ansible_collections.gpuyard.cluster.plugins.module_utils.programs.experiments.ranking import Ranking
from ansible_collections.gpuyard.cluster.plugins.module_utils.programs.experiments.survey import id_in

from gpuyard.client.client import Client
from gpuyard.client.origin import IMPORTED
from gpuyard.config import Settings
from gpuyard.core.history import History
from gpuyard.core.records import Record, Records, default_home
from gpuyard.core.status import RunStatus, State
from gpuyard.formats.experiments.experiment import KIND, NO_METRIC_REASON, PLAN_FILE, RUN_ID_FILE, Experiment, ranked_by
from gpuyard.formats.experiments.report import destination, failures, forms, metrics, verdict
from gpuyard.formats.experiments.run import slack
from gpuyard.log import logger

_PAGE = "report.html"
# The digests of the files that reports have written in a folder.
_MARKS = ".reported"


@dataclass(frozen=True)
class Outcome:
    folder: Path
    run_id: str | None
    ranking: Ranking
    page: Path | None
    failed: Sequence[failures.Failure]

    @property
    def passed(self) -> bool:
        return self.ranking.passed

    def text(self) -> str:
        places = [f"Results: {self.folder}", *([f"Report: {self.page}"] if self.page else [])]
        lines = [*failures.described(self.failed, self.folder), *places]
        return "\n".join([forms.as_text(self.ranking), *map(printable, lines)])

    def as_json(self) -> dict[str, Any]:
        places = {"folder": str(self.folder), "report": self.page and str(self.page)}
        return forms.as_json(self.ranking, self.run_id, self.failed) | places


def finish(
    client: Client, record: Record, settings: Settings, folder: Path | None = None, always_page: bool = False
) -> Outcome:
    """Fetch, rank and report the results. For a run that has not ended, those that exist so far."""
    plan, status, ranking = Experiment.of_record(record), client.status(record), None
    if status.state.active:
        logger.warning(f"{record.id} is still {status.state}, so there is more to come.")
    try:
        folder = _claim(client, record, folder or _usual_folder(record))
        is_fresh = _fetch(client, record, folder)
        ranking = metrics.ranked(folder, plan, status)
        if is_fresh:
            _reject(record, plan, status, ranking)
        return _write_all(folder, plan, record.id, ranking, always_page or plan.report)
    finally:
        slack.conclude(client, record, status, settings, ranking)


def again(client: Client, record: Record, folder: Path | None = None, always_page: bool = False) -> Outcome:
    """Report on a run again, by the rules of its newest ranking."""
    return finish(client, ranked_by(verdict.rules(record), record), client.settings, folder, always_page)


def of_folder(folder: Path) -> Outcome:
    plan, run_id = Experiment.of_folder(folder), _holder(folder)
    return _write_all(folder, plan, run_id, metrics.ranked(folder, plan, _on_record(run_id)), True)


def _on_record(run_id: str | None) -> RunStatus | None:
    """Return the recorded ends of the run's tasks, if any. A trial's files do not show a time-out."""
    try:
        return RunStatus(tuple(History.of(Records(default_home()).load(run_id)).ended.values())) if run_id else None
    except GpuyardError:
        return None


def _usual_folder(record: Record) -> Path:
    if not (folder := record.run.labels.get("results_dir")):
        return Path(record.id)
    code = record.run.jobs[0].code
    if os.path.isdir(folder) or (code and os.path.isdir(code.source)):
        return Path(folder)
    logger.info(f"Neither {folder} nor its project is on this machine, so the results go to ./{record.id}.")
    return Path(record.id)


def newest(client: Client) -> Record:
    for record in map(client.records.load, client.records.ids()):
        if record.run.kind == KIND and record.target.backend != IMPORTED:
            return record
    raise GpuyardError("There is no experiment on record. `gpuyard experiment run FILE` starts one.")


def _holder(folder: Path) -> str | None:
    return id_in(folder / RUN_ID_FILE) or None


def _lineage(client: Client, record: Record) -> set[str]:
    """The run and those that it resumes, whose results are all among its own."""
    ids = {record.id}
    while (earlier := Experiment.of_record(record).resumes) and earlier not in ids:
        ids.add(earlier)
        try:
            record = client.records.load(earlier)
        except GpuyardError:
            break
    return ids


def _claim(client: Client, record: Record, wanted: Path) -> Path:
    """Return a folder that is empty or this run's."""
    own, wanted = _lineage(client, record), Path(os.path.abspath(wanted))
    for folder in (wanted, Path(f"{wanted}-{record.id}")):
        try:
            folder.mkdir(parents=True, exist_ok=True)
            if not any(folder.iterdir()):
                with open(folder / RUN_ID_FILE, "x") as file:
                    file.write(f"{record.id}\n")
        except FileExistsError:
            pass
        except OSError as error:
            advice = f"gpuyard experiment report {record.id} --output FOLDER"
            raise GpuyardError(f"Cannot write {folder}: {error.strerror}. Choose another: {advice}") from None
        if _holder(folder) in own:
            return folder
        logger.info(f"{folder} holds other results, which stay as they are.")
    raise GpuyardError(f"Choose an empty folder: gpuyard experiment report {record.id} --output FOLDER")


def _fetch(client: Client, record: Record, folder: Path) -> bool:
    """Return False where what an earlier fetch brought has to do."""
    had = _holder(folder) == record.id and (folder / "ranking.json").exists()
    try:
        _bring(client, record, folder)
    except GpuyardError as error:
        if not had:
            raise
        logger.warning(f"{error}\nGoing on with what {folder} already holds.")
        return False
    return True


def _bring(client: Client, record: Record, folder: Path) -> None:
    try:
        with tempfile.TemporaryDirectory(prefix=".fetch-", dir=folder) as name:
            client.fetch(record, record.run.jobs[0].name, fresh := Path(name))
            # A run that never started has left neither, or those of the run that it resumes.
            _write(fresh / RUN_ID_FILE, f"{record.id}\n".encode())
            _write(fresh / PLAN_FILE, Experiment.of_record(record).as_text().encode())
            destination.merge(fresh, folder, _reported(folder))
    except OSError as error:
        raise GpuyardError(f"Cannot write {error.filename or folder}: {error.strerror}.") from None


def _reported(folder: Path) -> set[str]:
    marks = folder / _MARKS
    return set(marks.read_text(errors="replace").split()) if marks.is_file() else set()


def _reject(record: Record, plan: Experiment, status: RunStatus, ranking: Ranking) -> None:
    """Record the trials without a metric as failed, so that `status` and `list` agree with the ranking."""
    bad = ranking.without_result
    succeeded = {task.key for task in status.tasks if task.state == State.SUCCEEDED}
    for job in plan.arrays if not status.state.active else ():
        tasks = (trial for trial in plan.trials if trial.job == job and (trial.name, trial.seed) in bad)
        if indices := [trial.index for trial in tasks if (job, trial.index) in succeeded]:
            try:
                record.add_event("rejected", job=job, indices=indices, reason=NO_METRIC_REASON)
            except GpuyardError as error:
                logger.warning(error)
    if all(task.state.ended for task in status.essential):
        keys = [(trial.job, trial.index) for trial in plan.trials if trial.job and (trial.name, trial.seed) in bad]
        try:
            verdict.note(record, plan.rules, keys)
        except GpuyardError as error:
            logger.warning(error)


def _write_all(folder: Path, plan: Experiment, run_id: str | None, ranking: Ranking, page: bool) -> Outcome:
    failed = failures.find(folder, plan, ranking, run_id)
    files = {
        "ranking.json": json.dumps(forms.as_json(ranking, run_id, failed), indent=1).encode() + b"\n",
        "ranking.csv": forms.as_csv(ranking).encode(errors="backslashreplace"),
    }
    if config := _best_config(folder, plan, ranking):
        files[f"best_config{config[0]}"] = config[1]
    if page:
        files[_PAGE] = forms.as_html(ranking, plan, run_id, failed).encode()
    try:
        _make_room(folder, files)
    except OSError as error:
        raise GpuyardError(f"Cannot write in {folder}: {error.strerror}. Copy the folder elsewhere.") from None
    for name, content in files.items():
        _write(folder / name, content)
    return Outcome(folder, run_id, ranking, folder / _PAGE if page else None, failed)


def _make_room(folder: Path, files: dict[str, bytes]) -> None:
    """Remove an earlier report's files, and rename those of the same name that a job or a person wrote."""
    ours = _reported(folder) | set(map(_digest, files.values()))
    _write(folder / _MARKS, "".join(f"{each}\n" for each in sorted(ours)).encode())
    for path in dict.fromkeys([*(folder / name for name in (*files, _PAGE)), *folder.glob("best_config.*")]):
        if not path.is_file() or (path.name not in files and path.stem not in ("report", "best_config")):
            continue
        if (digest := _digest(path.read_bytes())) in ours:
            if path.name not in files:
                path.unlink()
        elif path.name in files:
            kept = path.replace(path.with_stem(f"{path.stem}.own-{digest[:8]}"))
            logger.info(f"{path} was not written by gpuyard, and is now {kept.name}.")


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def _best_config(folder: Path, plan: Experiment, ranking: Ranking) -> tuple[str, bytes] | None:
    """The file that the best trial was started with."""
    if not (best := ranking.best):
        return None
    trial = next(each for each in plan.trials if (each.name, each.seed) == (best.name, best.good[0].seed))
    path = folder / trial.folder / Path(trial.config).name
    try:
        return path.suffix.lower(), path.read_bytes()
    except OSError as error:
        logger.warning(f"there is no best_config, since {path} cannot be read: {error.strerror}.")
        return None


def _write(path: Path, content: bytes) -> None:
    try:
        atomic.write(path, content)
    except OSError as error:
        raise GpuyardError(f"Cannot write {path}: {error.strerror}. Make room, or copy the folder elsewhere.") from None
