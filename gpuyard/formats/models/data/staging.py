"""Put a model's data on the target before its job queues, and say how the job finds it."""

import json
import posixpath
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ansible_collections.gpuyard.cluster.plugins.module_utils.common.errors import GpuyardError
from ansible_collections.gpuyard.cluster.plugins.module_utils.programs.datasets.names import (
    STALE,
    data_size,
    folder_name,
)
from ansible_collections.gpuyard.cluster.plugins.plugin_utils.documents import nearest

from gpuyard.core.run import Mount
from gpuyard.formats.models.credentials import Credentials
from gpuyard.formats.models.data.sources import Provider, Sources
from gpuyard.log import logger, relay
from gpuyard.target import program
from gpuyard.target.transports import Local, Transport

HOME = "/data_dlm"
_LOGINS = {"minio": "MAD_MINIO", "aws": "MAD_AWS_S3"}


@dataclass(frozen=True)
class Staged:
    mounts: tuple[Mount, ...] = ()
    environment: Mapping[str, str] = field(default_factory=dict)
    # POSIX sh for every node, ahead of the model. It exits if a custom provider fails.
    lines: Sequence[str] = ()
    columns: Mapping[str, str] = field(default_factory=dict)
    # What a dry run assumed.
    notes: Sequence[str] = ()
    # Folders on the target that only this job uses: see `release`.
    private: tuple[str, ...] = ()


@dataclass(frozen=True)
class _Placed:
    name: str
    provider: Provider
    path: str
    # The name of the data where it is a single file.
    file: str = ""
    size: int | None = None
    seconds: float = 0
    private: bool = False
    stale: bool = False


def stage(
    names: Sequence[str],
    sources: Sources,
    root: Path,
    mirror: str | None,
    credentials: Credentials,
    transport: Transport,
    folder: str,
    dry_run: bool,
) -> Staged:
    """Put one job's data on the target. `mirror` overrides every mirrorlocal of data.json."""
    notes, placed = require_entries(names, sources, dry_run), []
    # On another machine a relative path starts at the home folder, as it does for scp.
    base = str(root.absolute()) if isinstance(transport, Local) else "~"
    for name in dict.fromkeys(names):
        if not (providers := sources.providers.get(name)):
            continue
        offers = [offer(each, root, base, mirror or each.mirror or sources.mirror, folder) for each in providers]
        if dry_run:
            placed.append(_assumed(name, providers, offers))
            tried = ", ".join(f"{each.kind} {each.path!r}" for each in providers)
            notes.append(f"Assumed: the data {name!r} comes from {placed[-1].provider.kind}. A run tries: {tried}.")
            continue
        offers = [each | access(each["kind"], credentials) for each in offers]
        answer = ask(transport, {"action": "stage", "name": name, "offers": offers})
        placed.append(_Placed(name, providers[answer["chosen"]], **answer["placed"]))
    return _for_the_job(placed, notes)


def require_entries(names: Sequence[str], sources: Sources, dry_run: bool) -> list[str]:
    """Return what a dry run assumes."""
    notes = []
    for name in dict.fromkeys(names):
        if name not in sources.providers:
            near = nearest(name, sources.providers, cutoff=0.6)
            problem = f"data.json has no entry {name!r}." + (f" Did you mean {near!r}?" if near else "")
            if not dry_run:
                raise GpuyardError(f'{problem} If the model fetches its own data, add "{name}": {{}}.')
            logger.warning(f"{problem} A real run stops here.")
            notes.append(f"Assumed: the data {name!r} gets an entry without a provider.")
    return notes


def release(private: Sequence[str], transport: Transport) -> None:
    """Remove Staged.private once the job has ended for good. Otherwise a later run does, after 30 days."""
    if private:
        ask(transport, {"action": "release", "paths": list(private)})


def offer(provider: Provider, root: Path, base: str, mirror: str, folder: str) -> dict[str, Any]:
    def on_target(path: str) -> str:
        return path if path.startswith("~") else posixpath.join(base, path)

    absent = provider.kind == "custom" and not (root / provider.path).is_file()
    return {
        "kind": provider.kind,
        "path": on_target(provider.path) if provider.kind == "local" else provider.path,
        "mirror": on_target(mirror) if mirror else f"{folder}/data",
        "mirror_named": bool(mirror),
        "script": [str(root.absolute()), provider.args] if provider.kind == "custom" else [],
        "readwrite": provider.readwrite,
        "fault": "the project has no such script" if absent else "",
    }


def access(kind: str, credentials: Credentials) -> dict[str, Any]:
    if kind in _LOGINS:
        return {"login": credentials.login(_LOGINS[kind]), "variables": credentials.aws_variables()}
    return {"nodes": credentials.nas_nodes()} if kind == "nas" else {}


def _assumed(name: str, providers: Sequence[Provider], offers: Sequence[Mapping[str, Any]]) -> _Placed:
    provider, chosen = next(
        (pair for pair in zip(providers, offers, strict=True) if not pair[1]["fault"]), (providers[0], offers[0])
    )
    path = chosen["path"] if provider.kind == "local" else f"{chosen['mirror']}/{folder_name(name)}/COPY"
    return _Placed(name, provider, "/home/USER" + path[1:] if path.startswith("~") else path)


def _for_the_job(placed: Sequence[_Placed], notes: Sequence[str]) -> Staged:
    if not placed:
        return Staged(notes=notes)
    homes = [f"{each.provider.home or HOME}_{index}" for index, each in enumerate(placed)]
    mounts, lines, taken = [], [], set(homes)
    for index, (each, home) in enumerate(zip(placed, homes, strict=True)):
        provider, targets = each.provider, [home]
        # madengine mounts local data at `home` itself, so scripts may have that path written in them.
        if provider.kind == "local" and provider.home and provider.home not in taken:
            targets.append(provider.home)
            taken.add(provider.home)
        writable = provider.readwrite or provider.kind == "custom"
        mounts += [Mount(each.path, f"{target}/{each.file}".rstrip("/"), not writable) for target in targets]
        if provider.kind == "custom":
            lines += _custom_lines(each.name, provider, home, index)
    names = ",".join(each.name for each in placed)
    sizes = [data_size(each.size) if each.size is not None else "" for each in placed]
    columns = {
        "dataname": names,
        "data_provider_type": ",".join(each.provider.kind + (STALE if each.stale else "") for each in placed),
        "data_size": ",".join(sizes) if any(sizes) else "",
        "data_download_duration": f"{sum(each.seconds for each in placed):.2f}",
    }
    private = tuple(each.path for each in placed if each.private)
    return Staged(
        tuple(mounts), {"MAD_DATANAME": names, "MAD_DATAHOME": ",".join(homes)}, lines, columns, notes, private
    )


def _custom_lines(name: str, provider: Provider, home: str, index: int) -> list[str]:
    """Return the lines that run a custom provider, once and on the first node. The others wait for it."""
    ready = f'"$GPUYARD_OUTPUT/.data-{index}-ready"'
    script = shlex.quote(posixpath.join("/myworkspace", posixpath.normpath(provider.path)))
    failure = shlex.quote(f"gpuyard: the script {provider.path} could not fetch the data {name}")
    return [
        f'if [ "${{GPUYARD_NODE_RANK:-0}}" = 0 ] && [ ! -e {ready} ]; then',
        "    (",
        f"        cd {shlex.quote(home)} || exit",
        "        exec 9< .",
        "        flock 9 2> /dev/null || :",
        f'        "$(command -v bash || echo sh)" {script} {provider.args}'.rstrip(),
        f"    ) || {{ printf '%s\\n' {failure} >&2; exit 1; }}",
        f"    : > {ready}",
        "fi",
        # Listing the folder makes an NFS client forget that the name was missing.
        f'until [ -e {ready} ]; do sleep 1; ls "$GPUYARD_OUTPUT" > /dev/null; done',
    ]


def ask(transport: Transport, request: Mapping[str, Any]) -> dict[str, Any]:
    """Run programs/datasets on the target. The request goes on standard input, since it has secrets."""
    reply = program.run(transport, "programs.datasets.main", request)
    if reply.code == program.NO_PYTHON:
        raise GpuyardError("The target needs python3, 3.9 or newer, to fetch a model's data or code. Install it there.")
    if reply.code != 0:
        raise GpuyardError(f"Fetching was cut short on the target ({reply.complaint}). Run again to resume it.")
    answer: dict[str, Any] = json.loads(reply.text)
    for line in answer["said"]:
        relay(line)
    if "error" in answer:
        raise GpuyardError(answer["error"])
    return answer
