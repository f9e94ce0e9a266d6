"""Put a model's git repository on the target before its job queues."""

import io
import re
import shlex
import tarfile
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from ansible_collections.gpuyard.cluster.plugins.module_utils.common.errors import GpuyardError
from ansible_collections.gpuyard.cluster.plugins.module_utils.programs.datasets.names import digest, folder_name

from gpuyard.formats.models.credentials import Credentials
from gpuyard.formats.models.data.staging import ask
from gpuyard.formats.models.model import Model
from gpuyard.target.transports import Local, Transport

_USER = re.compile(r"(?is)(\w+://)([^/]*)@(.*)")


@dataclass(frozen=True)
class Checkout:
    # On the target. It never changes, so a job copies it rather than writes to it.
    path: str
    # Empty in a dry run.
    commit: str


def check_out(
    model: Model,
    credentials: Credentials,
    transport: Transport,
    folder: str,
    dry_run: bool,
) -> Checkout:
    """Check out the default branch of `model.url`, with its submodules."""
    url, login = address(model, credentials)
    name = url.rstrip("/").rpartition("/")[2].removesuffix(".git")
    cache = f"{folder}/checkouts/{folder_name(name)}-{digest(url)}"
    if dry_run:
        return Checkout(f"{cache}/COMMIT", "")
    request = {"action": "check_out", "url": url, "login": login, "cache": cache}
    try:
        commit = ask(transport, request)["commit"]
        if not commit and not isinstance(transport, Local):
            commit = _carry_over(request, transport)
    except GpuyardError as error:
        raise GpuyardError(f"{model.name}: cannot check out {url}: {error}\n{advice(model, credentials)}") from None
    if not commit:
        raise GpuyardError(f"{model.name}: checking out {url} needs git. Install it.")
    return Checkout(f"{cache}/{commit}", commit)


def address(model: Model, credentials: Credentials) -> tuple[str, dict[str, str]]:
    """Return a URL that may be shown, and its login."""
    url, user = _without_user(model)
    return url, ({"username": user} if user else {}) | credentials.login(model.cred)


def advice(model: Model, credentials: Credentials) -> str:
    """Return what to do about a checkout that has failed."""
    if not model.cred:
        return 'If it is private, name an entry of credential.json in the model\'s "cred".'
    if credentials.login(model.cred):
        return f"Check the url, and {model.cred} in credential.json."
    return f"credential.json has no entry {model.cred}, which the model names. Add it."


def _without_user(model: Model) -> tuple[str, str]:
    url = model.url.strip()
    parts = _USER.fullmatch(url)
    if parts and ":" in parts[2]:
        raise GpuyardError(
            f'{model.name}: its "url" holds a password. Move that to credential.json, and name the entry in "cred".'
        )
    if not url or url.startswith("-") or not url.isprintable() or re.match(r"\w+::", url):
        raise GpuyardError(f'{model.name}: its "url" is not a repository. Give https://HOST/PATH or USER@HOST:PATH.')
    # Over HTTP the user's name is often a token.
    return (parts[1] + parts[3], parts[2]) if parts and url.lower().startswith("http") else (url, "")


def _carry_over(request: Mapping[str, Any], transport: Transport) -> str:
    """For a target without git: check out here, and send the files."""
    with tempfile.TemporaryDirectory() as here:
        commit: str = ask(Local(), {**request, "cache": here})["commit"]
        if not commit:
            return ""
        stream = io.BytesIO()
        with tarfile.open(fileobj=stream, mode="w") as tar:
            tar.add(f"{here}/{commit}", commit)
    cache = shlex.quote(request["cache"])
    reply = transport.execute(
        f"(umask 077 && mkdir -p {cache}) && cd {cache} && new=$(mktemp -d .new-XXXXXX) || exit\n"
        f'tar -xof - -C "$new" && {{ [ -d {commit} ] || mv "$new/{commit}" . || [ -d {commit} ]; }}\n'
        'code=$?; rm -rf "$new"; exit $code',
        stream.getvalue(),
        timeout=None,
    )
    if reply.code != 0:
        raise GpuyardError(f"the target did not take the files: {reply.complaint}")
    return commit
