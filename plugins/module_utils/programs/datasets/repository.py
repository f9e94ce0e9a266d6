"""Check out a git repository with its submodules, once for each commit."""

from __future__ import annotations

import os
import re
import shlex
import shutil
import subprocess
import tempfile
from collections.abc import Callable, Mapping
from pathlib import Path

from ...common.errors import GpuyardError
from ...images.janitor import janitor
from .logins import explained, private_folder, ssh_program, write

_HTTP = re.compile(r"(?i)(https?)://([^/]+)")
_SSH = re.compile(r"(?i)(?:(?:git\+)?ssh://)?([^/@]+@)?(?:\[([^]]+)\]|([^/:]+))")
# Set inside a hook, they would turn these commands on the user's own repository.
_DROPPED = re.compile(r"GIT_(DIR|WORK_TREE|INDEX_FILE|COMMON_DIR|OBJECT_DIRECTORY|ASKPASS|TRACE.*)|SSH_ASKPASS")


def check_out(url: str, login: Mapping[str, str], cache: Path, log: Callable[[str], None]) -> str:
    """Return the commit, which is the checkout's name in `cache`, or "" where there is no git."""
    if not shutil.which("git"):
        return ""
    with private_folder() as folder:
        variables = {name: value for name, value in os.environ.items() if not _DROPPED.fullmatch(name)}
        variables.update(GIT_TERMINAL_PROMPT="0", LC_ALL="C")
        settings = ["http.lowSpeedLimit=1", "http.lowSpeedTime=120", "clone.defaultRemoteName=origin"]
        host, for_ssh = "", {}
        if http := _HTTP.match(url):
            settings += _helper(folder, http[0], login)
            if login.get("password") and http[1].lower() == "http":
                log(f"Warning: the password for {url} travels unencrypted. Use https.")
        elif ssh := _SSH.match(url):
            host = ssh[2] or ssh[3]
            # A user in the URL, such as git@, is the one that the server expects.
            for_ssh = {
                key: value for key, value in login.items() if key != "port" and not (ssh[1] and key == "username")
            }
        variables.update(GIT_SSH_COMMAND=shlex.quote(ssh_program(folder, for_ssh, host)), GIT_SSH_VARIANT="ssh")

        def git(*arguments: str) -> str:
            argv = ["git", *(word for setting in settings for word in ("-c", setting)), *arguments]
            done = subprocess.run(
                argv, stdin=subprocess.DEVNULL, capture_output=True, errors="replace", env=variables, umask=0o022
            )
            if done.returncode != 0:
                raise GpuyardError(explained(done.stderr, login))
            return done.stdout

        head = re.search(r"(?m)^([0-9a-f]{40,64})\tHEAD$", git("ls-remote", "--", url, "HEAD"))
        if not head:
            raise GpuyardError("it has no default branch with a commit")
        if (cache / head[1]).is_dir():
            return head[1]
        cache.mkdir(0o700, parents=True, exist_ok=True)
        new = Path(tempfile.mkdtemp(prefix=".new-", dir=cache))
        with janitor([new]):
            git("clone", "--quiet", "--recurse-submodules", "--", url, f"{new}/tree")
            commit = git("-C", f"{new}/tree", "rev-parse", "HEAD").strip()
            try:
                (new / "tree").rename(cache / commit)
            except OSError:
                # Another run may have got there first.
                if not (cache / commit).is_dir():
                    raise
        return commit


def _helper(folder: Path, origin: str, login: Mapping[str, str]) -> list[str]:
    """Return git's options for a credential helper that serves only the repository's own scheme, host and port."""
    if not (login.get("username") or login.get("password")):
        return []
    user, password = login.get("username") or "git", login.get("password", "")
    if re.search(r"[\r\n]", user + password):
        raise GpuyardError("the user name or password has a line break")
    answer = write(folder / "answer", f"username={user}\npassword={password}\n")
    # The empty value turns the user's own helpers off, which would store the password.
    return [
        f"credential.{origin}.helper=",
        f'credential.{origin}.helper=!f() {{ [ "$1" != get ] || cat {answer}; }}; f',
    ]
