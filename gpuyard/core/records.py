"""One run, one folder. `run.json` is written once, and each later change is an event file with a name of its own.

Nothing is ever rewritten or locked, so many writers, a network file system and a merge of two folders lose nothing.
"""

import contextlib
import itertools
import json
import os
import re
import time
from collections.abc import Iterator, Mapping
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from ansible_collections.gpuyard.cluster.plugins.module_utils.common import atomic, versioned
from ansible_collections.gpuyard.cluster.plugins.module_utils.common.errors import GpuyardError

from gpuyard.core.run import (
    Array,
    Artifact,
    Blob,
    Checkpoint,
    Claim,
    Code,
    Earlier,
    Job,
    Mount,
    Parallel,
    Placement,
    Pod,
    Resources,
    Run,
    Target,
    Toleration,
    Vm,
)
from gpuyard.frozen import frozen

# 2 and 3 only add fields, so the earlier ones are read as they are.
FORMAT = 3

# The date and time in UTC, milliseconds, and chance.
RUN_ID = re.compile(r"[0-9]{8}-[0-9]{6}-[0-9]{3}[a-z2-7]{5}")
# How many of the newest runs are searched for a scheduler's job id.
_RECENT = 200


def default_home() -> Path:
    data = os.environ.get("XDG_DATA_HOME") or Path.home() / ".local" / "share"
    return Path(os.path.expanduser(os.environ.get("GPUYARD_HOME") or Path(data, "gpuyard"))).absolute()


def new_id() -> str:
    now = time.time()
    chance = "".join("abcdefghijklmnopqrstuvwxyz234567"[byte % 32] for byte in os.urandom(5))
    return f"{time.strftime('%Y%m%d-%H%M%S', time.gmtime(now))}-{int(now % 1 * 1000):03}{chance}"


@frozen
class Record:
    id: str
    run: Run
    target: Target
    # The folder on the target that holds the scripts, logs and exit files.
    work: str
    folder: Path
    # The format number of its run.json.
    format: int = FORMAT

    @property
    def created(self) -> str:
        return "{}-{}-{}T{}:{}:{}Z".format(*re.findall(r"^....|\d\d", self.id[:15]))

    def create(self) -> None:
        run = {name: value for name, value in asdict(self.run).items() if name not in ("needs", "hints")}
        content = {"id": self.id, "run": run, "target": asdict(self.target), "work": self.work}
        _write(self.folder / "run.json", content)

    def add_event(self, kind: str, **details: Any) -> None:
        name = f"{time.time_ns():020}-{os.urandom(6).hex()}.json"
        _write(self.folder / "events" / name, {"kind": kind, **details})

    def events(self) -> list[dict[str, Any]]:
        """Return the run's events, oldest first."""
        folder = self.folder / "events"
        return [_read(folder / name) for name in _names(folder) if name.endswith(".json")]


class Records:
    def __init__(self, home: Path) -> None:
        self.home = home
        self._root = home / "runs"

    def folder(self, run_id: str) -> Path:
        # By day and minute, so that finding the newest runs never means listing all of them.
        return self._root / run_id[:8] / run_id[9:13] / run_id

    def ids(self) -> Iterator[str]:
        """Yield the ids of all runs, newest first."""
        for day in reversed(_names(self._root)):
            for minute in reversed(_names(self._root / day)):
                for name in reversed(_names(self._root / day / minute)):
                    if RUN_ID.fullmatch(name) and (self.folder(name) / "run.json").exists():
                        yield name

    def find(self, text: str | None) -> Record:
        """Take an id, its start or its end, or None for the newest run."""
        if text and RUN_ID.fullmatch(text) and self.folder(text).exists():
            return self.load(text)
        matches = []
        for run_id in self.ids():
            if text is None:
                return self.load(run_id)
            if text and (run_id.startswith(text) or run_id.endswith(text)):
                matches.append(run_id)
        # Slurm's job 33 must not be taken for another run whose id happens to end in 33.
        if text and text.isdigit() and (owner := self._run_of_job(text)) and matches != [owner]:
            raise GpuyardError(f"\"{text}\" is the scheduler's id of a job in the run {owner}. Give the run's id.")
        if len(matches) > 1:
            raise GpuyardError(f'"{text}" fits {len(matches)} runs, such as {" and ".join(matches[:2])}. Give more.')
        if not matches:
            what = "no runs yet" if text is None else f'no run "{text}"'
            raise GpuyardError(f"{self._root} has {what}. `gpuyard list` shows the runs, `gpuyard submit` starts one.")
        return self.load(matches[0])

    def _run_of_job(self, scheduler_id: str) -> str | None:
        for run_id in itertools.islice(self.ids(), _RECENT):
            # A damaged record hides no other.
            with contextlib.suppress(GpuyardError, KeyError, AttributeError):
                events = self.load(run_id).events()
                if any(event["kind"] == "submitted" and scheduler_id in event["ids"].values() for event in events):
                    return run_id
        return None

    def load(self, run_id: str) -> Record:
        path = self.folder(run_id) / "run.json"
        return parsed(run_id, _read(path), path)


def parsed(run_id: str, stored: Mapping[str, Any], path: Path) -> Record:
    """Return what the run.json at `path` stands for."""
    try:
        earlier = stored["run"].get("continues")
        jobs = tuple(map(_job, stored["run"]["jobs"]))
        if stored["format"] < 3 and stored["target"]["backend"] == "k8s":
            jobs = tuple(map(_without_default_claim, jobs))
        run = Run(**{**stored["run"], "jobs": jobs, "continues": earlier and Earlier(**earlier)})
        return Record(run_id, run, Target(**stored["target"]), stored["work"], path.parent, stored["format"])
    except (KeyError, TypeError, AttributeError) as error:
        raise GpuyardError(f"{path} is not a run record ({error!r}). Restore it, or move it away.") from None


def _without_default_claim(job: Job) -> Job:
    """Before format 3, a job on Kubernetes had a claim only if it asked for one."""
    has_claim = job.pod.output_claim or job.pod.output_storage_class
    return job if has_claim else replace(job, pod=replace(job.pod, output_in_log=True))


def _job(stored: Mapping[str, Any]) -> Job:
    def with_tuples(fields: Mapping[str, Any]) -> dict[str, Any]:
        return {key: tuple(value) if isinstance(value, list) else value for key, value in fields.items()}

    placement, pod = stored["placement"], stored.get("pod", {})
    tolerations = [Toleration(**each) for each in placement.get("tolerations", ())]
    parts = {
        "resources": Resources(**stored["resources"]),
        "placement": Placement(**with_tuples({**placement, "tolerations": tolerations})),
        "pod": Pod(**with_tuples({**pod, "claims": [Claim(**each) for each in pod.get("claims", ())]})),
        "blobs": [Blob(**each) for each in stored.get("blobs", ())],
        "array": stored["array"] and Array(**with_tuples(stored["array"])),
        "mounts": [Mount(**each) for each in stored["mounts"]],
        "inputs": [Artifact(**each) for each in stored["inputs"]],
        "outputs": [Artifact(**each) for each in stored["outputs"]],
        "options": with_tuples(stored["options"]),
        "checkpoint": stored.get("checkpoint") and Checkpoint(**stored["checkpoint"]),
        "code": stored.get("code") and Code(**with_tuples(stored["code"])),
        "parallel": Parallel(**stored.get("parallel", {})),
        "vm": Vm(**stored.get("vm", {})),
    }
    return Job(**with_tuples({**stored, **parts}))


def _names(folder: Path) -> list[str]:
    try:
        return sorted(name for name in os.listdir(folder) if not name.startswith("."))
    except (FileNotFoundError, NotADirectoryError):
        return []
    except OSError as error:
        raise GpuyardError(f"Cannot read {folder}: {error.strerror}.") from None


def _read(path: Path) -> dict[str, Any]:
    try:
        stored: dict[str, Any] = json.loads(path.read_bytes())
        versioned.check(stored["format"], FORMAT, path)
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise GpuyardError(f"{path} cannot be read ({error}). Restore it, or move it away.") from None
    return stored


def _write(path: Path, content: Mapping[str, Any]) -> None:
    try:
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        atomic.write(path, json.dumps({"format": FORMAT, **content}, indent=1).encode(), 0o600)
    except OSError as error:
        raise GpuyardError(f"Cannot write {path}: {error.strerror}. Make room, or set GPUYARD_HOME.") from None
