"""From the inventory's accounts and slurmdbd's to the commands between them, and the jobs in their way. Pure.

Nothing is ever deleted: Slurm cancels the jobs of an association that goes, and forgets its usage.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from ...common.errors import GpuyardError
from ...common.listing import listed
from ...slurm.guard import name_jobs
from ..proof.settings import PROOF_USER
from .accounting import ACCOUNT_GPUS, USER_GPUS, Accounting, Fields, Queued, Records

NORMAL, UNCAPPED, DEFAULT_ACCOUNT = "normal", "uncapped", "users"
_CLOSED = {"MaxSubmitJobs": "0"}
# gpuyard itself lets these in for the proof, which earlier releases ran as nobody. Closing them needs no yes.
_PROOF_USERS = (PROOF_USER, "nobody")
# What sacctmgr shows of a field that is not set.
_UNSET = {"Priority": "0", "Fairshare": "1"}
_KINDS = ("qos", "account", "member", "user")
_WORDS = {
    USER_GPUS: "GPUs per user",
    ACCOUNT_GPUS: "GPUs",
    "MaxWall": "minutes per job",
    "GraceTime": "seconds to save",
    "Fairshare": "shares",
    "Priority": "priority",
    "DefaultQOS": "default QOS",
    "DefaultAccount": "default account",
}
# How the gain and the loss of an item are told.
_ITEMS = {
    "QOS": ("may use {}", "may no longer use {}"),
    "Preempt": ("preempts {}", "no longer preempts {}"),
    "Flags": ("refuses a job that could never start", "no longer refuses a job that could never start"),
}


@dataclass(frozen=True)
class Declared:
    records: Records
    # Users in no account, each with the fields of an association in the default one. One made by hand serves instead.
    others: dict[str, Fields] = field(default_factory=dict)
    # For a user, QOS to allow in each of that user's accounts.
    grants: dict[str, list[str]] = field(default_factory=dict)
    # Whether this run brings a default time limit, from which queued jobs are to be spared.
    new_default_time: bool = False
    # The keys of slurm.conf that lead to slurmdbd, for a cluster whose slurm.conf does not have them yet.
    storage: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Change:
    key: str
    new: bool
    given: Fields
    cleared: list[str]
    # The record as it is now.
    before: Fields


@dataclass(frozen=True)
class Changes:
    each: list[Change]
    # The new values of `owned` and `made`.
    owned: dict[str, list[str]]
    made: list[str]


def changes_of(declared: Declared, accounting: Accounting) -> Changes:
    """Refuses what would leave a job unable to start, or to start again after a requeue."""
    found = accounting.records or {f"qos {NORMAL}": {}, "member root root": {}}
    wanted = _wanted(declared, found, accounting)
    each = []
    for key in sorted({*wanted, *accounting.owned}, key=lambda key: (_KINDS.index(key.split()[0]), key)):
        if key not in wanted and key not in found:
            continue
        have, want = found.get(key, {}), wanted.get(key, {})
        given = {name: value for name, value in want.items() if have.get(name, _UNSET.get(name)) != value}
        stale = [name for name in accounting.owned.get(key, ()) if name not in want and name in have]
        if key not in wanted and not key.startswith(("qos ", "account ")):
            # It is the admin's again, and has to stay usable.
            kept = ("DefaultAccount", "DefaultQOS", f"QOS+={NORMAL}", f"QOS+={have.get('DefaultQOS')}")
            stale = [name for name in stale if name not in kept]
        cleared = [name for name in stale if have[name] != _UNSET.get(name)]
        if given or cleared or key not in found:
            each.append(Change(key, key not in found, given, cleared, have))
    if accounting.records is not None:
        harms = stranded(accounting, after(found, each))
        if harms:
            raise GpuyardError("\n".join(["slurm_fair_use would keep these from starting, or from a requeue:", *harms]))
    made = {*accounting.made, *(change.key for change in each if change.new and change.key.startswith("member "))}
    return Changes(each, {key: sorted(fields) for key, fields in wanted.items()}, sorted(made & wanted.keys()))


def removals_of(declared: Declared, accounting: Accounting) -> list[str]:
    """Return what earlier runs made and the inventory no longer has. That is known even with no database to read."""
    found = accounting.records or {key: {} for key in (*accounting.owned, *accounting.made)}
    wanted = _wanted(declared, found, accounting)
    closing: dict[str, list[str]] = {}
    for key in accounting.made:
        _, user, account = key.split()
        closes = _CLOSED.keys() & wanted.get(key, {}).keys() - set(accounting.owned.get(key, ()))
        if closes and user not in _PROOF_USERS:
            closing.setdefault(account, []).append(user)
    # These two accounts come and go with their users, and the inventory never names them.
    gone = accounting.owned.keys() & found.keys() - {*wanted, f"account {DEFAULT_ACCOUNT}", f"account {PROOF_USER}"}
    kinds = {"account": "account", "qos": "QOS"}
    records = [key.split()[:2] for key in sorted(gone)]
    return [
        *(f"The {kinds[kind]} {name} and its limits (slurm_fair_use)." for kind, name in records if kind in kinds),
        *(f"The right of {', '.join(users)} to submit jobs in the account {name}." for name, users in closing.items()),
    ]


def without_gpu_caps(declared: Declared) -> Declared:
    """Leave out the caps on GPUs, which a database refuses until it counts GPUs."""
    records = {
        key: {name: value for name, value in fields.items() if name not in (USER_GPUS, ACCOUNT_GPUS)}
        for key, fields in declared.records.items()
    }
    return replace(declared, records=records)


def is_settled(changes: Changes, accounting: Accounting) -> bool:
    return accounting.records is not None and changes == Changes([], accounting.owned, accounting.made)


def after(found: Records, changes: list[Change]) -> Records:
    records = dict(found)
    for change in changes:
        kept = {name: value for name, value in found.get(change.key, {}).items() if name not in change.cleared}
        records[change.key] = kept | change.given
    return records


def commands(changes: list[Change], cluster: str) -> list[list[str]]:
    """Return sacctmgr's arguments. Records that change alike share a call."""
    calls: dict[tuple[int, str, str, tuple[str, ...]], list[str]] = {}
    for change in changes:
        kind, name, *account = change.key.split()
        entity = "user" if kind == "member" else kind
        where = [] if kind == "qos" else [f"Cluster={cluster}", *(f"Account={each}" for each in account)]
        for stage, verb, words in _stages(kind, change):
            rest = (*where, *words) if verb == "add" else (*where, *_only_itself(kind), "set", *words)
            calls.setdefault((stage, verb, entity, rest), []).append(name)
    return [
        [verb, entity, *(["where"] if verb == "modify" else []), f"Name={','.join(names)}", *rest]
        for (_, verb, entity, rest), names in sorted(calls.items(), key=lambda call: call[0][0])
    ]


def format_changes(changes: list[Change]) -> list[str]:
    alike: dict[str, list[str]] = {}
    for change in changes:
        kind, name, *account = change.key.split()
        if kind == "user" and change.new:
            continue
        what = {"qos": "QOS {}", "account": "account {}"}.get(kind, "user {}") + "".join(f" in {a}" for a in account)
        details = [_detail(field_name, change) for field_name in (*change.given, *change.cleared)]
        text = f"{'Add' if change.new else 'Change'} {what}{': ' if details else ''}{', '.join(details)}."
        alike.setdefault(text, []).append(name)
    return [
        text.replace("{}", listed(names) if text.startswith("Add user") else ", ".join(names))
        for text, names in alike.items()
    ]


def _wanted(declared: Declared, found: Records, accounting: Accounting) -> Records:
    wanted = {key: dict(fields) for key, fields in declared.records.items()}
    by_hand = [key for key in found if key.startswith("member ") and key not in accounting.made]
    served = {key.split()[1] for key in by_hand} - {key.split()[1] for key in accounting.made}
    for user, fields in declared.others.items():
        if user not in served:
            wanted.setdefault(f"account {DEFAULT_ACCOUNT}", {})
            wanted[f"member {user} {DEFAULT_ACCOUNT}"] = dict(fields)
            wanted[f"user {user}"] = {"DefaultAccount": DEFAULT_ACCOUNT}
    for key in {*wanted, *by_hand}:
        kind, name, *rest = key.split()
        if kind == "member" and len(rest) == 1 and name in declared.grants:
            wanted.setdefault(key, {}).update({f"QOS+={qos}": "" for qos in declared.grants[name]})
    for key in accounting.made:
        if key not in wanted and key in found:
            # Its jobs keep the QOS that they are queued in.
            kept = {name: found[key][name] for name in accounting.owned.get(key, ()) if name in found[key]}
            wanted[key] = kept | _CLOSED
    return wanted


def _stages(kind: str, change: Change) -> Iterator[tuple[int, str, list[str]]]:
    """A QOS exists before it is named, and a default QOS is at all times among those allowed."""
    stage = 10 * _KINDS.index(kind)
    items = [name for name in change.given if "+=" in name]
    values = [f"{name}={value}" for name, value in change.given.items() if name not in items]
    if change.new and kind == "member":
        yield stage, "add", [*(word.replace("+=", "=") for word in _joined(items)), *values]
        return
    if change.new and kind != "user":
        yield stage, "add", []
    values += [f"{name}=-1" for name in change.cleared if "+=" not in name]
    lost = [word.replace("+=", "-=") for word in _joined([name for name in change.cleared if "+=" in name])]
    for offset, words in enumerate([_joined(items), values, lost], 1):
        if words:
            yield stage + offset, "modify", words


def _only_itself(kind: str) -> list[str]:
    """Or the user's associations for single partitions would change too."""
    return ['Partitions=""'] if kind == "member" else []


def _joined(items: list[str]) -> list[str]:
    lists: dict[str, list[str]] = {}
    for item in items:
        name, _, value = item.partition("+=")
        lists.setdefault(name, []).append(value)
    return [f"{name}+={','.join(values)}" for name, values in lists.items()]


def _detail(name: str, change: Change) -> str:
    value = change.given.get(name)
    kind, _, item = name.partition("+=")
    if item:
        return _ITEMS[kind][value is None].format(item)
    if name in _CLOSED:
        return "may submit again" if value is None else "may submit no more (jobs in the queue go on)"
    was = "" if change.new else f" (was {change.before.get(name, _UNSET.get(name, 'not set'))})"
    return f"{_WORDS.get(name, name)} {'cleared' if value is None else value}{was}"


def stranded(accounting: Accounting, then: Records) -> list[str]:
    """Return the jobs that could not start with the records `then`, and why."""
    victims: dict[str, list[str]] = {}
    for job in accounting.jobs or []:
        hindrance = _hindrance(job, then)
        # One that is stuck already is not this change's doing.
        if hindrance and not (accounting.enforced and _hindrance(job, accounting.records or {})):
            victims.setdefault(hindrance, []).append(job.id)
    return [f"{name_jobs(ids)} of {why}" for why, ids in victims.items()]


def _hindrance(job: Queued, records: Records) -> str | None:
    account = job.account or records.get(f"user {job.user}", {}).get("DefaultAccount", "")
    key = f"member {job.user} {account}"
    member = records.get(f"{key} {job.partition}", records.get(key))
    if member is None:
        where = f'the account "{account}"' if account else "an account"
        return f"{job.user}, who is not in {where}. Add that under accounts, or wait."
    qos = job.qos or member.get("DefaultQOS", NORMAL)
    if f"QOS+={qos}" not in member:
        return f'{job.user}, who may not use the QOS "{qos}". Allow it, or wait.'
    limits = records.get(f"qos {qos}", {})
    for cap in (limits.get(USER_GPUS), records.get(f"account {account}", {}).get(ACCOUNT_GPUS)):
        if cap and job.gpus > int(cap):
            return f"{job.user}: {job.gpus} GPUs are above the cap of {cap}. Raise it, or wait."
    if "MaxWall" in limits and (job.minutes is None or job.minutes > int(limits["MaxWall"])):
        return f'{job.user}: the QOS "{qos}" would allow only {limits["MaxWall"]} minutes. Raise max_time, or wait.'
    return None
