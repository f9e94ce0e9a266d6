"""sshd's PAM file with the guard, and without it again. Pure."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Sequence

from ...common.errors import GpuyardError
from ..host.files import MARK

COPY = "gpuyard-sshd-"
_BEGIN, _END = "# BEGIN gpuyard's SSH guard\n", "# END gpuyard's SSH guard\n"
# Only a guard that has passed that trial is kept with this line.
ADOPTS = "# An ordinary user's login was adopted into a job here.\n"
_WAS = "# Before gpuyard's SSH guard: "
_INCLUDE = re.compile(r"(\s*(?:@include|-?session\s+(?:include|substack))\s+)([\w.-]+)\s*(?:#.*)?", re.IGNORECASE)
_SYSTEMD = re.compile(r"\s*-?session\s[^#]*\bpam_systemd\.so\b", re.IGNORECASE)

Read = Callable[[str], str]


def guarded(read: Read, node: str, users: Collection[str], groups: Sequence[str]) -> dict[str, str]:
    """Return sshd's file, and the copies that it now includes. `read` gives a file of /etc/pam.d by name."""
    text = unguarded(read("sshd"))
    if has_sites_guard(text):
        raise GpuyardError(
            "/etc/pam.d/sshd has a pam_slurm line of the site's. Remove it, or set gpuyard_ssh_guard: false."
        )
    exempt = [*(f"= {_word(user)}" for user in sorted(users)), *(f"ingroup {_word(group)}" for group in groups)]
    # First in the file, where no "sufficient" line can cut it off. The exempt only jump over it, so the site's own
    # rules still hold for them.
    block = [
        *(
            f"account [success={len(exempt) - index} default=ignore] pam_succeed_if.so quiet user {test}\n"
            for index, test in enumerate(exempt)
        ),
        f"account required pam_slurm_adopt.so nodename={node} action_adopt_failure=deny action_generic_failure=deny\n",
    ]
    copies: dict[str, str] = {}
    body = _without_systemd(text, read, copies, ("sshd",))
    header = body[: body.find("\n") + 1] if body.startswith("#%PAM") else ""
    return {**copies, "sshd": "".join([header, _BEGIN, ADOPTS, *block, _END, body[len(header) :]])}


def has_sites_guard(text: str) -> bool:
    return bool(re.search(r"^[^#\n]*pam_slurm", unguarded(text), re.MULTILINE))


def unguarded(text: str) -> str:
    text = re.sub(f"(?ms)^{re.escape(_BEGIN)}.*?^{re.escape(_END)}", "", text)
    return re.sub(f"(?m)^{re.escape(_WAS)}(.*)\n.*", r"\1", text)


def _without_systemd(text: str, read: Read, copies: dict[str, str], within: tuple[str, ...]) -> str:
    """pam_systemd would take a login out of the job's cgroup again.

    Other services share the files that name it, and the system regenerates them, so sshd gets copies.
    """
    lines = []
    for line in text.split("\n"):
        include = _INCLUDE.fullmatch(line)
        # A line stays in its place, since others may jump over it by count.
        new = "session optional pam_permit.so" if _SYSTEMD.match(line) else None
        if include and include[2] not in within:
            original = read(include[2])
            copy = _without_systemd(original, read, copies, (*within, include[2]))
            if copy != original:
                copies[COPY + include[2]] = f"{MARK} A copy of {include[2]} for sshd.\n{copy}"
                new = include[1] + COPY + include[2]
        lines += [_WAS + line, new] if new else [line]
    return "\n".join(lines)


def _word(name: str) -> str:
    if re.search(r"[][#\n]", name):
        raise GpuyardError(f'PAM cannot be given the name "{name}". Let Ansible log in as another user.')
    return f"[{name}]" if " " in name else name
