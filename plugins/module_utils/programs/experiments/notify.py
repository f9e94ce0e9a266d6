"""The job that tells Slack how a sweep has ended. Its log tells the submitting machine what is left to post."""

from __future__ import annotations

import json
import os
from collections.abc import Iterable
from dataclasses import asdict, replace
from pathlib import Path

from .ranking import Ranking, Rules
from .series import NoReader
from .slack import NOT_POSTED, UNSURE, Poster, Thread
from .survey import Layout, id_in, survey

TOKEN_VARIABLE, THREAD_VARIABLE = "GPUYARD_SLACK_TOKEN", "GPUYARD_SLACK_THREAD"
PAYLOAD_FILE = "notify.json"
# Starts each line that holds a Thread. The last one is the truth.
STATE_LINE = "gpuyard: slack: "
_TIME_LIMIT_S = 120


def started(title: str, run_id: str, details: Iterable[str]) -> list[str]:
    return [f"Started: {title}{run_id and f' ({run_id})'}", *details]


def ended(title: str, ranking: Ranking, word: str = "") -> list[str]:
    return [f"{word or ('Finished' if ranking.passed else 'Failed')}: {title}", *ranking.summary()]


def main() -> int:
    # What an earlier attempt has posted is not known here.
    if os.environ.get("GPUYARD_ATTEMPT", "1") != "1":
        return 0
    payload = json.loads(Path(os.environ["GPUYARD_FILES"], PAYLOAD_FILE).read_bytes())
    results, title = Path(os.environ["GPUYARD_OUTPUT"]), payload["title"]
    layout = Layout(**{**payload["layout"], "rules": Rules(**payload["layout"]["rules"])})
    try:
        lines = ended(title, survey(results, layout))
    except NoReader:
        unranked = survey(results, replace(layout, rules=Rules(), needs_metric=False))
        lines = ended(title, unranked, "Ended" if unranked.passed else "")
        lines.append("The metrics were not read, since python3 there has no h5py. See: gpuyard experiment report")
    run_id = id_in(results / layout.id_file)
    thread = Thread(**json.loads(os.environ[THREAD_VARIABLE]))
    poster = Poster(os.environ[TOKEN_VARIABLE], thread, _TIME_LIMIT_S, "gpuyard-notify")
    if thread.start == NOT_POSTED:
        thread.start = poster.post(started(title, run_id, payload["details"]), lambda: _report(thread, start=UNSURE))
    if thread.start != NOT_POSTED:
        thread.end = poster.post(lines, lambda: _report(thread, end=UNSURE))
    _report(thread)
    if poster.why:
        print(f"Slack: {poster.why}.")
    return 0


def _report(thread: Thread, **changes: str) -> None:
    print(STATE_LINE + json.dumps({**asdict(thread), **changes}), flush=True)
