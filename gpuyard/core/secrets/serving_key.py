"""The key of a served model. It travels as a secret, so that no record, dry run or command line holds it."""

import os
import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from posixpath import basename

from ansible_collections.gpuyard.cluster.plugins.module_utils.common.errors import GpuyardError

from gpuyard.core.run import Job, Run

# By the server, its flags for a key and the secret that takes each one's place. The first is the key of its clients.
SECRETS = {
    "vllm": {"--api-key": "VLLM_API_KEY"},
    "sglang": {"--api-key": "SGLANG_API_KEY", "--admin-api-key": "SGLANG_ADMIN_API_KEY"},
}
# The shortest start of each flag that the servers' parsers might take for it.
_ABBREVIATED = {"--api-key": "--api", "--admin-api-key": "--admin"}


def as_secrets(run: Run) -> tuple[Run, dict[str, str]]:
    """Return the run with a secret in the place of each server's key, and the keys that it held. Pure."""
    given: dict[str, str] = {}
    return replace(run, jobs=tuple(_as_secrets(job, given) for job in run.jobs)), given


def complete(run: Run, known: Mapping[str, str]) -> tuple[dict[str, str], str | None]:
    """Return values for the keys that the run holds or that `known` lacks, and the key that was made for those."""
    run, given = as_secrets(run)
    names = {SECRETS[job.launcher]["--api-key"] for job in run.jobs if job.launcher in SECRETS}
    lacking = [name for name in names if not {**known, **given}.get(name)]
    made = os.urandom(24).hex() if lacking else None
    return given | dict.fromkeys(lacking, made or ""), made


def keep(file: Path, key: str) -> None:
    file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with open(os.open(file, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "w") as stream:
        print(key, file=stream)


def _as_secrets(job: Job, given: dict[str, str]) -> Job:
    # vLLM reads its variable under any launcher.
    by_hand = [basename(word) for word in job.command[:2]] == ["vllm", "serve"]
    flags = SECRETS.get(job.launcher) or (SECRETS["vllm"] if by_hand else None)
    if not flags:
        return job
    command, keys = _without_keys(job, flags)
    keys = {name: value for name in flags.values() if (value := job.environment.get(name))} | keys
    for name, key in keys.items():
        if given.setdefault(name, key) != key:
            raise GpuyardError(f"The run's servers have different keys, but share the secret {name}. Give them one.")
    needed = [flags["--api-key"]] if job.launcher in SECRETS else []
    secrets = tuple(dict.fromkeys([*job.secrets, *needed, *keys]))
    environment = {name: value for name, value in job.environment.items() if name not in (*needed, *keys)}
    return replace(job, command=command, secrets=secrets, environment=environment)


def _without_keys(job: Job, flags: Mapping[str, str]) -> tuple[tuple[str, ...], dict[str, str]]:
    kept, keys, words = [], {}, list(job.command)
    while words:
        word = words.pop(0)
        name, equals, key = word.partition("=")
        name = name.replace("_", "-")
        flag = next((each for each in flags if each.startswith(name) and name.startswith(_ABBREVIATED[each])), None)
        if not flag:
            kept.append(word)
            continue
        if equals and not kept:
            raise GpuyardError(f"A job is named after its command's first word, here {flag}. Put the model first.")
        if not equals:
            key = words.pop(0) if words and not words[0].startswith("-") else ""
        # No message shows the value.
        if not re.fullmatch(r"[!-~]+", key):
            raise GpuyardError(
                f"{flag} needs a key of printable ASCII with no space. Leave the flag out to have a key made."
            )
        if job.launcher != "sglang" and not equals and words and not words[0].startswith("-"):
            raise GpuyardError(
                f"vLLM takes each word after {flag} for a key, and only one can be passed as a secret. "
                "Put the model first, and list several keys under api-key in a --config file."
            )
        keys[flags[flag]] = key
    return tuple(kept), keys
