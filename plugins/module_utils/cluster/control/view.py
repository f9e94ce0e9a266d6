"""The cluster as its controller sees it: what is stored, what is on disk, and what slurmctld says."""

from __future__ import annotations

import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from ...slurm.config import MAIN_FILES
from ...slurm.live import Job, NodeState, read_jobs, read_nodes, read_partitions, read_settings
from ..host import files
from ..host.scripts import paths_in
from ..host.survey import Survey, take_survey
from . import daemon, lock, store

_LARGEST_FILE = 2**20


@dataclass(frozen=True)
class View:
    survey: Survey
    stored: store.Stored = field(default_factory=store.Stored)
    lock: lock.Lock = field(default_factory=lock.Lock)
    on_disk: dict[str, str] = field(default_factory=dict)
    answers: bool = False
    nodes: dict[str, NodeState] = field(default_factory=dict)
    # None where there is a queue that cannot be read.
    jobs: list[Job] | None = field(default_factory=list)
    settings: dict[str, str] = field(default_factory=dict)
    partitions: dict[str, str] = field(default_factory=dict)
    # The other files of /etc/slurm that all may read. Only where there is, or may have been, a takeover.
    beside: dict[str, str] = field(default_factory=dict)

    def to_json(self) -> str:
        return json.dumps(self, default=vars)


def view_from_json(text: str) -> View:
    data = json.loads(text)
    data["survey"] = Survey(**data["survey"])
    data["stored"] = store.Stored(**data["stored"])
    data["lock"] = lock.Lock(**data["lock"])
    data["nodes"] = {name: NodeState(**node) for name, node in data["nodes"].items()}
    data["jobs"] = data["jobs"] and [Job(**job) for job in data["jobs"]]
    return View(**data)


def look(resolve: Sequence[str], scripts: Sequence[str] = ()) -> View:
    # The lock first: whatever changes after this read also changes its generation, or was under it.
    held = lock.read()
    stored = store.load()
    on_disk = daemon.files_on_disk()
    beside = _files_beside() if stored.kept.get("files") or not stored.good else {}
    with daemon.client(stored) as env:
        if env is None:
            live: dict[str, Any] = {"jobs": None if daemon.has_saved_queue(stored) else []}
        else:
            # Nodes before jobs: a node that was drained and then has no job is idle for good.
            live = {"nodes": read_nodes(env), "jobs": read_jobs(env), "settings": read_settings(env)}
            live |= {"answers": True, "partitions": read_partitions(env)}
    survey = take_survey(resolve, scripts=[*scripts, *paths_in(on_disk)])
    return View(survey, stored, held, on_disk, beside=beside, **live)


def _files_beside() -> dict[str, str]:
    found = {}
    for path in files.CONF_DIR.glob("*"):
        if path.is_file() and (status := path.stat()).st_mode & 0o004 and status.st_size < _LARGEST_FILE:
            found[path.name] = files.read_text(path) or ""
    return {name: text for name, text in found.items() if name not in MAIN_FILES}
