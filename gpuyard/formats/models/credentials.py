"""credential.json, and the variables that override it. No message of this file quotes a value."""

import os
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ansible_collections.gpuyard.cluster.plugins.module_utils.common.errors import GpuyardError
from ansible_collections.gpuyard.cluster.plugins.plugin_utils import documents
from ansible_collections.gpuyard.cluster.plugins.plugin_utils.documents.document import Located, Unreadable

from gpuyard.formats.models.model import Model
from gpuyard.log import logger

Fields = dict[str, str]

_S3_FIELDS = ("username", "password", "session_token", "region", "aws_endpoint_url_s3", "ca_bundle")
_KNOWN_FIELDS = {
    "dockerhub": ("username", "password", "repository"),
    "mad_aws_s3": _S3_FIELDS,
    "mad_minio": (*_S3_FIELDS, "minio_endpoint"),
    "nas_nodes": ("name", "host", "port", "username", "password", "ssh_key_file", "host_key"),
}
_JSON_VARIABLES = ("MAD_AWS_S3", "MAD_MINIO", "NAS_NODES")
_HUB_VARIABLES = {
    "MAD_DOCKERHUB_USER": "username",
    "MAD_DOCKERHUB_PASSWORD": "password",
    "MAD_DOCKERHUB_REPO": "repository",
}
_HUB_NAMES = ("", "dockerhub", "docker.io", "index.docker.io", "registry-1.docker.io", "registry.hub.docker.com")
_AWS_VARIABLES = (
    "AWS_ACCESS_KEY_ID",
    "AWS_SECRET_ACCESS_KEY",
    "AWS_SESSION_TOKEN",
    "AWS_REGION",
    "AWS_DEFAULT_REGION",
    "AWS_ENDPOINT_URL_S3",
    "AWS_ENDPOINT_URL",
    "AWS_CA_BUNDLE",
    "AWS_PROFILE",
)
_CAUSES = {
    "Markdown fence": "Remove the Markdown fence",
    "comma comes last": "Remove the comma that comes last",
    "no comments": "Remove the comment",
    "is empty": "It is empty: write {} at least",
    "twice": "A key is there twice: keep one",
    "over 20 MB": "It is over 20 MB, the limit",
}
_KEY_LIMIT = 100_000


@dataclass(frozen=True)
class Login:
    username: str = field(repr=False)
    password: str = field(repr=False)
    repository: str = ""


@dataclass(frozen=True, repr=False)
class Credentials:
    """Entries' and fields' names are in lower case. `Credentials()` holds nothing."""

    entries: Mapping[str, Fields] = field(default_factory=dict)
    nodes: tuple[Fields, ...] = ()
    # MAD_SECRETS* and AWS_*.
    variables: Mapping[str, str] = field(default_factory=dict)
    root: Path = Path()

    def __repr__(self) -> str:
        return f"Credentials({sorted(self.entries)})"

    def registry(self, host: str) -> Login | None:
        """`host` may go on with a path. An entry that has only a repository gives an empty user name and password."""
        wanted = _registry_name(host)
        named = {_registry_name(name): fields for name, fields in self.entries.items()}
        named["dockerhub"] = self.entries.get("dockerhub") or named.get("dockerhub", {})
        fields = named.get(wanted) or named.get(_registry_name(wanted.partition("/")[0]))
        if not fields:
            return None
        return Login(fields.get("username", ""), fields.get("password", ""), fields.get("repository", ""))

    def model_secrets(self, model: Model) -> dict[str, str]:
        """Return the variables that a model's script gets as secrets."""
        secrets = {name: value for name, value in self.variables.items() if name.startswith("MAD_SECRETS")}
        if model.cred and model.cred.lower() not in self.entries:
            logger.warning(f'{model.name}: "cred" is {model.cred!r}, but credential.json has no such entry. Add it.')
        for key, value in self.entries.get(model.cred.lower(), {}).items():
            secrets[re.sub(r"\W|^(?=\d)", "_", f"{model.cred}_{key.upper()}", flags=re.ASCII)] = value
        return secrets

    def login(self, name: str) -> Fields:
        """Return an entry for use on the target."""
        return self._with_key(self.entries.get(name.lower(), {}))

    def nas_nodes(self) -> list[Fields]:
        return [self._with_key(node) for node in self.nodes]

    def aws_variables(self) -> dict[str, str]:
        return {name: value for name, value in self.variables.items() if name in _AWS_VARIABLES}

    def _with_key(self, fields: Fields) -> Fields:
        """Add the SSH key's content if it is on this machine. Otherwise it is looked for on the target."""
        if not fields.get("ssh_key_file"):
            return dict(fields)
        try:
            with (self.root / os.path.expanduser(fields["ssh_key_file"])).open(errors="replace") as file:
                return {**fields, "ssh_key": file.read(_KEY_LIMIT)}
        except OSError:
            return dict(fields)


def read_credentials(root: Path, environ: Mapping[str, str] = os.environ) -> Credentials:
    """Read the logins from credential.json, which need not exist, and from the environment."""
    path, problems = root / "credential.json", list[str]()
    given: dict[str, tuple[str, Any]] = {}
    if os.path.lexists(path):
        for name, value in _read_file(path).items():
            if name.strip().lower() in given:
                problems.append(f"{path}: {name} is there twice, in different letter cases. Keep one.")
            if not name.startswith("_") and value is not None:
                given[name.strip().lower()] = (f"{path}: {name}", value)
    for name in _JSON_VARIABLES:
        if environ.get(name, "").strip():
            where = f"The variable {name}"
            given[name.lower()] = (where, _quietly(lambda: documents.parse_inline(environ[name], where).value, where))  # noqa: B023

    nodes = tuple(_nodes(*given.pop("nas_nodes", ("", [])), problems))
    entries = {name: _fields(where, value, name, problems) for name, (where, value) in given.items()}
    if hub := {key: environ[name] for name, key in _HUB_VARIABLES.items() if environ.get(name)}:
        entries["dockerhub"] = entries.get("dockerhub", {}) | hub
    if problems:
        raise GpuyardError("\n".join(problems))
    variables = {
        name: value for name, value in environ.items() if name.startswith("MAD_SECRETS") or name in _AWS_VARIABLES
    }
    return Credentials(entries, nodes, variables, root)


def _read_file(path: Path) -> Mapping[str, Any]:
    if not (path.is_file() and os.access(path, os.R_OK)):
        raise GpuyardError(f"{path} is not a file that you can read. Mend it or remove it.")
    if path.stat().st_mode & 0o044:
        logger.warning(f"Other users can read {path}. Run: chmod 600 {path}")
    value = _quietly(lambda: documents.load(path, logger.warning).value, str(path))
    if not isinstance(value, Mapping):
        raise GpuyardError(f'{path}: expected an object such as {{"dockerhub": {{"username": "...", ...}}}}.')
    return value


def _quietly(read: Callable[[], Any], where: str) -> Any:
    """Call `read`, and strip its errors to line and kind, since the loader would show the secret at fault."""
    try:
        return read()
    except GpuyardError as error:
        message = str(error).removeprefix(where)
        first = error.messages[0] if isinstance(error, Unreadable) else message
    advice = next((text for sign, text in _CAUSES.items() if sign in message), "Check its quotes, commas and brackets")
    place = f", line {first.line}" if isinstance(first, Located) and first.line else ""
    raise GpuyardError(f"{where}{place}: this is not valid JSON. {advice}. The text is not shown, as it may be secret.")


def _nodes(where: str, value: Any, problems: list[str]) -> Iterator[Fields]:
    for index, node in enumerate(value if isinstance(value, list) else [value]):
        place = f"{where}[{index}]"
        fields = _fields(place, node, "nas_nodes", problems)
        port = fields.get("port", "22")
        if not re.fullmatch(r"[\w:][\w.:%-]*", fields.get("host", "")):
            problems.append(f"{place}: HOST has to be a host's name or address.")
        if not (re.fullmatch(r"[0-9]{1,5}", port) and 0 < int(port) < 65536):
            problems.append(f"{place}: PORT has to be a number from 1 to 65535.")
        yield fields


def _fields(where: str, value: Any, kind: str, problems: list[str]) -> Fields:
    if not isinstance(value, Mapping):
        problems.append(f'{where}: expected an object such as {{"username": "...", "password": "..."}}.')
        return {}
    fields: Fields = {}
    known = _KNOWN_FIELDS.get(kind)
    for written, content in value.items():
        key = written.strip().lower()
        if key.startswith("_") or content is None or content == "":
            continue
        if key in fields:
            problems.append(f"{where}: {key} is there twice, in different letter cases. Keep one.")
        elif isinstance(content, bool) or not isinstance(content, str | int | float) or "\0" in str(content):
            problems.append(f"{where}: {key} has to be text in quotes, without a NUL.")
        else:
            fields[key] = str(content) if key == "password" else str(content).strip()
        if known and key not in known:
            near = documents.nearest(key, known, cutoff=0.75)
            # A key that resembles none may be a secret in the wrong place.
            found = f"{key!r} is unknown. Is it {near!r}?" if near else f"a key is none of {', '.join(known)}."
            logger.warning(f"{where}: {found}")
    return fields


def _registry_name(text: str) -> str:
    name = re.sub(r"^https?://|(/v[12])?/*$", "", text.strip().lower())
    return "dockerhub" if name in _HUB_NAMES else name
