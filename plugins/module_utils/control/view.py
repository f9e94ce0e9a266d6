"""The cluster as its controller sees it: what is stored, what is on disk, and what slurmctld says."""

from __future__ import annotations

import json
from collections.abc import Sequence
from dataclasses import dataclass, field

from ..host.survey import Survey, take_survey
from ..slurm.live import Job, NodeState, read_jobs, read_nodes, read_settings
from . import daemon, lock, store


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

    def to_json(self) -> str:
        return json.dumps(self, default=vars)


def view_from_json(text: str) -> View:
    data = json.loads(text)
    return View(
        survey=Survey(**data["survey"]),
        stored=store.Stored(**data["stored"]),
        lock=lock.Lock(**data["lock"]),
        on_disk=data["on_disk"],
        answers=data["answers"],
        nodes={name: NodeState(**node) for name, node in data["nodes"].items()},
        jobs=None if data["jobs"] is None else [Job(**job) for job in data["jobs"]],
        settings=data["settings"],
    )


def look(resolve: Sequence[str]) -> View:
    # The lock first: whatever changes after this read also changes its generation, or was under it.
    held = lock.read()
    stored = store.load()
    on_disk = daemon.files_on_disk()
    with daemon.client(stored) as env:
        if env is not None:
            # Nodes before jobs: a node that was drained and then has no job is idle for good.
            nodes, jobs = read_nodes(env), read_jobs(env)
            return View(take_survey(resolve), stored, held, on_disk, True, nodes, jobs, read_settings(env))
    return View(take_survey(resolve), stored, held, on_disk, jobs=None if daemon.has_saved_queue(stored) else [])
