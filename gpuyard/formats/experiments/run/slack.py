"""One Slack thread for a run: its start from here, and its end from the target, or from here if that could not."""

import contextlib
import json
import os
import time
from collections.abc import Mapping
from dataclasses import asdict, replace
from typing import Any

from ansible_collections.gpuyard.cluster.plugins.module_utils.common.errors import GpuyardError
from ansible_collections.gpuyard.cluster.plugins.module_utils.programs.experiments import notify
from ansible_collections.gpuyard.cluster.plugins.module_utils.programs.experiments.ranking import Ranking
from ansible_collections.gpuyard.cluster.plugins.module_utils.programs.experiments.slack import (
    NOT_POSTED,
    POSTED,
    UNSURE,
    URL_VARIABLE,
    Poster,
    Thread,
    base_url,
)

from gpuyard.client.client import Client, Reword
from gpuyard.config import Settings
from gpuyard.core.history import History
from gpuyard.core.records import Record
from gpuyard.core.run import JOB_FILES, Job, Placement, Resources, Run, Target, Vm
from gpuyard.core.status import RunStatus, State
from gpuyard.formats.experiments.experiment import KIND, NOTIFY, Experiment
from gpuyard.formats.experiments.report import metrics
from gpuyard.log import logger
from gpuyard.target import program

# The longest that a command waits for Slack.
_START_S, _END_S = 3, 10
# And for the notify job, which after that is left to itself.
_JOB_S = 10
_EVENT = "slack"


def with_notify(run: Run, settings: Settings, plan: Experiment) -> Run:
    """Add the job that posts the end. Pure."""
    if not settings.slack:
        return run
    # The trials' environment is the one that has h5py, if they need it.
    like = next((job for job in run.jobs if job.name in plan.arrays), run.jobs[0])
    search = f"{plan.search_type} search" if plan.search_type else plan.type
    payload = {
        "title": " / ".join(dict.fromkeys(filter(None, (plan.project, plan.name)))),
        "details": [f"{search}, {len(plan.trials):,} trial(s).", *filter(None, [plan.purpose])],
        "layout": asdict(metrics.layout(plan)),
    }
    environment = {notify.THREAD_VARIABLE: json.dumps(asdict(Thread(settings.slack.user, settings.slack.channel)))}
    job = Job(
        NOTIFY,
        ("python3", f"{JOB_FILES}/notify.py"),
        image=like.image,
        resources=Resources(cpus_per_task=1, time_limit_s=300 + len(plan.trials) // 50),
        placement=Placement(like.placement.partition, like.placement.account, like.placement.qos),
        environment=environment | ({URL_VARIABLE: base_url()} if os.environ.get(URL_VARIABLE) else {}),
        secrets=(notify.TOKEN_VARIABLE,),
        files={
            "notify.py": program.as_script("programs.experiments.notify"),
            notify.PAYLOAD_FILE: json.dumps(payload, default=str),
        },
        modules=like.modules,
        venv=like.venv,
        conda=like.conda,
        after_any=tuple(each.name for each in run.jobs),
        shares=run.jobs[0].name,
        vm=Vm(image_family=like.vm.image_family, install=like.vm.install),
        incidental=True,
    )
    return replace(run, jobs=(*run.jobs, job))


def submit(
    client: Client,
    run: Run,
    target: Target,
    settings: Settings,
    reword: Reword | None = None,
) -> Record:
    """As Client.submit. The thread begins first, since the notify job has to be told where it is."""
    if not settings.slack or not (job := _notify_job(run)):
        return client.submit(run, target, reword=reword)
    token, payload, thread = settings.slack.token, json.loads(job.files[notify.PAYLOAD_FILE]), _given_thread(job)
    poster = Poster(token, thread, _START_S)
    thread.start = poster.post(notify.started(payload["title"], "", payload["details"]))
    if thread.start != POSTED:
        logger.warning(f"Slack did not take the start message ({poster.why}). It is tried again at the end.")

    def amend(lines: list[str]) -> None:
        if thread.start == POSTED:
            Poster(token, thread, _START_S).reword(lines)

    job = replace(job, environment={**job.environment, notify.THREAD_VARIABLE: json.dumps(asdict(thread))})
    run = replace(run, jobs=tuple(job if each.name == NOTIFY else each for each in run.jobs))
    try:
        record = client.submit(run, target, {notify.TOKEN_VARIABLE: token}, reword)
    except (GpuyardError, KeyboardInterrupt):
        amend([f"The submission did not finish: {payload['title']}", "`gpuyard list` shows whether it was queued."])
        raise
    amend(notify.started(payload["title"], record.id, payload["details"]))
    return record


def conclude(
    client: Client, record: Record, status: RunStatus, settings: Settings, ranking: Ranking | None = None
) -> None:
    """Post the end of a run, unless that is done or its notify job may yet do it. Never raises."""
    job = _notify_job(record.run)
    if not job or not settings.slack or not all(task.state.ended for task in status.essential):
        return
    try:
        history = History.of(record)
        # Of a submission that failed, the first message has told.
        thread = _present_thread(client, record, job, 0 if ranking is None else _JOB_S) if history.ids else None
        if thread and thread.end == NOT_POSTED:
            payload = json.loads(job.files[notify.PAYLOAD_FILE])
            lines = _last_words(payload["title"], record, status, ranking, history.cancelled)
            _post_end(record, Poster(settings.slack.token, thread, _END_S), payload, lines)
    except (GpuyardError, OSError) as error:
        logger.warning(f"Slack was not told of the end of {record.id}: {error}")


def _last_words(title: str, record: Record, status: RunStatus, ranking: Ranking | None, cancelled: bool) -> list[str]:
    word = "Cancelled" if cancelled and status.state != State.SUCCEEDED else ""
    if ranking:
        return notify.ended(title, ranking, word)
    # Whether the trials gave their metrics is not known yet.
    word = word or ("Ended" if status.state == State.SUCCEEDED else "Failed")
    counts = ", ".join(f"{count:,} {state}" for state, count in status.counts.items())
    return [f"{word}: {title}", f"Jobs: {counts}.", f"For the ranking: gpuyard experiment report {record.id}"]


def _post_end(record: Record, poster: Poster, payload: Mapping[str, Any], lines: list[str]) -> None:
    # Of several commands that see the end at once, one posts. Each try that is known to have failed opens another.
    tries = sum(event["kind"] == _EVENT and "try" in event for event in record.events())
    try:
        (record.folder / f".slack-{tries}").touch(exist_ok=False)
    except FileExistsError:
        return
    thread = poster.thread = _noted_thread(record) or poster.thread
    if thread.end != NOT_POSTED:
        return
    if thread.start == NOT_POSTED:
        thread.start = poster.post(notify.started(payload["title"], record.id, payload["details"]))
    if thread.start != NOT_POSTED:
        thread.end = poster.post(lines)
    record.add_event(_EVENT, thread=asdict(thread), **{"try": tries})
    if thread.end != POSTED:
        again = "It may have arrived" if thread.end == UNSURE else f"`gpuyard status {record.id}` tries again"
        logger.warning(f"Slack did not take the end message ({poster.why}). {again}.")


def _noted_thread(record: Record) -> Thread | None:
    events = [event for event in record.events() if event["kind"] == _EVENT]
    tried = [event for event in events if "try" in event]
    return Thread(**(tried or events)[-1]["thread"]) if events else None


def _present_thread(client: Client, record: Record, job: Job, patience_s: float) -> Thread | None:
    """None for as long as the notify job may post."""
    if noted := _noted_thread(record):
        return noted
    deadline = time.monotonic() + patience_s
    while not (task := next(each for each in client.status(record).tasks if each.job == NOTIFY)).state.ended:
        if not task.state.active or time.monotonic() >= deadline:
            return None
        time.sleep(1)
    thread = _given_thread(job)
    for line in b"".join(client.log(record, NOTIFY)).decode(errors="replace").splitlines():
        if notify.STATE_LINE in line:
            with contextlib.suppress(ValueError, TypeError):
                thread = Thread(**json.loads(line.partition(notify.STATE_LINE)[2]))
    record.add_event(_EVENT, thread=asdict(thread))
    return thread


def _notify_job(run: Run) -> Job | None:
    return next((job for job in run.jobs if run.kind == KIND and notify.PAYLOAD_FILE in job.files), None)


def _given_thread(job: Job) -> Thread:
    return Thread(**json.loads(job.environment[notify.THREAD_VARIABLE] or "{}"))
