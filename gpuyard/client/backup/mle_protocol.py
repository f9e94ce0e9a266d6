"""Import mle-toolbox's protocol, which is one JSON object. The file is only read."""

import base64
import calendar
import contextlib
import hashlib
import json
import os
import time
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

from ansible_collections.gpuyard.cluster.plugins.module_utils.common import atomic
from ansible_collections.gpuyard.cluster.plugins.module_utils.common.errors import GpuyardError

from gpuyard.client.origin import IMPORTED
from gpuyard.config import Settings
from gpuyard.core.records import Record, Records
from gpuyard.core.run import Job, Run, Target
from gpuyard.core.status import State, TaskStatus
from gpuyard.log import logger

_JOB = "experiment"
_TIMES = ("%m/%d/%y %H:%M", "%m/%d/%Y %H:%M:%S", "%m/%d/%Y %H:%M", "%m/%d/%y %H:%M:%S")
_LABELS = {"purpose": "purpose", "project": "project_name", "config": "config_fname", "mle_hash": "e-hash"}
_ENDS = {
    "completed": (State.SUCCEEDED, "by mle-toolbox's word, which keeps no exit status"),
    "aborted": (State.CANCELLED, "aborted, in mle-toolbox"),
}


def import_configured(records: Records, settings: Settings) -> None:
    """The config's file, whose faults stop no command."""
    if (path := settings.protocol_file) and os.path.exists(path):
        try:
            import_file(records, path)
        except GpuyardError as error:
            logger.warning(error)


def import_file(records: Records, path: Path) -> list[Record]:
    try:
        data = path.read_bytes()
    except OSError as error:
        raise GpuyardError(f"Cannot read {path}: {error.strerror}.") from None
    return import_protocol(records, data, str(path))


def import_protocol(records: Records, data: bytes, name: str) -> list[Record]:
    """Return the runs that were new or had changed. A run gets the same id on every machine."""
    # The copy keeps what belongs to no run, and marks the file as done.
    copy = records.home / "imported" / f"{hashlib.sha256(data).hexdigest()}.json"
    if copy.exists():
        return []
    changed = []
    for number, entry in _entries(data, name).items():
        if isinstance(entry, dict) and number != "summary":
            changed += _import(records, number, entry)
        elif number != "summary":
            logger.warning(f'{name}: "{number}" is not an experiment. It is kept in {copy}.')
    try:
        copy.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        atomic.write(copy, data, 0o600)
    except OSError as error:
        raise GpuyardError(f"Cannot write {copy}: {error.strerror}. Make room, or set GPUYARD_HOME.") from None
    if changed:
        logger.info(f"Imported {len(changed)} run{'s' * (len(changed) > 1)} from {name}.")
    return changed


def stored_entry(record: Record) -> dict[str, Any] | None:
    """All that the protocol last said of an imported run."""
    return next((event["entry"] for event in reversed(record.events()) if event["kind"] == "imported"), None)


def _entries(data: bytes, name: str) -> dict[str, Any]:
    # A program wrote it, so it may hold NaN and has no limit of size.
    try:
        entries = json.loads(data)
    except (ValueError, RecursionError) as error:
        raise GpuyardError(f"{name} is not mle-toolbox's protocol, which is JSON ({error}). Restore it.") from None
    if not isinstance(entries, dict) or (entries and not any(key.isdigit() or key == "summary" for key in entries)):
        raise GpuyardError(f'{name} is not mle-toolbox\'s protocol, whose keys are "1", "2" and so on.')
    return entries


def _import(records: Records, number: str, entry: Mapping[str, Any]) -> list[Record]:
    run_id = _id(number, entry)
    job = Job(_JOB, (str(entry.get("base_fname") or ""),))
    run = Run(str(entry.get("project_name") or f"mle {number}"), (job,), "experiment", _labels(number, entry))
    record = Record(run_id, run, Target(IMPORTED), str(entry.get("experiment_dir") or ""), records.folder(run_id))
    if not (record.folder / "run.json").exists():
        record.create()
    # As text, since NaN differs from itself.
    if json.dumps(entry) in (json.dumps(event.get("entry")) for event in record.events()):
        return []
    if end := _ENDS.get(str(entry.get("job_status")).lower()):
        record.add_event("ended", tasks=[asdict(TaskStatus(_JOB, None, end[0], reason=end[1]))])
    record.add_event("imported", entry=entry)
    return [record]


def _id(number: str, entry: Mapping[str, Any]) -> str:
    """The protocol names no time zone. Reading it as UTC keeps the id the same everywhere."""
    started = 0
    for form in reversed(_TIMES):
        with contextlib.suppress(ValueError):
            started = max(0, calendar.timegm(time.strptime(str(entry.get("start_time")).strip(), form)))
    # mle-toolbox gives the number of a deleted run to the next, and its hash only tells minutes apart.
    digest = hashlib.sha256(json.dumps([number, entry.get("e-hash"), entry.get("start_time")]).encode()).digest()
    order = int(number[-3:]) if number.isascii() and number.isdigit() else 0
    chance = base64.b32encode(digest)[:5].decode().lower()
    return f"{time.strftime('%Y%m%d-%H%M%S', time.gmtime(started))}-{order:03}{chance}"


def _labels(number: str, entry: Mapping[str, Any]) -> dict[str, str]:
    def text(value: object) -> str:
        return ",".join(map(str, value)) if isinstance(value, list) else str(value)

    labels = {label: text(entry[key]) for label, key in _LABELS.items() if entry.get(key)}
    # Outside a repository it has words in place of a hash.
    if (commit := str(entry.get("git_hash") or "")).isalnum():
        labels["git_commit"] = commit
    spec = entry.get("job_spec_args")
    for block in (spec, spec.get("search_resources")) if isinstance(spec, dict) else ():
        if isinstance(block, dict) and block.get("random_seeds"):
            labels["seeds"] = text(block["random_seeds"])
    return {**labels, "mle_id": number}
