"""Get a pipeline's image to where it runs, under a name that means the same to the last stage as to the first."""

import hashlib
import os
from dataclasses import dataclass, replace
from pathlib import Path

from ansible_collections.gpuyard.cluster.plugins.module_utils.common.errors import GpuyardError
from ansible_collections.gpuyard.cluster.plugins.module_utils.images.reference import DIGEST, parse_reference

from gpuyard.client.backends import Images, capabilities
from gpuyard.client.client import Client
from gpuyard.client.images import engine, importing
from gpuyard.core import shell
from gpuyard.core.image_names import image_name
from gpuyard.core.records import default_home
from gpuyard.core.run import Code, Target
from gpuyard.formats.pipelines.pipeline import Pipeline
from gpuyard.log import logger
from gpuyard.target.runtimes import is_image_file
from gpuyard.target.transports import Local, Transport


@dataclass(frozen=True)
class Placed:
    # For Job.image. None where the stages run in copies of `code` instead.
    name: str | None
    # What tells one build, or one state of the code, from another. It is "" where that cannot be known.
    id: str = ""
    code: Code | None = None


def as_named(pipeline: Pipeline, client: Client, target: Target) -> Placed:
    """Return what the stages run in, without asking the target."""
    image, images = pipeline.image, capabilities(target.backend).images
    if images == Images.NONE:
        return _as_code(pipeline.file, Path(client.folder(target, ask=False)))
    if is_image_file(image) and images == Images.FILE and isinstance(client.transport(target), Local):
        return Placed(os.path.abspath(os.path.expanduser(image)))
    return Placed(image)


def place(named: Placed, client: Client, target: Target) -> Placed:
    """Get the image that `as_named` gave to the target."""
    if not (image := named.name):
        return named
    images = capabilities(target.backend).images
    if images == Images.REGISTRY:
        return _by_digest(image_name(image))
    transport = client.transport(target)
    if images == Images.ENGINE:
        found = engine.present(image_name(image), client.folder(target), transport)
        return Placed(found, found)
    if is_image_file(image):
        reply = transport.execute(f"stat -L -c '%n %s %Y' -- {shell.path(image)}")
        return replace(named, id=reply.text.strip() if reply.code == 0 else "")
    file = _as_file(image, client.folder(target), transport)
    return Placed(file, f"sha256:{file.rpartition('/')[2].removesuffix('.sqsh')}")


def _as_code(file: Path, runs_folder: Path) -> Placed:
    """Return the file's folder and its digest, without the file itself, which a resume compares by stage."""
    from gpuyard.client.snapshots.selection import take

    code, digest = Code(os.path.abspath(file.parent)), hashlib.sha256()
    snapshot = take(code, {}, [default_home(), runs_folder])
    for name in sorted(snapshot.entries.keys() - {file.name}):
        path = snapshot.root / name
        digest.update(ascii((name, path.is_symlink() and path.readlink())).encode())
        if path.is_file():
            digest.update(b"x" if os.access(path, os.X_OK) else b"-")
            with path.open("rb") as content:
                digest.update(hashlib.file_digest(content, "sha256").digest())
    return Placed(None, f"code:{digest.hexdigest()}", code)


def _by_digest(name: str) -> Placed:
    """Pin a tag to its digest, since a node that pulls by tag could run an older build that it still has."""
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


def _as_file(image: str, folder: str, transport: Transport) -> str:
    in_engine = DIGEST.fullmatch(image) or parse_reference(image).scheme in ("docker", "dockerd")
    here = engine.inspect_if_running(name := image_name(image)) if in_engine and "://" not in image else None
    if not here:
        return importing.fetch_unchanging(image, folder, transport)
    digest = here.digest_as(name)
    remote = str(replace(parse_reference(name), tag="", digest=digest)) if digest else ""
    return engine.as_file(name, here.id, remote, folder, transport)
