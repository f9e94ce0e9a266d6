"""On the controller: read the accounting data, and bring it in line with the inventory."""

from __future__ import annotations

import json
import pwd
import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from ...common import versioned
from ...common.errors import GpuyardError
from ...common.process import output_of, run
from ...slurm import squeue
from ...slurm.config import load
from ...slurm.guard import name_jobs
from ...slurm.live import has_database, read_settings
from ..control import daemon, store
from ..host import files
from .accounting import Accounting, read_queue, read_records
from .changes import Declared, changes_of, commands, format_changes, is_settled, without_gpu_caps

FORMAT = 1
_LEDGER = "fair-use.json"


def look() -> Accounting:
    stored = store.load()
    with daemon.client(stored) as env:
        return _read(stored, env)


def serve(declared: Declared, last: bool) -> dict[str, Any]:
    """Return the result of a run's task."""
    done = apply(declared, last)
    warnings = _unknown_users(declared) if last else []
    return {"changed": bool(done), "done": done, **({"warnings": warnings} if warnings else {})}


def apply(declared: Declared, last: bool) -> list[str]:
    """Return what was done. Unless this is the `last` try, some may be left until slurmctld has met slurmdbd."""
    stored = store.load()
    with daemon.client(stored) as env:
        accounting = _read(stored, env)
        if accounting.jobs is None and not accounting.enforced:
            raise GpuyardError(
                "slurmctld does not answer, so nobody can tell whether slurm_fair_use would hold a job. "
                "See `journalctl -u slurmctld`, and first run without it."
            )
        if env is not None and accounting.records is not None:
            return _bring_in_line(declared, accounting, env, env)
        if last:
            raise GpuyardError(f"slurm_fair_use was not applied: {accounting.obstacle}. See /var/log/slurm.")
        if env is None or accounting.enforced:
            return []
        return _prepare_database(declared, accounting, stored, env)


def _unknown_users(declared: Declared) -> list[str]:
    """Return a warning for users of accounts whom the site's directory lacks. The plan can see local users only."""
    unknown = []
    for name in {key.split()[1] for key in declared.records if key.startswith("member ")} if _has_directory() else ():
        try:
            pwd.getpwnam(name)
        except KeyError:
            unknown.append(name)
    return [f"slurm_fair_use: the controller has no user {', '.join(sorted(unknown))}."] if unknown else []


def _prepare_database(
    declared: Declared, accounting: Accounting, stored: store.Stored, env: Mapping[str, str]
) -> list[str]:
    """Give users their accounts in a database that a running slurmctld does not use yet.

    sacctmgr talks to slurmdbd itself. So the accounts are there when slurm.conf turns on accounting and its limits
    together, and no job is without one for a moment.
    """
    texts = dict(stored.good or daemon.files_on_disk())
    lines = texts.get("slurm.conf", "").splitlines()
    lines = [line for line in lines if line.partition("=")[0] not in declared.storage]
    texts["slurm.conf"] = "\n".join([*lines, *map("=".join, declared.storage.items()), ""])
    cluster = read_settings(env)["clustername"]
    with files.staged(texts) as database:
        try:
            known = output_of(["sacctmgr", "-nP", "show", "clusters", "format=Cluster"], env=database).split()
            if cluster not in known:
                output_of(["sacctmgr", "--immediate", "add", "cluster", cluster], env=database)
            accounting = replace(accounting, records=read_records(cluster, database))
        except GpuyardError as error:
            raise GpuyardError(
                f"slurm_fair_use: users cannot be given accounts, so slurm.conf stays as it is: {error}. "
                "Include the host of slurm_database in the run, and see `journalctl -u slurmdbd` there."
            ) from None
        # This refuses a job that is above a cap, also where the cap has to wait.
        changes_of(declared, accounting)
        possible = declared if _counts_gpus(database) else without_gpu_caps(declared)
        return _bring_in_line(possible, accounting, env, database)


def _bring_in_line(
    declared: Declared, accounting: Accounting, env: Mapping[str, str], database: Mapping[str, str]
) -> list[str]:
    """Slurm's commands reach slurmctld with `env`, and slurmdbd with `database`."""
    changes = changes_of(declared, accounting)
    kept = keep_queued_limits(env) if declared.new_default_time else []
    done = [f"Keep the time limit of {name_jobs(kept)}."] if kept else []
    if is_settled(changes, accounting):
        return done
    # First, so that a run which dies half-way still knows what is ours.
    both = {key: sorted({*accounting.owned.get(key, ()), *fields}) for key, fields in changes.owned.items()}
    _save(accounting.owned | both, sorted({*accounting.made, *changes.made}))
    said, cluster = [], read_settings(env)["clustername"]
    for words in commands(changes.each, cluster):
        # sacctmgr fails where nothing was left to change, so the accounting data decides and not its status.
        outcome = run(["sacctmgr", "--immediate", *words], timeout=300, env=database)
        if not outcome.ok:
            said.append(f"`sacctmgr {' '.join(words)[:200]}` said: {outcome.complaint}")
    now = replace(accounting, records=read_records(cluster, database), jobs=read_queue(env), **_load())
    if left := format_changes(changes_of(declared, now).each):
        raise GpuyardError("\n".join(["slurmdbd did not take all of slurm_fair_use. Left to do:", *left, *said]))
    _save(changes.owned, changes.made)
    return done + (format_changes(changes.each) or ["Note what the inventory has set."])


def _read(stored: store.Stored, env: Mapping[str, str] | None) -> Accounting:
    settings = load(stored.good or {}).settings if env is None else read_settings(env)
    known = {
        **_load(),
        "enforced": "safe" in settings.get("accountingstorageenforce", "").lower(),
        "local_users": re.findall(r"^([^:\n]+):", files.read_text(Path("/etc/passwd")) or "", re.MULTILINE),
        "has_directory": _has_directory(),
    }
    if env is None:
        known["jobs"] = None if daemon.has_saved_queue(stored) else []
        return Accounting(None, "slurmctld does not answer", **known)
    known["jobs"] = read_queue(env)
    if not has_database(settings):
        return Accounting(None, "slurmctld does not use the database yet", **known)
    try:
        if not _counts_gpus(env):
            return Accounting(None, "the database does not count GPUs yet", **known)
        return Accounting(read_records(settings["clustername"], env), **known)
    except GpuyardError as error:
        return Accounting(None, str(error), **known)


def _counts_gpus(env: Mapping[str, str]) -> bool:
    return "gres|gpu" in output_of(["sacctmgr", "-nP", "show", "tres", "format=Type,Name"], env=env).split()


def _has_directory() -> bool:
    """Whether users may come from elsewhere than /etc/passwd."""
    line = re.search(r"^passwd:([^#\n]*)", files.read_text(Path("/etc/nsswitch.conf")) or "", re.MULTILINE)
    return bool(line and set(re.sub(r"\[.*?\]", "", line[1]).split()) - {"files", "systemd", "slurm"})


def _load() -> dict[str, Any]:
    path = files.STATE_DIR / _LEDGER
    if not path.exists():
        return {}
    try:
        data = versioned.loads(path.read_bytes(), FORMAT, path)
        return {"owned": dict(data["owned"]), "made": list(data["made"])}
    except (ValueError, KeyError, TypeError) as error:
        raise GpuyardError(
            f"{path} is damaged ({error}). Restore it, or remove it: all in the database then counts as made by hand."
        ) from error


def _save(owned: Mapping[str, list[str]], made: list[str]) -> None:
    files.write(files.STATE_DIR / _LEDGER, json.dumps({"format": FORMAT, "owned": owned, "made": made}), 0o600)


def keep_queued_limits(env: Mapping[str, str]) -> list[str]:
    """Set the limit of queued jobs that named none, which would get even a new DefaultTime. Return their ids."""
    partitions = output_of(["scontrol", "--all", "--oneliner", "show", "partition"], env=env)
    limits = at_risk(partitions, squeue.read(["JobID", "ArrayJobID", "State", "Partition", "TimeLimit"], env=env))
    for job, limit in limits.items():
        outcome = run(["scontrol", "update", f"JobId={job}", f"TimeLimit={limit}"], env=env)
        if not outcome.ok and not re.search("finished|Invalid job id", outcome.complaint):
            raise GpuyardError(f"default_time would cut job {job} short, whose limit was not set: {outcome.complaint}")
    return list(limits)


def at_risk(partitions: str, jobs: list[squeue.Row]) -> dict[str, str]:
    """squeue shows the partition's MaxTime for a job with no limit of its own."""
    longest = dict(re.findall(r"^PartitionName=(\S+) .* DefaultTime=NONE .* MaxTime=(\S+)", partitions, re.MULTILINE))
    limits = {
        job: limit
        for job, _, state, names, limit in jobs
        if state == "PENDING" and limit in map(longest.get, names.split(","))
    }
    for job, array, _, _, limit in jobs:
        # An array's own id stands for all its tasks.
        if limits.get(array, limit) != limit:
            raise GpuyardError(
                f"default_time would cut the queued tasks of array {array} short, and task {job} has a limit of its "
                "own. Set default_time once one or the other has left the queue."
            )
    return limits
