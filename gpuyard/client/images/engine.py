"""Images in this machine's Docker engine, and how one gets from there to a target."""

import json
import os
import re
import subprocess
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from ansible_collections.gpuyard.cluster.plugins.module_utils.common.errors import GpuyardError
from ansible_collections.gpuyard.cluster.plugins.module_utils.common.process import run
from ansible_collections.gpuyard.cluster.plugins.module_utils.images.credentials import Credentials
from ansible_collections.gpuyard.cluster.plugins.module_utils.images.reference import DIGEST, parse_reference

from gpuyard.client.images import importing
from gpuyard.core import shell
from gpuyard.log import logger
from gpuyard.target import work_folder
from gpuyard.target.transports import Local, Transport

IS_RUNNING = ("docker", "version", "--format", "{{.Server.Version}}")
_ABSENT = re.compile("no such (image|object)|not known", re.IGNORECASE)


@dataclass(frozen=True)
class Image:
    id: str
    # Each NAME@DIGEST that it was pulled or pushed as.
    digests: tuple[str, ...]

    def digest_as(self, name: str) -> str:
        return next(iter(self.digests_as(name)), "")

    def digests_as(self, name: str) -> list[str]:
        try:
            wanted, *known = map(parse_reference, (name, *self.digests))
        except GpuyardError:
            return []
        return [other.digest for other in known if (other.registry, other.name) == (wanted.registry, wanted.name)]


def inspect(name: str) -> Image | None:
    """None only where the engine says that it has no such image, since that leads to a pull."""
    answer = run(["docker", "image", "inspect", "--", name])
    if not answer.ok:
        if _ABSENT.search(answer.stderr):
            return None
        raise GpuyardError(f"Could not look for the image {name}: {answer.complaint}")
    try:
        image = json.loads(answer.stdout)[0]
        return Image(f"sha256:{image['Id'].removeprefix('sha256:')}", tuple(image.get("RepoDigests") or ()))
    except (ValueError, LookupError, TypeError, AttributeError):
        raise GpuyardError(f"`docker image inspect {name}` gave no id. Is `docker` the real program?") from None


def inspect_if_running(name: str) -> Image | None:
    """Inspect an image, or return None if this machine has no Docker engine running."""
    return inspect(name) if run(IS_RUNNING).ok else None


def id_there(name: str, transport: Transport) -> str:
    """The image's id in the target's engine, or "" if that lacks it."""
    reply = transport.execute(f"docker image inspect -f '{{{{.Id}}}}' -- {shell.word(name)}")
    if reply.code == 1 and _ABSENT.search(reply.errors):
        return ""
    return work_folder.checked(reply, "ask Docker for it").decode().strip()


def present(name: str, folder: str, transport: Transport) -> str:
    """Return the image's id in the target's engine, after pulling or sending it if need be."""
    there = id_there(name, transport)
    here = None if isinstance(transport, Local) else inspect_if_running(name)
    # Only what was built here is sent. For the rest, a registry is nearer.
    if here and not there and not here.digest_as(name):
        return send_to_engine(name, here.id, folder, transport)
    if there:
        return there
    logger.info(f"Pulling {name}")
    reply = transport.execute(f"docker pull --quiet -- {shell.word(name)}", timeout=None)
    if reply.code == 0 and (there := id_there(name, transport)):
        return there
    if here:
        logger.warning(f"using this machine's copy, since {name} could not be pulled: {reply.complaint}")
        return send_to_engine(name, here.id, folder, transport)
    raise GpuyardError(f"Could not pull {name}: {reply.complaint}\nBuild it, log in, or name another with --image.")


def send_to_engine(name: str, image_id: str, folder: str, transport: Transport) -> str:
    """Return the id by which the target's engine knows the image. `name` is for messages."""
    if found := id_there(image_id, transport):
        return found
    logger.info(f"Sending {name} to the target's Docker engine")
    archive = f"{folder}/images/.sent-{os.urandom(6).hex()}.tar"
    try:
        with subprocess.Popen(["docker", "save", image_id], stdout=subprocess.PIPE) as saving:
            assert saving.stdout
            read = saving.stdout.read
            work_folder.send(transport, iter(lambda: read(1 << 20), b""), archive)
        if saving.returncode != 0:
            raise GpuyardError(f"`docker save {image_id}` failed. Is the engine's disk full?")
        reply = transport.execute(f"docker load --quiet --input {shell.word(archive)}", timeout=None)
    finally:
        transport.execute(f"rm -f {shell.word(archive)}")
    # An engine with another image store knows it by another id.
    loaded = DIGEST.search(work_folder.checked(reply, "load the image").decode(errors="replace"))
    return loaded[0] if loaded else image_id


def architecture_of(transport: Transport) -> str:
    """Return the architecture that jobs run on: the login node's, unless GPUYARD_IMAGE_ARCH names another."""
    return os.environ.get("GPUYARD_IMAGE_ARCH") or (
        work_folder.checked(transport.execute('echo "${GPUYARD_IMAGE_ARCH:-$(uname -m)}"'), "ask for its architecture")
        .decode()
        .strip()
    )


def as_file(
    name: str,
    image_id: str,
    remote: str,
    folder: str,
    transport: Transport,
    login: Credentials | None = None,
    modules: Sequence[str] = (),
) -> str:
    """Return the image's file on the target. `name` is for messages.

    With `remote`, the target fetches it from there, which is quicker than an upload of this machine's copy.
    """
    file = importing.unchanging_file(image_id, folder)
    if work_folder.checked(transport.execute(f"[ ! -s {shell.word(file)} ] || echo yes"), f"look for {file}"):
        return file
    if remote:
        try:
            importing.fetch(remote, file, transport, login, modules)
            return file
        except GpuyardError as error:
            if not inspect_if_running(image_id):
                raise
            logger.warning(f"using this machine's copy instead. {error}")
    if not inspect_if_running(image_id):
        raise gone(name)
    send_as_file(name, image_id, file, transport)
    return file


def gone(name: str) -> GpuyardError:
    return GpuyardError(
        f"{name} is not in this machine's Docker engine as it was built, and it was not pushed. "
        "Build it again here, or with --registry on another machine."
    )


def send_as_file(name: str, image_id: str, file: str, transport: Transport) -> None:
    """`name` is for messages."""
    if isinstance(transport, Local):
        importing.fetch(f"dockerd://{image_id}", file, transport)
        return
    wanted = architecture_of(transport)
    # /tmp is often in memory.
    temp = os.environ.get("GPUYARD_IMAGE_TEMP_DIR") or os.environ.get("TMPDIR") or "/var/tmp"
    with tempfile.TemporaryDirectory(prefix="gpuyard-image-", dir=temp) as scratch:
        importing.fetch(f"dockerd://{image_id}", f"{scratch}/image.sqsh", Local(), architecture=wanted)
        logger.info(f"Uploading {name} to {file}")
        work_folder.upload(transport, Path(scratch, "image.sqsh"), file)
