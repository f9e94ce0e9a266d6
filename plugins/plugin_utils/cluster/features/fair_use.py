"""Fair use: what slurm_fair_use asks of slurm.conf and of the database. It has no role, since no host changes."""

import difflib
import re
from collections.abc import Collection, Mapping
from typing import Any

from ....module_utils.cluster.fair_use.accounting import ACCOUNT_GPUS, USER_GPUS, Accounting, Fields, Records
from ....module_utils.cluster.fair_use.changes import NORMAL, UNCAPPED, Declared
from ....module_utils.cluster.proof.settings import PROOF_USER
from ....module_utils.common import durations
from ....module_utils.common.errors import raise_if_any
from ..values import conf_values
from .feature import Groups, SlurmNeeds, Variables

_WHERE = "slurm_fair_use"
_PREEMPTIBLE = "preemptible"
_GRACE_SECONDS = 120
_DEFAULTS = {
    "PriorityType": "priority/multifactor",
    "PriorityWeightFairshare": "100000",
    "PriorityWeightAge": "10000",
    "PriorityWeightQOS": "100000",
    # Only the debug partition has a factor to speak of, and it outweighs the rest.
    "PriorityWeightPartition": "300000",
    "PreemptType": "preempt/qos",
    "PreemptMode": "REQUEUE",
}


def for_slurm(variables: Variables, groups: Groups) -> SlurmNeeds | None:
    given = variables[_WHERE]
    if given is None:
        return None
    errors = []
    if not groups.get("slurm_database"):
        errors.append(f"{_WHERE} needs accounting. Put a host, such as the controller, in the group slurm_database.")
    default, debug = (_seconds(f"{_WHERE}.{key}", given[key], errors) for key in ("default_time", "debug_time"))
    _declared(variables, (), errors)
    raise_if_any(dict.fromkeys(errors))
    return SlurmNeeds(
        defaults={key: [value] for key, value in _DEFAULTS.items()},
        flags={
            # With "safe" no limit ever ends a job that is running.
            "AccountingStorageEnforce": ["associations", "limits", "qos", "safe"],
            # For jobs that use sbatch's own --signal.
            "SlurmctldParameters": ["preempt_send_user_signal"],
        },
        partition_defaults={"TRESBillingWeights": "CPU=1,GRES/gpu=100"},
        default_minutes=_minutes(default),
        debug_minutes=_minutes(debug),
    )


def declared(variables: Variables, testers: Collection[str]) -> Declared:
    """`testers` run the proof and the NCCL tests, which need every GPU."""
    errors: list[str] = []
    result = _declared(variables, testers, errors)
    raise_if_any(dict.fromkeys(errors))
    return result


def storage_keys(variables: Variables, address: str) -> dict[str, str]:
    """Return the keys of slurm.conf with which sacctmgr finds slurmdbd."""
    own = conf_values("", variables["slurm_conf_extra"], [])
    pattern = re.compile("AccountingStorage(Host|Port|Pass|Parameters)", re.IGNORECASE)
    keys = {key: values[-1] for key, values in own.items() if values and pattern.fullmatch(key)}
    return {"AccountingStorageType": "accounting_storage/slurmdbd", "AccountingStorageHost": address, **keys}


def check_users(variables: Variables, accounting: Accounting) -> list[str]:
    """Return warnings of users whom nobody has heard of, and refuse a new one who is a declared user misspelt.

    Slurm takes any name, and the user who was meant would lose the account.
    """
    people = [user["name"] for user in variables.get("gpuyard_users") or []]
    known = {*people, *accounting.local_users, PROOF_USER}
    in_slurm = {key.split()[1] for key in (*(accounting.records or ()), *accounting.made) if key.startswith("member ")}
    errors, unknown = [], []
    for key in ("accounts", "qos"):
        for where, _, entry in _entries(key, variables[_WHERE][key], []):
            for user in (user for user in entry["users"] or [] if user not in known):
                nearest = [] if user in in_slurm else difflib.get_close_matches(user, people, 1, 0.75)
                if nearest:
                    errors.append(
                        f"{where}.users: {user} is not in gpuyard_users, but {nearest[0]} is. Is it misspelt?"
                    )
                else:
                    unknown.append(user)
    if accounting.has_directory:
        # It may have them all. The run asks it once the accounts are made.
        return errors
    advice = "The controller has no such user either: correct the name, or declare it."
    raise_if_any([f"{error} {advice}" for error in dict.fromkeys(errors)])
    names = ", ".join(dict.fromkeys(unknown))
    return [f"{_WHERE}: neither gpuyard_users nor the controller has the user {names}."] if unknown else []


def _declared(variables: Variables, testers: Collection[str], errors: list[str]) -> Declared:
    given = variables[_WHERE]
    records, grants = _qos(variables, errors)
    usual = [name for name in (NORMAL, _PREEMPTIBLE) if f"qos {name}" in records]
    people = {user["name"]: user.get("state") != "absent" for user in variables.get("gpuyard_users") or []}
    for where, name, account in _entries("accounts", given["accounts"], errors):
        if "root" in (name, *(account["users"] or [])):
            errors.append(f'{where}: the account and the user "root" are Slurm\'s own. Leave them out.')
        allowed = account["qos"] or usual
        errors += [f'{where}.qos: "{qos}" is not under {_WHERE}.qos.' for qos in allowed if f"qos {qos}" not in records]
        records[f"account {name}"] = _numbers(where, account, {"shares": "Fairshare", "gpus": ACCOUNT_GPUS}, errors)
        for user in account["users"] or []:
            if people.get(_name(f"{where}.users", user, errors), True):
                records[f"member {user} {name}"] = _member(allowed)
                records.setdefault(f"user {user}", {"DefaultAccount": name})
    present = [_name("gpuyard_users", name, errors) for name, there in people.items() if there]
    others = {user: _member(usual) for user in (*present, *grants) if people.get(user, True)}
    if PROOF_USER in testers:
        # An account of its own, so that no researchers' share pays for the tests.
        records |= {f"account {PROOF_USER}": {}, f"user {PROOF_USER}": {"DefaultAccount": PROOF_USER}}
        records[f"member {PROOF_USER} {PROOF_USER}"] = _member([UNCAPPED, NORMAL])
    for user in sorted({"root", *testers}):
        grants.setdefault(_name("gpuyard_verify_user or gpuyard_nccl_user", user, errors), []).append(UNCAPPED)
        others.setdefault(user, _member([UNCAPPED, NORMAL]))
    records["member root root"] = _member([UNCAPPED, NORMAL])
    others = {user: fields for user, fields in others.items() if f"user {user}" not in records and user != "root"}
    return Declared(records, others, grants)


def _qos(variables: Variables, errors: list[str]) -> tuple[Records, dict[str, list[str]]]:
    """Return each QOS, and for each user those that name the user."""
    given = variables[_WHERE]
    own = {key.lower(): value for key, value in conf_values("", variables["slurm_conf_extra"], []).items()}
    preempts = own.get("preempttype", ["preempt/qos"]) == ["preempt/qos"]
    records: Records = {f"qos {name}": {} for name in (NORMAL, UNCAPPED, *[_PREEMPTIBLE] * preempts)}
    records[f"qos {NORMAL}"] = _numbers(_WHERE, given, {"gpus_per_user": USER_GPUS}, errors)
    yielding = {_PREEMPTIBLE: _GRACE_SECONDS} if preempts else {}
    grants: dict[str, list[str]] = {}
    for where, name, qos in _entries("qos", given["qos"], errors):
        fields = records.setdefault(f"qos {name}", {})
        fields |= _numbers(where, qos, {"gpus_per_user": USER_GPUS, "priority": "Priority"}, errors)
        if limit := _seconds(f"{where}.max_time", qos["max_time"], errors):
            fields["MaxWall"] = str(_minutes(limit))
        if qos["preemptible"] or (qos["preemptible"] is None and name == _PREEMPTIBLE):
            grace = _seconds(f"{where}.grace_time", qos["grace_time"], errors)
            yielding[name] = _GRACE_SECONDS if grace is None else grace
            if not preempts:
                errors.append(f"{where} is preemptible, but slurm_conf_extra has another PreemptType. Keep one.")
        elif name == _PREEMPTIBLE or qos["grace_time"] is not None:
            errors.append(f'{where}: a grace_time, and the name "{_PREEMPTIBLE}", need preemptible: true.')
        if name == UNCAPPED and (fields or name in yielding):
            errors.append(f'{where}: the proof runs in "{UNCAPPED}", so it takes only users. Declare another QOS.')
        for user in qos["users"] or []:
            grants.setdefault(_name(f"{where}.users", user, errors), []).append(name)
    for key, fields in records.items():
        name = key.split()[1]
        if USER_GPUS in fields or "MaxWall" in fields:
            fields["Flags+=DenyOnLimit"] = ""
        if yielding.get(name):
            fields["GraceTime"] = str(yielding[name])
        if name not in yielding and name != UNCAPPED:
            fields |= {f"Preempt+={other}": "" for other in yielding}
    return records, grants


def _entries(key: str, given: list[dict[str, Any]] | None, errors: list[str]) -> list[tuple[str, str, dict[str, Any]]]:
    entries: list[tuple[str, str, dict[str, Any]]] = []
    for index, entry in enumerate(given or []):
        where = f"{_WHERE}.{key}[{index}]"
        if any(name == entry["name"] for _, name, _ in entries):
            errors.append(f'{where}.name: "{entry["name"]}" is given twice. Keep one.')
        entries.append((where, _name(f"{where}.name", entry["name"], errors), entry))
    return entries


def _member(allowed: list[str]) -> Fields:
    return {**{f"QOS+={name}": "" for name in allowed}, "DefaultQOS": allowed[0]}


def _name(where: str, name: str, errors: list[str]) -> str:
    # slurmdbd turns names into lower case, and takes a number for an id.
    if re.fullmatch(r"[a-z_][a-z0-9_.@-]{0,63}", name):
        return name
    errors.append(f'{where}: found "{name}". Slurm\'s accounting takes a small letter, then those, digits and _.@-')
    return "_"


def _numbers(where: str, given: Mapping[str, Any], names: Mapping[str, str], errors: list[str]) -> Fields:
    numbers = {key: given[key] for key in names if given[key] is not None}
    for key, number in numbers.items():
        if isinstance(number, bool) or not 0 <= number <= 1_000_000:
            errors.append(f"{where}.{key}: found {number}. Give a number from 0 to 1000000, or leave it out.")
    return {names[key]: str(number) for key, number in numbers.items()}


def _seconds(where: str, given: object, errors: list[str]) -> int | None:
    if given is None:
        return None
    text = str(given).strip()
    # A bare number other than 0 may be YAML's reading of 12:00:00.
    found = None if text.isdigit() and text != "0" else durations.slurm_seconds(text)
    if found is None:
        found = durations.unit_seconds(text)
    if found is None or found > 365 * 86400:
        errors.append(f'{where}: found {given}. Give up to a year, with a unit: 30m, 4h, 2d. Quote a "12:00:00".')
    return found


def _minutes(count: int | None) -> int:
    return -(-(count or 0) // 60)
