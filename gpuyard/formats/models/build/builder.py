"""Build models' images, and push them."""

import contextlib
import os
import re
import shlex
import tempfile
import time
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from ansible_collections.gpuyard.cluster.plugins.module_utils.common.errors import GpuyardError
from ansible_collections.gpuyard.cluster.plugins.module_utils.common.process import output_of
from ansible_collections.gpuyard.cluster.plugins.module_utils.images.credentials import Credentials as RegistryLogin

from gpuyard.client.images.engine import inspect
from gpuyard.formats.models.build import docker
from gpuyard.formats.models.build.manifest import Manifest
from gpuyard.formats.models.build.names import host_of
from gpuyard.formats.models.build.options import BuildOptions
from gpuyard.formats.models.build.steps import Planner, Recipe, Step
from gpuyard.formats.models.context.merge import Context
from gpuyard.formats.models.credentials import Credentials
from gpuyard.formats.models.model import Built, Machine, Model
from gpuyard.log import logger

_PUSH_TRIES = 3


def build(
    root: Path,
    models: Sequence[Model],
    context: Context,
    machine: Machine,
    options: BuildOptions,
    credentials: Credentials,
    dry_run: bool,
) -> Manifest:
    """Build and push the images. A model that fails is noted, and the next one is tried.

    A dry run gives what a build would if all went well. It needs no Docker, and writes nothing.
    """
    manifest = Manifest(context=context.given, target=context.target)
    planner, steps = Planner(root, options, credentials, dry_run), []
    # A bad context is no one model's fault, and is found before anything is built.
    for model, settings in [(model, context.settings(model, machine)) for model in models]:
        try:
            steps += planner.steps(model, settings, machine)
        except GpuyardError as error:
            manifest.failed.append((model, str(error)))
    private = _private(root, context, options, credentials)
    if dry_run:
        _describe(steps, root, private, manifest)
    else:
        _perform(steps, _Builder(root.absolute(), options, credentials, private), manifest)
    return manifest


def _describe(steps: Sequence[Step], root: Path, private: Sequence[Path], manifest: Manifest) -> None:
    first: dict[Recipe, str] = {}
    commands = []
    for step in steps:
        built = step.built
        manifest.built.append(built)
        if not step.recipe:
            commands.append(f"# {built.model.name!r} uses {built.registry_image or built.image!r}. Nothing is built.")
            continue
        if (source := first.setdefault(step.recipe, built.image)) != built.image:
            commands.append(f"docker tag {source} {built.image}")
        else:
            hidden = docker.exposed(root / step.recipe.folder, root / built.dockerfile, private)
            commands += [f"# The next build gets a copy of its folder without {path.name!r}." for path in hidden]
            commands.append(f"{'DOCKER_BUILDKIT=1 ' if step.recipe.mounts else ''}{built.build_command}")
        if remote := built.registry_image:
            commands += [shlex.join(["docker", "tag", built.image, remote]), shlex.join(["docker", "push", remote])]
    done: set[str] = set()
    for command in commands:
        if command.startswith("# The next") or command not in done:
            manifest.commands.append(command)
        done.add(command)


def _perform(steps: Sequence[Step], builder: "_Builder", manifest: Manifest) -> None:
    for step in steps:
        built, pushing = step.built, False
        try:
            if step.recipe:
                with builder.logging(step):
                    built = builder.make(built, step.recipe)
                    if pushing := bool(built.registry_image):
                        built = builder.push(built)
            manifest.built.append(built)
        except (GpuyardError, OSError) as error:
            manifest.failed.append((built.model, str(error)))
            manifest.failed_pushes += [built.registry_image] if pushing else []
            logger.info(f"Failed: {built.image}")


def _require_cpu(image_id: str, wanted: str, name: str) -> None:
    """Refuse an image for another CPU. The old builder may ignore --platform, and FROM may name another."""
    found = output_of(["docker", "image", "inspect", "--format", "{{.Architecture}}", image_id]).strip()
    if found != wanted:
        raise GpuyardError(
            f"{name} was built for {found}, but the target needs {wanted}. "
            f"Install Docker's buildx plugin and use a base that exists for {wanted}, or build on such a machine."
        )


def _private(root: Path, context: Context, options: BuildOptions, credentials: Credentials) -> list[Path]:
    files = [root / "credential.json", Path("credential.json")]
    keys = (fields.get("ssh_key_file") for fields in (*credentials.entries.values(), *credentials.nodes))
    files += [root / os.path.expanduser(key) for key in keys if key]
    # `given` has a ${NAME} in the place of each secret.
    if options.context_file and "${" in str(context.given):
        files.append(options.context_file)
    return list(dict.fromkeys(path.resolve() for path in files))


class _Builder:
    def __init__(self, root: Path, options: BuildOptions, credentials: Credentials, private: Sequence[Path]) -> None:
        self._root = root
        self._options = options
        self._credentials = credentials
        self._private = private
        self._made: dict[Recipe, Built | GpuyardError] = {}
        self._bases: dict[str, str] = {}
        self._logs: set[Path] = set()
        self._secrets: set[str] = set()
        self._write: Callable[[str], object] = str
        self._log = Path()

    @contextlib.contextmanager
    def logging(self, step: Step) -> Iterator[None]:
        self._log = self._options.log_folder / step.built.log_file
        self._secrets.update(step.secrets)
        if self._log not in self._logs:
            # Another build that is still writing keeps its own file.
            self._log.unlink(missing_ok=True)
            self._logs.add(self._log)
        with self._log.open("a", encoding="utf-8", errors="replace", buffering=1) as file:
            self._write = file.write
            yield

    def make(self, built: Built, recipe: Recipe) -> Built:
        if recipe not in self._made:
            try:
                made = self._made[recipe] = self._build(built, recipe)
            except GpuyardError as error:
                self._made[recipe] = error
                raise
            return made
        earlier = self._made[recipe]
        if isinstance(earlier, GpuyardError):
            self._write(f"{earlier}\n")
            raise earlier
        output_of(["docker", "tag", earlier.image_id, built.image])
        self._write(f"The same build as {earlier.image}. See {earlier.log_file}.\n")
        logger.info(f"Built {built.image}: the same image as {earlier.image}")
        return replace(built, image_id=earlier.image_id, docker_sha=earlier.docker_sha)

    def push(self, built: Built) -> Built:
        remote = built.registry_image
        logger.info(f"Pushing {remote}")
        with docker.logged_in(host_of(remote), self._login(remote, built)) as environment:
            for _ in range(_PUSH_TRIES):
                output_of(["docker", "tag", built.image_id, remote])
                said = self._docker(["push", remote], environment, f"The push to {remote} failed")
                image = inspect(built.image_id)
                # Another build may have taken the tag between the two commands.
                for digest in re.findall(r"digest: (sha256:[0-9a-f]{64})", said):
                    if image and digest in image.digests_as(remote):
                        return replace(built, registry_digest=digest)
        raise GpuyardError(f"Each push to {remote} sent another build's image. Push when that build has ended.")

    def _build(self, built: Built, recipe: Recipe) -> Built:
        docker.require_engine()
        environment = dict(recipe.environment)
        if recipe.mounts:
            if not docker.has_secret_mounts():
                raise GpuyardError(
                    f"{recipe.dockerfile} mounts the secret {', '.join(recipe.mounts)}, which takes BuildKit. "
                    "Install Docker's buildx plugin."
                )
            environment["DOCKER_BUILDKIT"] = "1"
        logger.info(f"Building {built.image}, with its log in {self._log}")
        start = time.monotonic()
        remote = built.registry_image
        login = self._login(remote, built) if remote else None
        with (
            tempfile.TemporaryDirectory(prefix="gpuyard-build-") as scratch,
            docker.logged_in(host_of(remote) if remote else "", login) as access,
        ):
            platform = [word for word in recipe.options if word.startswith("--platform=")]
            sha = self._base_sha(built.base_docker, access, platform)
            folder, file, copy = self._root / recipe.folder, self._root / recipe.dockerfile, Path(scratch, "context")
            if hidden := docker.exposed(folder, file, self._private):
                docker.copy_without(folder, file, hidden, copy)
            # The tag may be another build's by the time this one ends.
            id_file = Path(scratch, "id")
            words = recipe.command(built.image, str(copy) if hidden else None, ("--force-rm", f"--iidfile={id_file}"))
            self._docker(words, {**environment, **access}, f"The build of {recipe.dockerfile} failed")
            image = inspect(id_file.read_text().strip()) if id_file.exists() else None
        if not image:
            raise GpuyardError(f"{built.image} was built, but is not in the engine. Try: docker buildx use default")
        for word in platform:
            _require_cpu(image.id, word.split("/")[1], built.image)
        duration = round(time.monotonic() - start, 3)
        logger.info(f"Built {built.image} in {duration:.1f} s")
        return replace(built, image_id=image.id, docker_sha=sha, build_duration_s=duration)

    def _base_sha(self, base: str, access: Mapping[str, str], platform: Sequence[str]) -> str:
        """Bring the base up to date, unless it was made on this machine: `build --pull` would fail on such a one."""
        if base and base != "scratch" and base not in self._bases:
            image = inspect(base)
            if not image or image.digest_as(base):
                try:
                    self._docker(["pull", *platform, "--", base], access, "")
                except GpuyardError:
                    # Without a copy the build fails, and says why.
                    if image:
                        logger.warning(f"{base} could not be pulled, so the copy in the engine is used.")
                image = inspect(base)
            self._bases[base] = (image.digest_as(base) or image.id) if image else ""
        return self._bases.get(base, "")

    def _login(self, image: str, built: Built) -> RegistryLogin | None:
        if login := docker.login_for(image, self._credentials, built.registry):
            self._secrets.update(text for text in (login.password, login.basic) if len(text) >= 4)
        return login

    def _docker(self, words: Sequence[str], environment: Mapping[str, str], failure: str) -> str:
        """Return its last lines."""
        last: deque[str] = deque(maxlen=8)
        secrets = sorted(self._secrets, key=len, reverse=True)

        def note(line: str) -> None:
            for secret in secrets:
                line = line.replace(secret, "***")
            self._write(f"{line}\n")
            if line.strip():
                last.append(line[:300])
            if self._options.live_output:
                logger.info(line)

        command = f"$ {shlex.join(['docker', *words])}"
        self._write(f"{command}\n")
        if self._options.verbose:
            logger.info(command)
        if not docker.stream(words, self._root, environment, note):
            raise GpuyardError("\n  ".join([f"{failure}. The end of {self._log}:", *last]))
        return "\n".join(last)
