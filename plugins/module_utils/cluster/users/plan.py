"""From the declared users and a host's accounts to refusals, or to commands. Pure."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Account:
    uid: int
    gid: int
    home: str = ""
    shell: str = "/bin/bash"
    # False where LDAP or another source provides it.
    local: bool = True
    expired: bool = False


@dataclass(frozen=True)
class Group:
    gid: int
    members: Sequence[str] = ()
    local: bool = True


@dataclass(frozen=True)
class Host:
    users: Mapping[str, Account] = field(default_factory=dict)
    groups: Mapping[str, Group] = field(default_factory=dict)
    # For each user that gpuyard manages: whether it "made" or "locked" them, and the "groups" and "keys" it gave.
    # A removed user whose account the admin had locked has "left".
    record: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    # Whom Ansible logged in as.
    admins: Collection[str] = ()


@dataclass
class Plan:
    faults: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    commands: list[list[str]] = field(default_factory=list)
    record: dict[str, dict[str, Any]] = field(default_factory=dict)
    # Of the users who may log in.
    accounts: dict[str, Account] = field(default_factory=dict)
    # Their keys, or None where the keys are left as they are.
    keys: dict[str, list[str]] | None = None
    # For the plan in words: each new group's gid, the new users, and what the commands do to each user.
    new_groups: dict[str, int] = field(default_factory=dict)
    new_users: list[str] = field(default_factory=list)
    details: dict[str, list[str]] = field(default_factory=dict)
    # Users whom this run removes, and those who only lose what gpuyard gave them.
    leavers: list[str] = field(default_factory=list)
    released: list[str] = field(default_factory=list)

    def change(self, user: str, detail: str, command: list[str]) -> None:
        self.details.setdefault(user, []).append(detail)
        self.commands.append(command)


def plan_for(desired: Mapping[str, Any], host: Host) -> Plan:
    plan = Plan()
    for name, gid in desired["groups"].items():
        _group(name, gid, "gpuyard_groups", host, plan)
        if name not in host.groups:
            plan.new_groups[name] = gid
    if desired.get("groups_only"):
        # Only an empty list says that nobody is to be left.
        plan.record = {name: dict(kept) for name, kept in host.record.items()}
        return plan
    present = [user for user in desired["users"] if user["state"] == "present"]
    ours = [user for user in present if _admit(user, desired["homes"], host, plan)]
    coming = {*desired["groups"], *(user["name"] for user in ours)}
    for user in ours:
        _equip(user, coming, host, plan)
    plan.keys = {user["name"]: user["ssh_keys"] for user in ours}
    absent = {user["name"]: user["uid"] for user in desired["users"] if user["state"] == "absent"}
    for name in sorted({*absent, *host.record} - {user["name"] for user in present}):
        _dismiss(name, absent.get(name), host, plan)
    return plan


def _group(name: str, gid: int, where: str, host: Host, plan: Plan) -> None:
    other = next((each for each, group in host.groups.items() if group.gid == gid), None)
    if name in host.groups:
        if host.groups[name].gid != gid:
            plan.faults.append(
                f"{where}: the group {name} has the gid {host.groups[name].gid} here, not {gid}. "
                "gpuyard changes no id: declare that one, or renumber the group and its files."
            )
    elif other:
        plan.faults.append(f"{where}: the gid {gid} of {name} is that of the group {other} here. Choose another.")
    else:
        plan.commands.append(["groupadd", "--gid", str(gid), name])


def _admit(user: Mapping[str, Any], homes: str, host: Host, plan: Plan) -> bool:
    """Return whether the account is gpuyard's to look after."""
    name, uid = user["name"], user["uid"]
    found = host.users.get(name)
    other = next((each for each, account in host.users.items() if account.uid == uid and each != name), None)
    if found and found.uid != uid:
        plan.faults.append(_other_uid(name, found.uid, uid))
    elif found and not found.local:
        plan.warnings.append(f"{name} comes from the site's directory, so its groups, keys and home are left alone.")
    elif other:
        plan.faults.append(f"gpuyard_users: the uid {uid} of {name} is that of {other} here. Choose another.")
    elif found and found.gid != uid:
        plan.faults.append(
            f"gpuyard_users: the first group of {name} has the gid {found.gid} here, not {uid}. "
            "gpuyard changes no id: renumber it and its files, or leave this user out."
        )
    else:
        if not found:
            _group(name, uid, "gpuyard_users", host, plan)
            found = Account(uid, uid, f"{homes}/{name}", user["shell"] or Account.shell)
            ids = ["--uid", str(uid), "--gid", str(uid), "--no-log-init"]
            home = ["--no-create-home", "--home-dir", found.home]
            # No password matches "*". The default, "!", also makes an sshd without PAM refuse keys.
            command = ["useradd", *ids, *home, "--shell", found.shell, "--password", "*", name]
            plan.change(name, f"uid {uid}, shell {found.shell}", command)
            plan.new_users.append(name)
        plan.accounts[name] = found
    return name in plan.accounts


def _equip(user: Mapping[str, Any], coming: Collection[str], host: Host, plan: Plan) -> None:
    name = user["name"]
    account, kept = plan.accounts[name], host.record.get(name, {})
    if user["shell"] not in (None, account.shell):
        plan.change(name, f"shell {user['shell']} (was {account.shell})", ["usermod", "--shell", user["shell"], name])
    # An account that the admin has locked stays so.
    if account.expired and kept.get("locked"):
        plan.change(name, "open the expired account again", ["usermod", "--expiredate", "", name])
    given = [group for group in kept.get("groups", ()) if group in user["groups"]]
    for group in user["groups"]:
        found = host.groups.get(group)
        if found and name in found.members:
            continue
        if found and not found.local:
            plan.faults.append(f"gpuyard_users: the group {group} comes from the site's directory. Add {name} there.")
        elif not found and group not in coming:
            plan.faults.append(f"gpuyard_users: there is no group {group} for {name} here. Add it to gpuyard_groups.")
        else:
            plan.change(name, f"join the group {group}", ["gpasswd", "--add", name, group])
            given.append(group)
    _leave_groups(name, user["groups"], host, plan)
    if name in host.admins and kept.get("keys") and not _key_bodies(kept["keys"]) & _key_bodies(user["ssh_keys"]):
        plan.faults.append(
            f"gpuyard_users: Ansible logs in as {name}, who would lose every key at once. "
            "Add the new key in one run, and remove the old one in the next."
        )
    if name in host.admins:
        _keep_admin_in(user, kept.get("groups", ()), plan)
    made = name not in host.users or kept.get("made", False)
    plan.record[name] = {"made": made, "locked": False, "groups": sorted(set(given)), "keys": user["ssh_keys"]}


def _keep_admin_in(user: Mapping[str, Any], given: Collection[str], plan: Plan) -> None:
    who = f"gpuyard_users: Ansible logs in as {user['name']}"
    if (user["shell"] or "").endswith(("/nologin", "/false")):
        plan.faults.append(f"{who}, and the shell {user['shell']} allows no login. Run as another admin.")
    for group in ("sudo", "wheel"):
        if group in given and group not in user["groups"]:
            plan.faults.append(f"{who}, who may need the group {group} to become root. Run as another admin.")


def _dismiss(name: str, uid: int | None, host: Host, plan: Plan) -> None:
    """`uid` is None for a user who was dropped from the list. The account stays, so that its id is never reused."""
    found, kept = host.users.get(name), host.record.get(name, {})
    if not found:
        return
    if uid not in (None, found.uid):
        plan.faults.append(_other_uid(name, found.uid, uid))
    elif not found.local:
        plan.warnings.append(f"{name} comes from the site's directory and can still log in. Remove the user there.")
        if uid is not None:
            # On record, so that the user's jobs are held once and not on every run.
            plan.record[name] = {"made": False, "locked": False, "groups": [], "keys": []}
            if kept != plan.record[name]:
                plan.leavers.append(name)
    elif name in host.admins:
        plan.faults.append(f"gpuyard_users: Ansible logs in as {name}, so this run cannot remove that user.")
    else:
        _leave_groups(name, (), host, plan)
        # An account that was there before gpuyard is closed only on the admin's word.
        closes = uid is not None or kept.get("made") or kept.get("locked")
        if closes:
            if not found.expired:
                plan.change(name, "expire the account", ["usermod", "--expiredate", "1", name])
            locked = not found.expired or kept.get("locked", False)
            plan.record[name] = {"made": kept.get("made", False), "locked": locked, "groups": [], "keys": []}
            if not locked:
                plan.record[name]["left"] = True
        # An admin may have expired the account first, and its pending jobs would still start.
        leaves_now = closes and not (kept.get("locked") or kept.get("left"))
        if leaves_now or name in plan.details or kept.get("keys"):
            (plan.leavers if closes else plan.released).append(name)


def _leave_groups(name: str, wanted: Collection[str], host: Host, plan: Plan) -> None:
    for group in host.record.get(name, {}).get("groups", ()):
        if group not in wanted and group in host.groups and name in host.groups[group].members:
            plan.change(name, f"leave the group {group}", ["gpasswd", "--delete", name, group])


def _key_bodies(lines: Sequence[str]) -> set[str]:
    return {word for line in lines for word in line.split() if word.startswith("AAAA")}


def _other_uid(name: str, found: int, declared: int | None) -> str:
    return (
        f"gpuyard_users: {name} has the uid {found} here, not {declared}. "
        "gpuyard changes no id: declare that one, or renumber the user and their files."
    )
