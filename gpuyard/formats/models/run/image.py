"""Get a model's image to where it runs, under a name whose meaning no later build changes."""

import json
import os
import re
from dataclasses import dataclass, replace

from ansible_collections.gpuyard.cluster.plugins.module_utils.common.errors import GpuyardError
from ansible_collections.gpuyard.cluster.plugins.module_utils.images.credentials import Credentials as RegistryLogin
from ansible_collections.gpuyard.cluster.plugins.module_utils.images.credentials import conceal
from ansible_collections.gpuyard.cluster.plugins.module_utils.images.reference import DIGEST, parse_reference

from gpuyard.client.client import Client
from gpuyard.client.images import engine, importing
from gpuyard.core import shell
from gpuyard.core.run import Target
from gpuyard.formats.models.build import docker
from gpuyard.formats.models.build.names import for_docker, host_of, pinned
from gpuyard.formats.models.credentials import Credentials
from gpuyard.formats.models.model import Built, Machine
from gpuyard.log import logger
from gpuyard.target.runtimes import is_image_file
from gpuyard.target.transports import Local, Transport

# The login arrives on standard input, and lasts as long as the pull. The engine stays the one that the user chose.
_WITH_LOGIN = """
    _own=${DOCKER_CONFIG:-$HOME/.docker}
    [ -n "$DOCKER_HOST" ] || { DOCKER_CONTEXT=$(docker context inspect -f '{{.Name}}') && export DOCKER_CONTEXT; }
    DOCKER_CONFIG=$(mktemp -d) && export DOCKER_CONFIG || exit
    trap 'rm -rf "$DOCKER_CONFIG"' EXIT
    trap 'exit 1' HUP INT TERM PIPE
    [ ! -d "$_own/contexts" ] || cp -R "$_own/contexts" "$DOCKER_CONFIG"
    (umask 077; cat > "$DOCKER_CONFIG/config.json") || exit"""


def is_for(built: Built, machine: Machine) -> bool:
    """Whether an image can serve these GPUs. NVIDIA's architectures have too many spellings to rule any out."""
    made, found = (name.lower().partition(":")[0] for name in (built.gpu_architecture, machine.architecture))
    return not (re.fullmatch(r"gfx\w+", made) and found.startswith("gfx")) or made == found


def image_for(
    built: Built,
    client: Client,
    target: Target,
    credentials: Credentials,
    notes: list[str],
    dry_run: bool,
    modules: tuple[str, ...] = (),
) -> str:
    """Return the Job.image: a file where the backend runs files, else an id. A dry run only adds `notes`."""
    wants_file = client.imports_images(target)
    name = built.registry_image or built.image
    if is_image_file(name):
        if not wants_file:
            raise GpuyardError(
                f'{built.model.name}: Docker cannot run the file {name}. Name an image, or add a "slurm" block.'
            )
        return os.path.abspath(os.path.expanduser(name)) if isinstance(client.transport(target), Local) else name
    folder = client.folder(target, ask=not dry_run)
    if dry_run and wants_file:
        file = importing.unchanging_file(built.image_id or "DIGEST", folder)
        notes.append(f"First, {name} is imported to {file}, unless that exists.")
        return file
    if dry_run:
        return built.image_id or for_docker(name.removeprefix("dockerd://"))
    placer = _Placer(
        replace(built, image=built.image.removeprefix("dockerd://")),
        client.transport(target),
        folder,
        credentials,
        modules,
    )
    try:
        return placer.as_file() if wants_file else placer.in_engine()
    except GpuyardError as error:
        raise GpuyardError(f"The image of {built.model.name}: {error}") from None


def _is_archive(image: str) -> bool:
    """Whether the image is in an archive or in Podman, where only the importer can read it."""
    return not DIGEST.fullmatch(image) and parse_reference(image).scheme != "docker"


@dataclass(frozen=True)
class _Placer:
    built: Built
    transport: Transport
    folder: str
    credentials: Credentials
    # They may bring the tools of an import.
    modules: tuple[str, ...]

    def in_engine(self) -> str:
        built = self.built
        if _is_archive(built.image):
            raise GpuyardError(f"Docker cannot run {built.image}. Load it with `docker load`, and give its name.")
        own = built.image_id or for_docker(built.image)
        # Of an image that was not built here, the registry's is the one that is meant.
        if (built.image_id or not built.registry_image) and (found := engine.id_there(own, self.transport)):
            return found
        remote = pinned(built.registry_image, built.registry_digest) if built.registry_image else ""
        if remote:
            try:
                return self._pull(remote)
            except GpuyardError as error:
                if not built.image_id:
                    # Only a digest shows that a copy is the image that is meant.
                    if built.registry_digest and (found := engine.id_there(remote, self.transport)):
                        return found
                    advice = "To run an engine's copy, which may be older, name it in MAD_CONTAINER_IMAGE."
                    raise GpuyardError(f"{error}\n{advice}") from None
                if not engine.inspect_if_running(own):
                    raise
                logger.warning(f"using this machine's copy instead. {error}")
        if here := engine.inspect_if_running(own):
            return engine.send_to_engine(built.image, here.id, self.folder, self.transport)
        return self._pull(self._public_name())

    def as_file(self) -> str:
        built = self.built
        image_id, remote, digest = built.image_id, built.registry_image, built.registry_digest
        named = not (image_id or remote or _is_archive(built.image))
        if named and (here := engine.inspect_if_running(for_docker(built.image))):
            # One that was pulled is fetched by the cluster itself, which is quicker than an upload.
            image_id, digest = here.id, here.digest_as(built.image)
            remote = built.image if digest else ""
        if not image_id:
            uri = pinned(remote, digest) if remote else self._public_name()
            return importing.fetch_unchanging(uri, self.folder, self.transport, self._login(uri), self.modules)
        # Without a digest the tag may have moved on, so this machine's copy comes first.
        uri = pinned(remote, digest) if remote and (digest or not engine.inspect_if_running(image_id)) else ""
        login = self._login(remote) if uri else None
        return engine.as_file(built.image, image_id, uri, self.folder, self.transport, login, self.modules)

    def _public_name(self) -> str:
        """Return the name to pull. One that only a build gives must not be looked for on Docker Hub."""
        built = self.built
        if (
            built.image_id
            or DIGEST.fullmatch(built.image)
            or (built.dockerfile and re.fullmatch("ci-[^/]*", built.image))
        ):
            raise engine.gone(built.image)
        return built.image

    def _login(self, image: str) -> RegistryLogin | None:
        in_registry = parse_reference(image).registry
        return docker.login_for(image, self.credentials, self.built.registry) if in_registry else None

    def _pull(self, image: str) -> str:
        name, login = for_docker(image), self._login(image)
        logger.info(f"Pulling {name}")
        config = json.dumps(docker.with_login({}, host_of(name), login)) if login else ""
        script = f"{_WITH_LOGIN if login else ''}\ndocker pull --quiet -- {shell.word(name)}"
        reply = self.transport.execute(script, config.encode(), timeout=None)
        if reply.code != 0 or not (found := engine.id_there(name, self.transport)):
            raise GpuyardError(f"Could not pull {name}: {conceal(reply.complaint, login)}")
        return found
