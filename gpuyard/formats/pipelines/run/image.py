"""Get a pipeline's image to where it runs, under a name that means the same to the last stage as to the first."""

import os
from dataclasses import dataclass, replace

from ansible_collections.gpuyard.cluster.plugins.module_utils.common.errors import GpuyardError
from ansible_collections.gpuyard.cluster.plugins.module_utils.images.reference import DIGEST, parse_reference

from gpuyard.client.client import Client
from gpuyard.client.images import engine, importing
from gpuyard.core import shell
from gpuyard.core.image_names import image_name
from gpuyard.core.run import Target
from gpuyard.formats.pipelines.run.options import ON_A_HOST
from gpuyard.log import logger
from gpuyard.target.runtimes import is_image_file
from gpuyard.target.transports import Local, Transport


@dataclass(frozen=True)
class Placed:
    # For Job.image.
    name: str
    # What tells one build from another, or "" where that cannot be known.
    id: str = ""


def as_named(image: str, client: Client, target: Target) -> Placed:
    """Asks nothing."""
    if is_image_file(image) and target.backend in ("slurm", "sge") and isinstance(client.transport(target), Local):
        return Placed(os.path.abspath(os.path.expanduser(image)))
    return Placed(image)


def place(image: str, client: Client, target: Target) -> Placed:
    named = as_named(image, client, target)
    if target.backend not in ON_A_HOST:
        return _by_digest(image_name(image))
    transport = client.transport(target)
    if target.backend == "docker":
        found = _in_engine(image_name(image), client.folder(target), transport)
        return Placed(found, found)
    if is_image_file(image):
        reply = transport.execute(f"stat -L -c '%n %s %Y' -- {shell.path(named.name)}")
        return replace(named, id=reply.text.strip() if reply.code == 0 else "")
    file = _as_file(image, client.folder(target), transport)
    return Placed(file, f"sha256:{file.rpartition('/')[2].removesuffix('.sqsh')}")


def _by_digest(name: str) -> Placed:
    """For nodes that pull it themselves. By its tag, one of them could run an older build that it still has."""
    # Imported here, so that the other backends do not wait for them to load.
    from ansible_collections.gpuyard.cluster.plugins.module_utils.images.credentials import find_credentials
    from ansible_collections.gpuyard.cluster.plugins.module_utils.images.registry import Registry
    from ansible_collections.gpuyard.cluster.plugins.module_utils.images.settings import settle

    try:
        reference = parse_reference(name)
        if reference.digest:
            return Placed(name, reference.digest)
        digest = Registry(reference, find_credentials(reference), settle(reference).plain_http).digest_of_tag()
    except GpuyardError as error:
        logger.warning(
            f"{error}\nThe nodes get {name} by its tag, so --resume keeps no stage. Or name it by its digest."
        )
        return Placed(name)
    return Placed(f"{name}@{digest}", digest)


def _in_engine(name: str, folder: str, transport: Transport) -> str:
    there = engine.id_there(name, transport)
    here = None if isinstance(transport, Local) else engine.inspect_if_running(name)
    # Only what was built here is sent. For the rest, a registry is nearer.
    if here and not there and not here.digest_as(name):
        return engine.send_to_engine(name, here.id, folder, transport)
    if there:
        return there
    logger.info(f"Pulling {name}")
    reply = transport.execute(f"docker pull --quiet -- {shell.word(name)}", timeout=None)
    if reply.code == 0 and (there := engine.id_there(name, transport)):
        return there
    if here:
        logger.warning(f"using this machine's copy, since {name} could not be pulled: {reply.complaint}")
        return engine.send_to_engine(name, here.id, folder, transport)
    raise GpuyardError(f"Could not pull {name}: {reply.complaint}\nBuild it, log in, or name another with --image.")


def _as_file(image: str, folder: str, transport: Transport) -> str:
    in_engine = DIGEST.fullmatch(image) or parse_reference(image).scheme in ("docker", "dockerd")
    here = engine.inspect_if_running(name := image_name(image)) if in_engine and "://" not in image else None
    if not here:
        return importing.fetch_unchanging(image, folder, transport)
    file = importing.unchanging_file(here.id, folder)
    if engine.has_file(file, transport):
        return file
    # One that was pulled is fetched by the cluster itself, which is quicker than an upload.
    if digest := here.digest_as(name):
        try:
            importing.fetch(str(replace(parse_reference(name), tag="", digest=digest)), file, transport)
            return file
        except GpuyardError as error:
            logger.warning(f"using this machine's copy instead. {error}")
    engine.send_as_file(name, here.id, file, transport)
    return file
