"""Read a host's accounts, and make them as declared."""

from __future__ import annotations

import contextlib
import grp
import json
import os
import pwd
import shlex
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ...common import versioned
from ...common.errors import GpuyardError, raise_if_any
from ...common.process import output_of
from ..host import files
from ..host.survey import Survey
from . import homes, keys, messages
from .layout import RECORD
from .plan import Account, Group, Host, Plan, plan_for

_FORMAT = 1


def with_users(survey: Survey, desired: Mapping[str, Any]) -> Survey:
    plan = _plan(desired, read_host(desired))
    return survey.plus(faults=plan.faults, steps=messages.steps(plan, keys.read()), removals=messages.removals(plan))


def apply(desired: Mapping[str, Any], check_mode: bool) -> dict[str, Any]:
    host = read_host(desired)
    plan = _plan(desired, host)
    raise_if_any(plan.faults)
    if not check_mode:
        if plan.commands:
            # First, so that a run which is cut short forgets nothing that it gave.
            _keep(_both(host.record, plan.record))
        for command in plan.commands:
            output_of(command)
    diff = [{"prepared": "\n".join(map(shlex.join, plan.commands))}] if plan.commands else []
    rekeyed = []
    if plan.keys is not None:
        diff += keys.diff(keys.read(), plan.keys)
        rekeyed = keys.put(plan.keys, check_mode)
    if not check_mode:
        _keep(plan.record)
    made, homeless, notes = homes.make(plan.accounts, check_mode)
    done = [*map(" ".join, plan.commands), *rekeyed, *made]
    changed = bool(done or plan.leavers)
    return {"changed": changed, "done": done, "diff": diff, "homeless": homeless, "notes": [*plan.warnings, *notes]}


def logged_in_as() -> set[str]:
    """Who became root to run this."""
    names = {os.environ.get("SUDO_USER", "root")}
    with contextlib.suppress(KeyError, ValueError, OverflowError):
        names.add(pwd.getpwuid(int(files.read_text(Path("/proc/self/loginuid")) or "")).pw_name)
    return names


def read_host(desired: Mapping[str, Any]) -> Host:
    """Asks for each name and id that matters, since a directory may refuse to list everyone."""
    record = _record()
    local_users, local_groups, shadow = _table("passwd"), _table("group"), _table("shadow")
    ids = [user["uid"] for user in desired["users"]]
    names = [*(user["name"] for user in desired["users"]), *record]
    joined = [group for each in (*desired["users"], *record.values()) for group in each["groups"]]
    users, groups = {}, {}
    for key in (*names, *ids):
        with contextlib.suppress(KeyError):
            user = pwd.getpwnam(key) if isinstance(key, str) else pwd.getpwuid(key)
            end = "".join(shadow.get(user.pw_name, [])[7:8])
            expired = end.isdigit() and 0 < int(end) <= time.time() / 86400
            local = user.pw_name in local_users
            users[user.pw_name] = Account(user.pw_uid, user.pw_gid, user.pw_dir, user.pw_shell, local, expired)
    for key in dict.fromkeys((*names, *joined, *desired["groups"], *ids, *desired["groups"].values())):
        with contextlib.suppress(KeyError):
            group = grp.getgrnam(key) if isinstance(key, str) else grp.getgrgid(key)
            groups[group.gr_name] = Group(group.gr_gid, group.gr_mem, group.gr_name in local_groups)
    return Host(users, groups, record, logged_in_as())


def _plan(desired: Mapping[str, Any], host: Host) -> Plan:
    plan = plan_for(desired, host)
    for user in desired["users"]:
        if user["name"] in plan.accounts and user["shell"] and not os.access(user["shell"], os.X_OK):
            plan.faults.append(f"gpuyard_users: the shell {user['shell']} of {user['name']} is absent. Install it.")
    return plan


def _table(name: str) -> dict[str, list[str]]:
    rows = (line.split(":") for line in (files.read_text(Path("/etc", name)) or "").splitlines())
    return {row[0]: row for row in rows}


def _record() -> dict[str, Any]:
    try:
        kept = versioned.loads(files.read_text(RECORD) or '{"format": 1, "users": {}}', _FORMAT, RECORD)
        return dict(kept["users"])
    except (ValueError, KeyError, TypeError):
        raise GpuyardError(f"{RECORD}: it is damaged. Copy it from another host, or remove it.") from None


def _both(old: Mapping[str, Any], new: Mapping[str, Any]) -> dict[str, Any]:
    merged = {**old, **new}
    for name in old.keys() & new.keys():
        groups = sorted({*old[name]["groups"], *new[name]["groups"]})
        merged[name] = {**new[name], "groups": groups, "locked": old[name]["locked"] or new[name]["locked"]}
    return merged


def _keep(record: Mapping[str, Any]) -> None:
    files.put({str(RECORD): json.dumps({"format": _FORMAT, "users": record}, sort_keys=True)})
