"""A host's plan for its users in words. Hosts that change alike get equal phrases, which the run's plan merges."""

from __future__ import annotations

import base64
import hashlib
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence

from ...common.listing import MANY, listed
from .plan import Plan

_LEAVER = "the user {}, whose pending jobs are then held."


def steps(plan: Plan, keys_now: Mapping[str, Sequence[str]]) -> list[str]:
    """`keys_now` has the lines of each user's file of declared keys."""
    groups = [f"{name} (gid {gid})" for name, gid in plan.new_groups.items()]
    found = [f"add the group{'s' * (len(groups) > 1)} {listed(groups)}."] if groups else []
    keys = plan.keys if plan.keys is not None else keys_now
    details = {
        name: ", ".join([*plan.details.get(name, ()), *_key_changes(keys_now.get(name, ()), keys.get(name, ()))])
        for name in sorted({*plan.details, *keys, *keys_now})
    }
    if len(plan.new_users) > MANY:
        found.append(f"add the users {listed(plan.new_users)}. --diff shows each, with groups and keys.")
    else:
        found += [f"add the user {name}: {details[name]}." for name in plan.new_users]
    alike: dict[str, list[str]] = {}
    for name, text in details.items():
        if text and name not in plan.new_users:
            alike.setdefault(text, []).append(name)
    return found + [
        f"change the user{'s' * (len(names) > 1)} {', '.join(names)}: {text}." for text, names in alike.items()
    ]


def removals(plan: Plan) -> list[str]:
    return [
        *map(_LEAVER.format, plan.leavers),
        *(f"the keys and groups that gpuyard gave to {name}." for name in plan.released),
    ]


def leavers_in(phrases: Iterable[str]) -> set[str]:
    """Return the users whom a survey's removals remove."""
    pattern = re.compile(r"(\S+)".join(map(re.escape, _LEAVER.split("{}"))))
    return {found[1] for found in map(pattern.fullmatch, phrases) if found}


def key_name(line: str) -> str:
    """Return the comment and the fingerprint of a line of authorized_keys, as `ssh-keygen -l` gives them."""
    found = re.search(r"(?:^|\s)(?:ssh|ecdsa|sk)-\S+\s+(AAAA[A-Za-z0-9+/]*=*)(?:\s+(.*))?$", line)
    try:
        digest = hashlib.sha256(base64.b64decode(found[1])).digest() if found else b""
    except ValueError:
        digest = b""
    if not found or not digest:
        return "that cannot be read"
    fingerprint = "SHA256:" + base64.b64encode(digest).decode().rstrip("=")
    comment = "".join(filter(str.isprintable, found[2] or ""))[:80]
    return f'"{comment}" ({fingerprint})' if comment else fingerprint


def _key_changes(old: Sequence[str], new: Sequence[str]) -> Iterator[str]:
    added = dict.fromkeys(key_name(line) for line in new if line not in old)
    removed = dict.fromkeys(key_name(line) for line in old if line not in new)
    yield from (f"{'change the options of' if name in removed else 'add'} the key {name}" for name in added)
    yield from (f"remove the key {name}" for name in removed if name not in added)
