"""A model's data and repository where there is no host to put them on: each pod fetches them. Pure."""

import json
import posixpath
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ansible_collections.gpuyard.cluster.plugins.module_utils.common.errors import GpuyardError
from ansible_collections.gpuyard.cluster.plugins.module_utils.programs.datasets.names import digest, folder_name

from gpuyard.core.run import Mount
from gpuyard.formats.models.context.settings import Settings
from gpuyard.formats.models.credentials import Credentials
from gpuyard.formats.models.data import checkout, staging
from gpuyard.formats.models.data.sources import Provider, Sources
from gpuyard.formats.models.model import Model
from gpuyard.formats.models.run.script import PROJECT, InPod
from gpuyard.log import logger
from gpuyard.target import program

CLAIM = "/data"
# pod.sh reads this secret.
LOGINS = "GPUYARD_LOGINS"

# Hidden from a script that empties /tmp.
_OWN_DISK = "/tmp/.gpuyard-staged"


def stage(
    model: Model,
    sources: Sources,
    settings: Settings,
    root: Path,
    credentials: Credentials,
    dry_run: bool,
) -> tuple[staging.Staged, InPod, dict[str, str]]:
    """Plan how a pod gets its data. Return that, the pod's steps, and the secrets that they need."""
    claim = settings.k8s.data_claim
    notes = staging.require_entries(model.data, sources, dry_run)
    named = {name: providers for name in model.data if (providers := sources.providers.get(name))}
    plan = _Plan(root, credentials, bool(claim))
    homes = [f"{providers[0].home or staging.HOME}_{index}" for index, providers in enumerate(named.values())]
    for index, (name, providers) in enumerate(named.items()):
        plan.add_data(name, providers, index, {*homes, CLAIM if claim else ""})
    first = plan.repository(model) if model.url else []

    fetched = [each for providers in named.values() for each in providers if each.kind != "local"]
    if fetched and (settings.mirror or sources.mirror or any(each.mirror for each in fetched)):
        logger.warning("mirrorlocal has no effect on Kubernetes, where the mirror is the claim of k8s.data_pvc.")
    if plan.downloads and not claim:
        logger.warning(f"{model.name}: each pod fetches the data anew, holding its GPUs. k8s.data_pvc would keep it.")
    if named and "MAD_DATAHOME" in settings.environment:
        logger.warning(f"{model.name}: MAD_DATAHOME of the context is replaced by the place of the model's data.")

    listed = ",".join(named or (dict.fromkeys(model.data) if claim else ()))
    environment = ({"MAD_DATAHOME": CLAIM} if claim else {}) | ({"MAD_DATANAME": listed} if listed else {})
    staged = staging.Staged(tuple(plan.mounts), environment, plan.lines, {"dataname": listed}, notes)
    if plan.files:
        plan.files["stage.py"] = program.as_script("programs.datasets.in_pod")
    in_pod = InPod(bool(named or first), plan.files, first, plan.last)
    return staged, in_pod, {LOGINS: json.dumps(plan.logins)} if plan.logins else {}


@dataclass
class _Plan:
    root: Path
    credentials: Credentials
    has_claim: bool
    mounts: list[Mount] = field(default_factory=list)
    lines: list[str] = field(default_factory=list)
    last: list[str] = field(default_factory=list)
    files: dict[str, str] = field(default_factory=dict)
    # By the kind of provider, and "git".
    logins: dict[str, Mapping[str, Any]] = field(default_factory=dict)
    downloads: bool = False

    @property
    def _mirror(self) -> str:
        return f"{CLAIM}/gpuyard" if self.has_claim else _OWN_DISK

    def repository(self, model: Model) -> list[str]:
        url, login = checkout.address(model, self.credentials)
        if login:
            self.logins["git"] = login
        request = {"url": url, "cache": f"{_OWN_DISK}/checkout", "advice": checkout.advice(model, self.credentials)}
        self.files["repository.json"] = json.dumps(request)
        return [
            f"_stage {shlex.quote(url)} repository.json || exit",
            "_checkout=$_path _data_seconds=0 _node=${GPUYARD_NODE_RANK:-0}",
            '_fact git_commit "${_path##*/}"',
        ]

    def add_data(self, name: str, providers: Sequence[Provider], index: int, taken: set[str]) -> None:
        usable = [each for each in providers if each.kind != "custom" or (self.root / each.path).is_file()]
        if not usable:
            raise GpuyardError(f"No provider can give the data {name}: the project has no script {providers[0].path}.")
        first, home = usable[0], f"{usable[0].home or staging.HOME}_{index}"
        if first.kind == "custom":
            folder = f"{self._mirror}/{folder_name(name)}/custom-{digest(str(self.root), first.path, first.args)}"
            command = f"{shlex.quote(posixpath.join(PROJECT, posixpath.normpath(first.path)))} {first.args}"
            failure = f"error: the script {first.path} could not fetch the data {name}"
            attempts = [shlex.join(["_custom", folder, str(int(self.has_claim)), command]), _failing(failure)]
        else:
            # A folder of the node is mounted only if it comes first, since many clusters refuse a pod that has one.
            attempts = [self._mounted(name, first, home, taken)] if self._is_on_the_node(first) else []
            if remote := [each for each in usable if not self._is_on_the_node(each)]:
                attempts += [self._fetched(name, remote, index), "exit"]
            else:
                attempts.append(_failing(f"error: the node has nothing at {first.path}, for the data {name}"))
        self.lines.append(" || ".join(attempts))
        if self.has_claim and any(each.readwrite and not self._is_on_the_node(each) for each in usable):
            self.lines.append(f"case $_path in {self._mirror}/*/private/*) _private_{index}=$_path ;; esac")
            self.last.append(f'[ -z "${{_private_{index}:-}}" ] || rm -rf "$_private_{index}"')
        self.lines.append(f"_data_is_at {shlex.quote(home)}")

    def _is_on_the_node(self, provider: Provider) -> bool:
        return provider.kind == "local" or (provider.kind == "nas" and not self.credentials.nodes)

    def _mounted(self, name: str, provider: Provider, home: str, taken: set[str]) -> str:
        path = posixpath.normpath(provider.path)
        if path.startswith("~") or path.split("/")[0] == "..":
            raise GpuyardError(
                f"The data {name} is at {provider.path!r}, which means nothing on a node of Kubernetes. "
                "Give an absolute path there, or a path in the project."
            )
        if not path.startswith("/"):
            return shlex.join(["_in_place", provider.kind, f"{PROJECT}/{path}"])
        # madengine mounts local data at `home` itself, so scripts may have that path written in them.
        also = {provider.home} - {"", *taken, *(mount.target for mount in self.mounts)}
        self.mounts += [Mount(path, target, not provider.readwrite) for target in (home, *also)]
        return shlex.join(["_in_place", provider.kind, home])

    def _fetched(self, name: str, providers: Sequence[Provider], index: int) -> str:
        self.downloads = True
        self.logins |= {each.kind: staging.access(each.kind, self.credentials) for each in providers}
        offers = [staging.offer(each, self.root, "/", self._mirror, "") for each in providers]
        self.files[f"data-{index}.json"] = json.dumps({"name": name, "offers": offers}, indent=1)
        return shlex.join(["_stage", f"the data {name}", f"data-{index}.json"])


def _failing(message: str) -> str:
    return f"{{ _say {shlex.quote(message)}; exit 1; }}"
