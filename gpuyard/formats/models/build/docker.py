"""This machine's docker command, given only what it may see."""

import contextlib
import json
import os
import re
import shutil
import subprocess
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from ansible_collections.gpuyard.cluster.plugins.module_utils.common import atomic
from ansible_collections.gpuyard.cluster.plugins.module_utils.common.errors import GpuyardError
from ansible_collections.gpuyard.cluster.plugins.module_utils.common.process import run
from ansible_collections.gpuyard.cluster.plugins.module_utils.images.credentials import Credentials as RegistryLogin
from ansible_collections.gpuyard.cluster.plugins.module_utils.images.reference import HUB_NAMES
from ansible_collections.gpuyard.cluster.plugins.plugin_utils.documents import text_of

from gpuyard.client.images.engine import IS_RUNNING
from gpuyard.formats.models.build.names import host_of
from gpuyard.formats.models.credentials import Credentials

_HUB_SERVER = "https://index.docker.io/v1/"
_COLOUR = re.compile(r"\x1b\[[0-9;]*m")


def require_engine() -> None:
    if not (answer := run(IS_RUNNING)).ok:
        raise GpuyardError(
            f"A build needs Docker on this machine: {answer.complaint}\n"
            "Start or install it, or name an image that exists with MAD_CONTAINER_IMAGE."
        )


def has_secret_mounts() -> bool:
    return "--secret" in run(["docker", "build", "--help"], env={"DOCKER_BUILDKIT": "1"}).stdout


def stream(words: Sequence[str], cwd: Path, environment: Mapping[str, str], each_line: Callable[[str], None]) -> bool:
    """Run docker for as long as it takes, and return whether it succeeded."""
    try:
        child = subprocess.Popen(
            ["docker", *words],
            cwd=cwd,
            env={"BUILDKIT_PROGRESS": "plain", **os.environ, **environment},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            encoding="utf-8",
            errors="replace",
        )
    except (OSError, ValueError) as error:
        raise GpuyardError(f"Cannot start docker: {error}") from None
    with child:
        try:
            for line in child.stdout or ():
                each_line(_COLOUR.sub("", line.rstrip("\n")))
        except BaseException:
            child.terminate()
            raise
    return child.returncode == 0


def login_for(image: str, credentials: Credentials, registry: str = "") -> RegistryLogin | None:
    """credential.json's login for the host that `image` is on. No other host ever gets it."""
    host = host_of(image)
    found = credentials.registry(registry if registry.partition("/")[0] == host else host)
    if found and found.username and found.password:
        return RegistryLogin(found.username, found.password, "credential.json")
    return None


def with_login(config: Mapping[str, Any], host: str, login: RegistryLogin) -> dict[str, Any]:
    """Return Docker's settings with one more login."""
    server = _HUB_SERVER if host in HUB_NAMES else host
    # A helper would be asked in place of `auths`, unless the host's own is the empty one.
    return {
        **config,
        "auths": {**(config.get("auths") or {}), server: {"auth": login.basic}},
        "credHelpers": {**(config.get("credHelpers") or {}), server: ""},
    }


@contextlib.contextmanager
def logged_in(host: str, login: RegistryLogin | None) -> Iterator[dict[str, str]]:
    """Yield the environment in which docker has the login. The user's own settings are read, and never written."""
    if not login:
        yield {}
        return
    own = Path(os.environ.get("DOCKER_CONFIG") or os.path.expanduser("~/.docker")).absolute()
    file = own / "config.json"
    try:
        text = text_of(file.read_bytes(), str(file)).strip() if file.is_file() else ""
        config = with_login(json.loads(text or "{}"), host, login)
    except (ValueError, TypeError, AttributeError):
        raise GpuyardError(f"{file} is not as Docker writes it. Mend or remove it.") from None
    with tempfile.TemporaryDirectory(prefix="gpuyard-login-") as folder:
        # Contexts, plugins and builders.
        for path in own.iterdir() if own.is_dir() else ():
            if path != file:
                Path(folder, path.name).symlink_to(path)
        copy = Path(folder, "config.json")
        copy.touch(0o600)
        copy.write_text(json.dumps(config), encoding="utf-8")
        yield {"DOCKER_CONFIG": folder}


def exposed(folder: Path, dockerfile: Path, private: Sequence[Path]) -> list[Path]:
    """Return those of the private files that Docker would be sent with this folder."""
    real = folder.resolve()
    # Which of the two lists counts depends on the builder.
    rules = [] if Path(f"{dockerfile}.dockerignore").exists() else _surely_ignored(folder)
    inside = (path for path in map(Path.resolve, private) if path.is_file() and path.is_relative_to(real))
    return [path for path in inside if not {*map(str, _with_parents(path.relative_to(real)))}.intersection(rules)]


def copy_without(folder: Path, dockerfile: Path, left_out: Sequence[Path], copy: Path) -> None:
    """Only BuildKit takes a list of files to ignore from outside the folder, so the folder is rebuilt of hard links."""
    real = folder.resolve()
    rules = [] if Path(f"{dockerfile}.dockerignore").exists() else _surely_ignored(folder)
    skipped = {*left_out, copy.parent.resolve(), *(real / rule for rule in rules if rule != ".dockerignore")}

    def ignore(parent: str, names: list[str]) -> list[str]:
        paths = (Path(parent, name) for name in names)
        return [
            path.name
            for path in paths
            # A build's own log would make each `COPY .` miss the cache.
            if path in skipped
            or path.name.endswith(".build.live.log")
            or atomic.is_draft(path.name)
            or path.is_socket()
            or path.is_fifo()
        ]

    def link(source: str, destination: str) -> None:
        try:
            os.link(source, destination)
        except FileNotFoundError:
            # Such as an editor's swap file. Docker names it if the Dockerfile needs it.
            return
        except OSError:
            shutil.copy2(source, destination)

    try:
        shutil.copytree(real, copy, symlinks=True, ignore=ignore, copy_function=link)
    except OSError as error:
        raise GpuyardError(
            f"Could not copy {folder} without {left_out[0].name}: {str(error)[:300]}\n"
            f"Add the line {left_out[0].relative_to(real)} to its .dockerignore, and no copy is needed."
        ) from None


def _with_parents(path: Path) -> list[Path]:
    return [path, *path.parents[:-1]]


def _surely_ignored(folder: Path) -> list[str]:
    """The plain paths in .dockerignore that no later ! can bring back."""
    try:
        lines = (folder / ".dockerignore").read_text(encoding="utf-8-sig", errors="replace").split("\n")
    except OSError:
        return []
    rules: list[str] = []
    for line in map(str.strip, lines):
        if line.startswith("!"):
            rules = []
        elif line and not re.search(r"^#|[*?\[\\]", line):
            rules.append(os.path.normpath(line).lstrip("/"))
    return rules
