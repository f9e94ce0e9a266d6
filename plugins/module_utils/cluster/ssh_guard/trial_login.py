"""Log in to this host through its own sshd and PAM, as an ordinary user with a throw-away key."""

from __future__ import annotations

import contextlib
import os
import pwd
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path

from ...common.errors import GpuyardError
from ...common.process import Outcome, output_of, run
from ..host import files
from ..users.keys import reload_sshd, sshd_setting, sshd_settings
from ..users.layout import SSHD_CONFIG, TRIAL_DROP_IN, TRIAL_KEY
from .guard import remove_trial_key

_LOOPBACK = {"0.0.0.0": "127.0.0.1", "::": "::1"}
_OPTIONS = (
    *("IdentitiesOnly=yes", "IdentityAgent=none", "StrictHostKeyChecking=no", "UserKnownHostsFile=/dev/null"),
    # sshd listens anew after a reload, which takes a moment.
    *("GlobalKnownHostsFile=/dev/null", "ConnectionAttempts=10"),
)


@contextlib.contextmanager
def logins(user: str) -> Iterator[Callable[[], Outcome]]:
    """Yield a function that logs in, and whose output is the login's /proc/self/cgroup.

    It uses SFTP, which passes through PAM as any login does, and needs no shell: the proof's user has none.
    """
    # sshd names IPv6 also where the host has none.
    listening, _, port = min(sshd_settings("listenaddress"), key=lambda row: "[" in row[0])[0].rpartition(":")
    address = _LOOPBACK.get(listening.strip("[]"), listening.strip("[]"))
    with tempfile.TemporaryDirectory(prefix="gpuyard-") as folder, _with_shell(user):
        key, fetched = Path(folder, "key"), Path(folder, "cgroup")

        def log_in() -> Outcome:
            fetched.unlink(missing_ok=True)
            options = ["-F", "/dev/null", "-P", port, "-i", str(key), *(f"-o{each}" for each in _OPTIONS)]
            command = ["sftp", "-b", "-", *options, f"{user}@[{address}]"]
            for _ in range(3):
                outcome = run(command, timeout=30, stdin=f"@get /proc/self/cgroup {fetched}\n")
                # A reload drops a connection that sshd has not yet accepted.
                if "kex_exchange_identification" not in outcome.stderr:
                    break
            return replace(outcome, stdout=files.read_text(fetched) or "")

        output_of(["ssh-keygen", "-q", "-t", "ecdsa", "-N", "", "-C", "gpuyard-trial", "-f", str(key)])
        try:
            files.write(TRIAL_KEY, f"restrict {key.with_suffix('.pub').read_text()}")
            files.write(TRIAL_DROP_IN, drop_in(user, address))
            if sshd_setting("authorizedkeysfile", user, address) != [str(TRIAL_KEY)]:
                include = f'"Include {TRIAL_DROP_IN.parent}/*.conf"'
                raise GpuyardError(f"sshd would not read the trial's key. Begin {SSHD_CONFIG} with {include}.")
            reload_sshd()
            yield log_in
        finally:
            remove_trial_key()


@contextlib.contextmanager
def _with_shell(user: str) -> Iterator[None]:
    """sshd refuses a user whose shell does not exist, and a small Debian 13 has no nologin."""
    shell = Path(pwd.getpwnam(user).pw_shell)
    with contextlib.ExitStack() as undo:
        if shell.name == "nologin" and not os.path.lexists(shell):
            shell.symlink_to("/bin/false")
            undo.callback(shell.unlink)
        yield


def drop_in(user: str, address: str) -> str:
    """Return sshd's settings for that user's logins from this host, which a site's list of users would refuse."""
    return f"""{files.MARK}
Match User {user} Address {address}
    AuthorizedKeysFile {TRIAL_KEY}
    AuthenticationMethods publickey
    PubkeyAuthentication yes
    AllowUsers {user}
    AllowGroups *
    ForceCommand internal-sftp -R
"""
