"""Keep secrets out of a backup, although a job may have printed one or saved its environment."""

import json
import os
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from gpuyard.client.snapshots.selection import _PRIVATE_KEY, _SHORTEST_SECRET, _USER_NAME
from gpuyard.core.run import Run
from gpuyard.core.secrets import files
from gpuyard.core.secrets.names import is_secret

_BLOCK = 1 << 20
_USERS_TEXT = ("labels", "command", "environment", "prepend", "workdir", "files", "options", "reason", "entry")
# More than the start of a private key takes.
_KEY_START = 512


class Secrets:
    def __init__(self, values: Iterable[str]) -> None:
        wanted = {os.fsencode(value.strip()) for value in values if value.strip("*")}
        # The longest first, since it may hold a shorter one.
        self._values = sorted((value for value in wanted if len(value) >= _SHORTEST_SECRET), key=lambda v: (-len(v), v))
        self._overlap = max(map(len, self._values), default=1)

    @classmethod
    def of(cls, run: Run, configured: Iterable[str], variables: Mapping[str, str]) -> "Secrets":
        """The run's own, the config's, and any variable here that is plainly one, which a local job inherits."""
        named = {name for job in run.jobs for name in job.secrets}
        plain = {name for name, value in variables.items() if _is_plain(name, value)}
        names = [name for name in named | plain if name in variables and not _USER_NAME.fullmatch(name)]
        given = [
            value for job in run.jobs for name, value in job.environment.items() if value and _is_plain(name, value)
        ]
        return cls([*configured, *given, *(variables[name] for name in names)])

    def is_in(self, data: bytes) -> bool:
        return any(value in data for value in self._values)

    def judge(self, path: Path, name: str) -> tuple[str | None, bool]:
        """Return why a file cannot go as it is, and whether it is text, which a mask does not ruin."""
        if files.is_secret(name, is_folder=False):
            return "that name is one for secrets", False
        with path.open("rb") as file:
            block = file.read(_BLOCK)
            is_text, found = b"\0" not in block[:8000], False
            while True:
                if _PRIVATE_KEY.search(block):
                    return "it holds a private key", False
                found = found or self.is_in(block)
                if not (more := file.read(_BLOCK)):
                    return ("it held a secret", is_text) if found else (None, False)
                block = block[-max(self._overlap, _KEY_START) :] + more

    def masked(self, chunks: Iterable[bytes]) -> Iterator[bytes]:
        """Each byte of a secret becomes a star, also where secrets overlap or span two chunks."""
        held, shown = b"", bytearray()
        for chunk in chunks:
            held, shown = held + chunk, shown + chunk
            for value in self._values:
                place = -1
                while (place := held.find(value, place + 1)) >= 0:
                    shown[place : place + len(value)] = b"*" * len(value)
            yield bytes(shown[: -self._overlap])
            held, shown = held[-self._overlap :], shown[-self._overlap :]
        yield bytes(shown)

    def mask(self, text: str) -> str:
        data = text.encode(errors="surrogatepass")
        return b"".join(self.masked([data])).decode(errors="replace") if self.is_in(data) else text

    def masked_record(self, content: bytes) -> bytes:
        """Return a run.json or an event of the same size, so that a sync takes it for the same file."""

        def hidden(value: object) -> object:
            if isinstance(value, dict):
                return {key: hidden(each) for key, each in value.items()}
            if isinstance(value, list):
                return list(map(hidden, value))
            return self.mask(value) if isinstance(value, str) else value

        stored = json.loads(content)
        # A reason may quote a line of the log.
        parts = (stored, *stored.get("tasks", ())) if "kind" in stored else (stored["run"], *stored["run"]["jobs"])
        for part in parts:
            part |= {key: hidden(part[key]) for key in _USERS_TEXT if key in part}
        return content if stored == json.loads(content) else json.dumps(stored, indent=1).encode().ljust(len(content))


def _is_plain(name: str, value: str) -> bool:
    # GOOGLE_APPLICATION_CREDENTIALS and its like only say where a secret is.
    return is_secret(name, value) and not value.startswith(("/", "~", "$", "\0"))
