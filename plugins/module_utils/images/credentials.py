"""A registry's user and password, from wherever the user already keeps them."""

from __future__ import annotations

import base64
import json
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ..common.errors import GpuyardError
from ..common.process import run
from ..common.text import decode
from .reference import DOCKER_HUB, HUB_NAMES, Reference

USER_VARIABLE, PASSWORD_VARIABLE = "GPUYARD_REGISTRY_USER", "GPUYARD_REGISTRY_PASSWORD"

_ENROOT_LINE = re.compile(r"^[ \t]*machine\s+(\S+)\s+login\s+(\S+)\s+password[ \t]+(\S.*?)[ \t]*$", re.MULTILINE)


@dataclass(frozen=True)
class Credentials:
    """`origin` says in messages where they came from."""

    user: str
    password: str = field(repr=False)
    origin: str = field(default="", compare=False)

    @property
    def basic(self) -> str:
        return base64.b64encode(f"{self.user}:{self.password}".encode(errors="surrogateescape")).decode()


def conceal(text: str, credentials: Credentials | None) -> str:
    """Hide the password in a server's or a tool's output, which may repeat what it was sent."""
    if credentials and credentials.password:
        return text.replace(credentials.basic, "***").replace(credentials.password, "***")
    return text


def with_password(reference: Reference, user: str | None, password: str, origin: str) -> Credentials:
    user = user or reference.user or os.environ.get(USER_VARIABLE)
    # NGC has the same login for everyone.
    user = user or ("$oauthtoken" if reference.registry == "nvcr.io" else "")
    if not user:
        raise GpuyardError(f"There is a password in {origin}, but no user. Name one, for example in {USER_VARIABLE}.")
    if not password.strip():
        raise GpuyardError(f"The password in {origin} is empty.")
    return Credentials(user, password.rstrip("\r\n"), origin)


def find_credentials(reference: Reference, user: str | None = None) -> Credentials | None:
    """Look in the environment, enroot's file, then Docker's and Podman's. None means an anonymous pull."""
    if password := os.environ.get(PASSWORD_VARIABLE):
        return with_password(reference, user, password, PASSWORD_VARIABLE)
    user = user or reference.user or os.environ.get(USER_VARIABLE)
    names = HUB_NAMES if reference.registry == DOCKER_HUB else (reference.registry,)
    for found in _stored(names):
        if not user or found.user == user:
            return found
    if user:
        raise GpuyardError(
            f'Found no password for the user "{user}" at {reference.registry}. '
            f"Set {PASSWORD_VARIABLE}, or log in with `docker login` or `skopeo login`."
        )
    return None


def enroot_setting(name: str) -> str:
    """Return a setting from the environment or enroot.conf, or "" if only a shell could expand it."""
    if value := os.environ.get(name):
        return value
    for path in (Path("/etc/enroot/enroot.conf"), *sorted(Path("/etc/enroot/enroot.conf.d").glob("*.conf"))):
        if found := re.search(rf"^[ \t]*{name}[ \t=]+(\S.*)$", _text(path), re.MULTILINE):
            value = os.path.expandvars(found[1].strip().strip("\"'").replace("$(id -u)", str(os.geteuid())))
            return "" if re.search("[$`]", value) else value
    return ""


def _stored(names: tuple[str, ...]) -> Iterator[Credentials]:
    home = Path(os.path.expanduser("~"))
    settings = Path(os.environ.get("XDG_CONFIG_HOME") or home / ".config")
    yield from _from_enroot(Path(enroot_setting("ENROOT_CONFIG_PATH") or settings / "enroot", ".credentials"), names)
    runtime = os.environ.get("XDG_RUNTIME_DIR")
    for path in (
        os.environ.get("REGISTRY_AUTH_FILE"),
        Path(os.environ.get("DOCKER_CONFIG") or home / ".docker", "config.json"),
        f"{runtime}/containers/auth.json" if runtime else f"/run/containers/{os.geteuid()}/auth.json",
        settings / "containers/auth.json",
    ):
        if path:
            yield from _from_docker(Path(path), names)


def _from_enroot(path: Path, names: tuple[str, ...]) -> Iterator[Credentials]:
    # enroot knows a registry without its port, and older guides file Docker Hub under its token server.
    hosts = {*names, *(name.partition(":")[0] for name in names), *(["auth.docker.io"] if DOCKER_HUB in names else [])}
    for host, user, password in _ENROOT_LINE.findall(_text(path)):
        if host.lower() not in hosts:
            continue
        if password.startswith("$"):
            # The file's own rule, which is how people fetch short-lived tokens: $(gcloud auth print-access-token).
            password = run(["sh"], stdin=f"printf %s {password}").stdout
            if not password:
                raise GpuyardError(f"{path}: the password for {host} is shell text that gave nothing. Try it by hand.")
        else:
            password = password[1:-1] if re.fullmatch('".*"', password) else password.split()[0]
        yield Credentials(user, password, str(path))


def _from_docker(path: Path, names: tuple[str, ...]) -> Iterator[Credentials]:
    def matching(section: str) -> dict[str, Any]:
        entries = (config.get(section) or {}).items()
        return {key: value for key, value in entries if re.sub("^https?://|/(v[12]/?)?$", "", key).lower() in names}

    try:
        config = json.loads(_text(path).strip() or "{}")
        helpers = matching("credHelpers")
        for server, login in matching("auths").items():
            if login.get("auth") and server not in helpers:
                user, _, password = base64.b64decode(login["auth"]).decode().partition(":")
                yield Credentials(user, login.get("identitytoken") or password, str(path))
            elif config.get("credsStore"):
                helpers.setdefault(server, config["credsStore"])
        for server, helper in helpers.items():
            answer = run([f"docker-credential-{helper}", "get"], stdin=server)
            if answer.ok:
                login = json.loads(answer.stdout)
                yield Credentials(login["Username"], login["Secret"], f"docker-credential-{helper}")
    except (ValueError, AttributeError, KeyError, TypeError):
        # The cause would quote the file.
        raise GpuyardError(f"{path} is not as `docker login` writes it. Mend it, or log in again.") from None


def _text(path: Path) -> str:
    try:
        return decode(path.read_bytes(), str(path))
    except OSError:
        return ""
