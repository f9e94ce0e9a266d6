"""What has to be done for each model. It reads the Dockerfiles, and runs nothing."""

import os
import re
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from ansible_collections.gpuyard.cluster.plugins.module_utils.common.errors import GpuyardError
from ansible_collections.gpuyard.cluster.plugins.module_utils.images.reference import parse_reference

from gpuyard.core.secrets.names import is_secret
from gpuyard.formats.models.build import dockerfiles, names
from gpuyard.formats.models.build.dockerfiles import Dockerfile
from gpuyard.formats.models.build.options import BatchEntry, BuildOptions
from gpuyard.formats.models.context.settings import Settings
from gpuyard.formats.models.credentials import Credentials
from gpuyard.formats.models.model import Built, Machine, Model
from gpuyard.log import logger

ARCHITECTURE = "MAD_SYSTEM_GPU_ARCHITECTURE"

# Docker takes these without an ARG, and keeps them out of an image's history.
_PROXY = re.compile(r"(https?|ftp|all)_proxy", re.IGNORECASE)


@dataclass(frozen=True)
class Recipe:
    """Two that are equal give the same image."""

    dockerfile: str
    folder: str
    options: tuple[str, ...]
    # The values that `options` names but does not hold.
    environment: tuple[tuple[str, str], ...] = field(repr=False)
    # The ids of the secrets that it mounts.
    mounts: tuple[str, ...]

    def command(self, image: str, folder: str | None = None, more: tuple[str, ...] = ()) -> list[str]:
        return ["build", *more, *self.options, "--tag", image, "--file", self.dockerfile, folder or self.folder]


@dataclass(frozen=True)
class Step:
    # As it will be, less what only the build can tell.
    built: Built
    # None for an image that exists already.
    recipe: Recipe | None = None
    # What must not reach a log.
    secrets: tuple[str, ...] = field(default=(), repr=False)


class Planner:
    def __init__(self, root: Path, options: BuildOptions, credentials: Credentials, dry_run: bool) -> None:
        self._root = root.absolute()
        self._options = options
        self._credentials = credentials
        self._dry_run = dry_run
        self._owners: dict[str, tuple[str, ...]] = {}

    def steps(self, model: Model, settings: Settings, machine: Machine) -> list[Step]:
        options = self._options
        entry = options.batch.get(model.name, BatchEntry(build_new=True))
        registry = entry.registry or options.registry
        registry = names.checked_registry(registry, "--registry") if registry else ""
        if image := self._existing_image(model, settings):
            if registry or options.target_archs:
                logger.warning(f"MAD_CONTAINER_IMAGE is set, so nothing is built or pushed for {model.name}.")
            return [Step(Built(model, image, gpu_vendor=settings.gpu_vendor))]
        try:
            files = dockerfiles.choose(self._root, model, settings)
        except GpuyardError:
            if entry.build_new or not entry.registry_image:
                raise
            image = names.in_registry(registry, entry.registry_image)
            return [Step(Built(model, image, registry_image=image, registry=registry))]
        if entry.build_new and entry.registry_image and not registry:
            logger.warning(f"{model.name} has a registry_image but no registry, so it is not pushed.")
        steps = []
        for file in files:
            for architecture in options.target_archs or ("",):
                image = self._own_name(model, file, architecture)
                vendor = settings.gpu_vendor or str((file.header or {}).get("gpu_vendor", "")).upper()
                built = Built(model, image, file.path, gpu_vendor=vendor, gpu_architecture=architecture)
                if registry or (entry.registry_image and not entry.build_new):
                    variant = file.path.rpartition("/")[2].replace(".Dockerfile", "") if len(files) > 1 else ""
                    remote = self._registry_image(registry, entry, image, f"{variant} {architecture}".strip())
                    built = replace(built, registry=registry, registry_image=remote)
                steps.append(self._build(built, file, settings, machine) if entry.build_new else Step(built))
        return steps

    def _existing_image(self, model: Model, settings: Settings) -> str | None:
        image = self._options.use_image or settings.image
        if self._options.use_image == "auto" and not (image := settings.environment.get("DOCKER_IMAGE_NAME")):
            raise GpuyardError(f"--use-image auto needs DOCKER_IMAGE_NAME in the env_vars of {model.name}.")
        if image and not image.endswith((".sqsh", ".squashfs", ".sif")):
            parse_reference(image.replace("sha256:", "", 1) if image.startswith("sha256:") else image)
        return image

    def _own_name(self, model: Model, file: Dockerfile, architecture: str) -> str:
        """Return the image's name, kept apart for models such as a/b and A_b that would share one."""
        identity = (model.name, file.path, architecture)
        name = names.image_name(*identity)
        return name if self._owners.setdefault(name, identity) == identity else names.distinct(name, *identity)

    def _registry_image(self, registry: str, entry: BatchEntry, image: str, variant: str) -> str:
        if entry.registry_image:
            name = names.with_variant(names.in_registry(registry, entry.registry_image), variant)
        else:
            login = self._credentials.registry(registry)
            repository = login.repository if login else ""
            if self._dry_run and not repository and registry == "docker.io":
                logger.warning("Docker Hub needs a repository in credential.json. Assumed: account/repository.")
                repository = "account/repository"
            name = names.registry_name(registry, repository, image)
        parse_reference(name)
        return name

    def _build(self, built: Built, file: Dockerfile, settings: Settings, machine: Machine) -> Step:
        model, given = built.model, dict(settings.build_args)
        if built.gpu_architecture:
            if given.get(ARCHITECTURE, built.gpu_architecture) != built.gpu_architecture:
                logger.warning(f"--target-archs overrides docker_build_arg.{ARCHITECTURE}.")
            if ARCHITECTURE not in file.arguments:
                logger.warning(f"{file.path} has no ARG {ARCHITECTURE}, so each architecture gets the same image.")
            given[ARCHITECTURE] = built.gpu_architecture
        elif ARCHITECTURE in file.arguments and ARCHITECTURE not in given:
            if machine.architecture:
                given[ARCHITECTURE] = machine.architecture
            elif not file.arguments[ARCHITECTURE]:
                logger.warning(f"{file.path} takes {ARCHITECTURE}, which is not known. Give --target-archs.")
        if "BASE_DOCKER" in given and "BASE_DOCKER" not in file.arguments:
            logger.warning(f"{file.path} has no ARG BASE_DOCKER, so it keeps its own base.")
        secrets = self._take_secrets(model, file, given, settings.secrets)
        options = ["--network=host", *(["--no-cache"] if self._options.clean_cache else [])]
        if platform := self._options.platform_for(machine.cpu):
            options.append(f"--platform={platform}")
        if file.reads_tools and (self._root / "docker/common").is_dir():
            options += ["--build-context", "tools=docker/common"]
        environment = {}
        for name, value in sorted(given.items()):
            options += ["--build-arg", f"{name}={value}"]
        for name in filter(_PROXY.fullmatch, sorted(secrets)):
            options += ["--build-arg", name]
            environment[name] = secrets[name]
        for name in file.secrets:
            if name in secrets or (self._dry_run and _is_of_cred(name, model, secrets)):
                options += ["--secret", f"id={name},env={name}"]
                environment[name] = secrets.get(name, "")
            else:
                logger.warning(f"{file.path} mounts the secret {name}, which is not set.")
        folder = os.path.normpath(model.dockercontext or "docker")
        if not (self._root / folder).is_dir():
            raise GpuyardError(f'There is no folder {self._root / folder}. Check the model\'s "dockercontext".')
        folder = folder if folder.startswith((".", "/")) else f"./{folder}"
        recipe = Recipe(file.path, folder, tuple(options), tuple(environment.items()), tuple(file.secrets))
        built = replace(
            built,
            base_docker=file.base(given),
            gpu_architecture=given.get(ARCHITECTURE, ""),
            build_command=shlex.join(["docker", *recipe.command(built.image)]),
            log_file=names.log_name(built.image, model.name),
        )
        return Step(built, recipe, tuple(_to_hide(secrets)))

    def _take_secrets(
        self, model: Model, file: Dockerfile, given: dict[str, str], marked: Sequence[str]
    ) -> dict[str, str]:
        """Return all that the build may mount, and take those among them out of `given`."""
        secrets = self._credentials.model_secrets(model)
        known = _to_hide(secrets)
        stated = {
            name: given.pop(name)
            for name, value in list(given.items())
            if name in marked or is_secret(name, value) or any(secret in value for secret in known)
        }
        secrets |= stated
        for name in dict.fromkeys([*stated, *file.arguments]):
            if name in file.secrets or _PROXY.fullmatch(name):
                continue
            advice = f"Read it with: RUN --mount=type=secret,id={name} ... $(cat /run/secrets/{name})"
            if name in file.arguments and (stated.get(name) or _is_of_cred(name, model, secrets)):
                raise GpuyardError(f"{file.path}: ARG {name} would leave a secret in the image's history. {advice}")
            if secrets.get(name):
                logger.warning(f"{name} is a secret, so {file.path} does not get it as an argument. {advice}")
        return secrets


def _is_of_cred(name: str, model: Model, secrets: Mapping[str, str]) -> bool:
    """The usual fields count also without a credential.json, so that a dry run agrees with the build."""
    field = name.removeprefix(f"{model.cred}_")
    return bool(model.cred) and field != name and (name in secrets or field in ("USERNAME", "PASSWORD"))


def _to_hide(secrets: Mapping[str, str]) -> list[str]:
    """Return the lines of secrets to mask in logs, except user names and values too short to mask."""
    values = (value for name, value in secrets.items() if not name.upper().endswith(("_USERNAME", "_USER")))
    return [line for value in values for line in value.splitlines() if len(line.strip()) >= 4]
