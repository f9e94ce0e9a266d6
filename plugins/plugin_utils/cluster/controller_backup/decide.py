"""What a restore puts back, and what that means for each job. Pure."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from ....module_utils.cluster.host.survey import Survey
from ....module_utils.common.errors import GpuyardError
from ....module_utils.slurm.hostlist import compress
from .archive import Parts

# Jobs that were submitted after the backup and never started left no trace, and their ids must not be given again.
_ID_GAP = 100_000
_NAMED = 30


@dataclass(frozen=True)
class Seen:
    survey: Survey
    census: Mapping[str, Any]


@dataclass(frozen=True)
class Decision:
    # The host that gets each part.
    parts: dict[str, str]
    key_source: str
    # False where a host that survived has the key, which may be newer.
    key_from_backup: bool
    slurm_ids: list[int]
    first_id: int = 0
    running: list[str] = field(default_factory=list)
    hold: list[str] = field(default_factory=list)
    ended: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


def release_of(version: str) -> str:
    return ".".join(version.split(".")[:2])


def decide(
    saved: Parts, groups: Mapping[str, Sequence[str]], seen: Mapping[str, Seen], replace: bool, lose_jobs: bool
) -> Decision:
    hosts = _hosts_of(saved, groups, seen)
    controller = seen[hosts["controller"]]
    last_id = seen[hosts["database"]].census["last_id"] if "database" in hosts else None
    alive = {"controller": controller.census["has_state"], "database": last_id is not None}
    parts = {part: host for part, host in hosts.items() if replace or not alive[part]}
    if not parts:
        raise GpuyardError(
            f"{hosts['controller']} has a queue of its own, so nothing was restored. "
            "To replace it with the backup's, set gpuyard_restore_replace=true."
        )
    _require_same_release(saved, parts, seen)
    if "controller" in parts and not alive["controller"] and any(each.census.get("served") for each in seen.values()):
        raise GpuyardError(
            "Another slurmctld still answers the nodes. Stop it first: two would undo each other's jobs."
        )
    serving = [host for host, each in seen.items() if _serves(each.survey) and host not in parts.values()]
    jobs = _jobs(saved["controller"], groups, seen, last_id or 0, lose_jobs) if "controller" in parts else {}
    kept = [f"The {part} on {host} survived, and stays as it is." for part, host in hosts.items() if part not in parts]
    if "controller" not in parts:
        kept.append("Jobs that ended between the backup and the database's loss will be missing from the history.")
    return Decision(
        parts,
        serving[0] if serving else hosts["controller"],
        not serving and "controller" in parts,
        next((each.survey.slurm_ids for each in seen.values() if each.survey.slurm_ids), [64030, 64030]),
        **{**jobs, "warnings": [*kept, *jobs.get("warnings", ())]},
    )


def _hosts_of(saved: Parts, groups: Mapping[str, Sequence[str]], seen: Mapping[str, Seen]) -> dict[str, str]:
    """Return the host for each part of the backup. Refuse hosts that are out of reach or of another cluster."""
    hosts = {part: members[0] for part in saved if (members := groups.get(f"slurm_{part}"))}
    if "database" in saved and "database" not in hosts:
        raise GpuyardError("The backup holds an accounting database, and no host is in slurm_database. Add one.")
    if absent := sorted(set(hosts.values()) - seen.keys()):
        raise GpuyardError(f"{compress(absent)} has to be in reach, and part of the run.")
    name = saved["controller"]["cluster"]
    if others := [host for host, each in seen.items() if (each.survey.cluster_name or name).lower() != name.lower()]:
        raise GpuyardError(f'The backup is of the cluster "{name}", and {compress(others)} of another. Is it the one?')
    return hosts


def _require_same_release(saved: Parts, parts: Mapping[str, str], seen: Mapping[str, Seen]) -> None:
    for part, host in parts.items():
        wanted, survey = release_of(saved[part]["slurm"]), seen[host].survey
        if (found := release_of(survey.slurm_version or survey.offered_version or wanted)) != wanted:
            raise GpuyardError(
                f"{host}: the backup is of Slurm {wanted}, and this host has or would get {found}. "
                f"Install {wanted} there, restore, and upgrade afterwards."
            )


def _serves(survey: Survey) -> bool:
    return bool(survey.key) and survey.runs("slurmd", "slurmctld")


def _jobs(
    saved: Mapping[str, Any], groups: Mapping[str, Sequence[str]], seen: Mapping[str, Seen], last_id: int, lose: bool
) -> dict[str, Any]:
    known, now = saved["jobs"], seen[groups["slurm_controller"][0]].census
    queue, unseen = now.get("queue", {}), sorted(set(groups["slurm_compute"]) - seen.keys())
    running = _running(queue, seen)
    present = {raw for each in seen.values() for raw in each.census.get("present", ())} | running.keys()
    ran = {raw for each in seen.values() for raw in each.census.get("ran", ())} | present
    were_running = {raw for raw, job in known.items() if job["runs"]}

    def named(ids: Iterable[str]) -> str:
        labels = [
            (queue.get(raw) or known.get(raw) or {"label": raw})["label"]
            + (f" on {compress(running[raw])}" if running.get(raw) else "")
            for raw in sorted(ids, key=int)
        ]
        return "; ".join(labels[:_NAMED]) + (f"; and {len(labels) - _NAMED} more" if len(labels) > _NAMED else "")

    losses = []
    if killed := running.keys() - were_running:
        losses.append(f"These jobs started after the backup, and Slurm kills what it does not know: {named(killed)}.")
    if dropped := queue.keys() - known.keys() - killed:
        losses.append(f"These jobs were submitted after the backup, and leave the queue: {named(dropped)}.")
    if unseen:
        losses.append(f"{compress(unseen)} could not be asked, and any job that started there after the backup dies.")
    if losses and not lose:
        advice = "Nothing was changed. Let such jobs finish first, or set gpuyard_restore_lose_jobs=true."
        raise GpuyardError("\n".join([*losses, advice]))
    strangers = ran - known.keys()
    hold = _to_hold(known, ran, saved["next_id"])
    ended = set() if unseen else were_running - present
    if hold:
        losses.append(f"Held, since they may have run after the backup (release or cancel them): {named(hold)}.")
    if ended:
        losses.append(f"These ended after the backup. Slurm will not know how, nor run them again: {named(ended)}.")
    if forgotten := strangers - running.keys() - hold:
        losses.append(f"These ran after the backup, which has no record of them: {named(forgotten)}.")
    return {
        "first_id": max(saved["next_id"], now.get("next_id", 0), last_id, *map(int, ran)) + _ID_GAP,
        "running": sorted(running),
        "hold": sorted(hold),
        "ended": sorted(ended),
        "warnings": losses,
    }


def _running(queue: Mapping[str, Any], seen: Mapping[str, Seen]) -> dict[str, list[str]]:
    """Return each job that runs now, with the hosts on which it was seen."""
    running: dict[str, list[str]] = {raw: [] for raw, job in queue.items() if job["runs"]}
    for host, each in seen.items():
        for raw in each.census.get("running", ()):
            running.setdefault(raw, []).append(host)
    return running


def _to_hold(known: Mapping[str, Any], ran: set[str], next_id: int) -> set[str]:
    """Return the jobs that the backup has as waiting, and that may have run since."""
    # A task of an array gets its id as it starts, so a new id may be that of any waiting task.
    strangers = ran - known.keys()
    hold = {raw for raw, job in known.items() if not job["runs"] and (raw in ran or (job["array"] and strangers))}
    # The state was copied after the queue was listed, and has the jobs that came in between.
    return hold | {raw for raw in strangers if int(raw) < next_id}
