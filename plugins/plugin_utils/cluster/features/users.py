"""Users with the same ids and SSH keys on every host."""

import base64
import re
from collections.abc import Iterator, Mapping
from typing import Any

from ....module_utils.cluster.users.layout import KEYS, RECORD, SSHD_CONFIG, SSHD_DROP_IN
from ....module_utils.common.errors import raise_if_any
from .feature import Place, Variables

_NAME = r"[a-z_][a-z0-9_.-]{0,31}"
_PATH = r"(/[A-Za-z0-9_][A-Za-z0-9_.+-]*)+"
# Slurm's user, the proof's, nobody, and -1 in 16 bits.
_RESERVED = (64030, 64039, 65534, 65535)


def for_host(variables: Variables, place: Place) -> dict[str, Any] | None:
    if variables["gpuyard_users"] is None and not variables["gpuyard_groups"]:
        return None
    users, groups = declared(variables), _groups(variables)
    homes = (variables.get("gpuyard_shared_home_path") or "/home").rstrip("/")
    errors = list(_faults(users, groups))
    if not re.fullmatch(_PATH, homes):
        errors.append(f'gpuyard_shared_home_path: found "{homes}". Give a full path with no spaces, such as /home.')
    raise_if_any(errors)
    if place.baking:
        return None
    keys = [f"{KEYS}/{user['name']}" for user in users]
    return {
        "desired": {
            "users": users,
            "groups": groups,
            "homes": homes,
            "groups_only": variables["gpuyard_users"] is None,
        },
        "watched": ["/etc/passwd", "/etc/group", *map(str, (RECORD, SSHD_CONFIG, SSHD_DROP_IN, KEYS)), *keys],
    }


def declared(variables: Variables) -> list[dict[str, Any]]:
    """Each has name, uid, groups, ssh_keys, shell and state."""
    return [
        {
            **user,
            "groups": sorted(set(user["groups"] or ()) - {user["name"]}),
            "ssh_keys": _key_lines(user["ssh_keys"] or []),
        }
        for user in variables["gpuyard_users"] or ()
    ]


def _key_lines(given: object) -> list[str]:
    """An entry may be a whole file of keys. Ansible's own type for lists would split one text at its commas."""
    entries = given if isinstance(given, list) else [given]
    lines = (line.strip() for entry in entries for line in str(entry).splitlines())
    return [line for line in lines if line and not line.startswith("#")]


def _groups(variables: Variables) -> dict[str, Any]:
    given = variables["gpuyard_groups"] or {}
    return {name: int(gid) if re.fullmatch("[0-9]+", str(gid)) else gid for name, gid in given.items()}


def _faults(users: list[dict[str, Any]], groups: Mapping[str, Any]) -> Iterator[str]:
    taken: dict[object, str] = {}
    # Each user has a group of the same name and number, so the two share one space.
    claims = [(f"gpuyard_users[{index}]", user["name"], user["uid"]) for index, user in enumerate(users)]
    for where, name, number in (*claims, *((f"gpuyard_groups.{name}", name, gid) for name, gid in groups.items())):
        if not re.fullmatch(_NAME, name):
            yield f'{where}: found the name "{name}". Give up to 32 of a-z, 0-9, "_", "." and "-", a letter first.'
        if not isinstance(number, int) or not 1000 <= number < 2**31 or number in _RESERVED:
            yield f"{where}: found the id {number}. Give one from 1000 to {2**31 - 1}, but none of {_RESERVED}."
            continue
        for kind, value in (("name", name), ("id", number)):
            if taken.setdefault(value, where) != where:
                yield f"{where}: the {kind} {value} is also that of {taken[value]}. Give each its own."
    for (where, _, _), user in zip(claims, users, strict=True):
        if user["shell"] is not None and not re.fullmatch(_PATH, user["shell"]):
            yield f'{where}.shell: found "{user["shell"]}". Give a full path, such as /bin/bash.'
        for group in user["groups"]:
            if not re.fullmatch(_NAME, group, re.IGNORECASE):
                yield f'{where}.groups: "{group}" is no name of a group. Correct it.'
        # The text is never shown: it may be a private key.
        if any("PRIVATE KEY-" in line for line in user["ssh_keys"]):
            yield f"{where}.ssh_keys: found a private key. Give the text of the .pub file, and replace that key."
            continue
        for number, line in enumerate(user["ssh_keys"], 1):
            if not _is_public_key(line):
                yield f"{where}.ssh_keys: key {number} is no whole public key. Give the text of the .pub file."


def _is_public_key(line: str) -> bool:
    """Options may come first. The key is a row of counted fields, of which the first repeats its type."""
    for kind, encoded in re.findall(r"(?:^|\s)((?:ssh|ecdsa|sk)-\S+)\s+(AAAA\S+)", line):
        try:
            rest = base64.b64decode(encoded, validate=True)
        except ValueError:
            continue
        fields = []
        while len(rest) >= (end := 4 + int.from_bytes(rest[:4], "big")):
            fields.append(rest[4:end])
            rest = rest[end:]
        if not rest and len(fields) > 1 and fields[0] == kind.encode():
            return True
    return False
