"""Hand a login to ssh or git in private files, so that it is on no command line and in no variable."""

from __future__ import annotations

import contextlib
import os
import shlex
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path

from ...common.errors import GpuyardError
from ...images.janitor import janitor

_ALWAYS = "-oStrictHostKeyChecking=yes -oConnectTimeout=15 -oServerAliveInterval=15 -oForwardAgent=no"


@contextlib.contextmanager
def private_folder() -> Iterator[Path]:
    """Yield a folder for secrets, which is removed even if this process is killed."""
    runs_programs = not os.statvfs(tempfile.gettempdir()).f_flag & getattr(os, "ST_NOEXEC", 0)
    folder = Path(tempfile.mkdtemp(prefix=".gpuyard-login-", dir=None if runs_programs else Path.home()))
    with janitor([folder]):
        yield folder


def write(path: Path, text: str, mode: int = 0o600) -> str:
    """Return the path as a shell word."""
    path.touch(mode)
    path.write_bytes(text.encode(errors="surrogateescape"))
    return shlex.quote(str(path))


def ssh_program(folder: Path, login: Mapping[str, str], host: str) -> str:
    """Return the path of an ssh that checks host keys, never prompts, and uses `login` for `host` alone."""
    options, variables = [], ""
    if login.get("port"):
        options += ["-p", login["port"]]
    if login.get("username"):
        options += ["-l", login["username"]]
    if login.get("host_key"):
        write(folder / "known_hosts", f"given {login['host_key']}\n")
        options += ["-oHostKeyAlias=given", f'-oUserKnownHostsFile="{folder}/known_hosts"', "-oUpdateHostKeys=no"]
    if login.get("ssh_key"):
        write(folder / "key", login["ssh_key"].strip() + "\n")
        options += ["-oIdentitiesOnly=yes", "-i", str(folder / "key")]
    elif login.get("ssh_key_file"):
        if not os.path.isfile(key := Path.home() / os.path.expanduser(login["ssh_key_file"])):
            raise GpuyardError("its ssh_key_file can be read neither where gpuyard runs nor on the target")
        options += ["-oIdentitiesOnly=yes", "-i", str(key)]
    if login.get("password"):
        password = write(folder / "password", login["password"] + "\n")
        askpass = write(folder / "askpass", f"#!/bin/sh\ncat {password}\n", 0o700)
        # Before 8.4, OpenSSH uses the program only with a display and without a terminal.
        variables = f"SSH_ASKPASS={askpass} SSH_ASKPASS_REQUIRE=force DISPLAY=${{DISPLAY:-none}} "
        options += ["-oBatchMode=no", "-oNumberOfPasswordPrompts=1"]
    else:
        options.append("-oBatchMode=yes")
    name = shlex.quote(host)
    script = (
        "#!/bin/sh\nfor word do\n"
        f'    case $word in {name} | *@{name}) {variables}exec ssh {_ALWAYS} {shlex.join(options)} "$@" ;; esac\n'
        f'done\nexec ssh {_ALWAYS} -oBatchMode=yes "$@"\n'
    )
    write(folder / "ssh", script, 0o700)
    return str(folder / "ssh")


def explained(errors: str, login: Mapping[str, str]) -> str:
    """Return the end of a program's complaint on one line, without the login's secret."""
    if login.get("password"):
        errors = errors.replace(login["password"], "***")
    if "Host key verification failed" in errors:
        return (
            "its host key is unknown or has changed. Check the key, then add it to ~/.ssh/known_hosts on the target, "
            "or as host_key in credential.json"
        )
    return " ".join(line.strip() for line in errors.strip().splitlines()[-6:])[-800:] or "it failed without a word"
