"""Get an image that a run names by URI onto the target, as a file."""

import hashlib
import os
from collections.abc import Sequence
from pathlib import Path

from ansible_collections.gpuyard.cluster.plugins.module_utils.common.errors import GpuyardError
from ansible_collections.gpuyard.cluster.plugins.module_utils.images.credentials import (
    PASSWORD_VARIABLE,
    USER_VARIABLE,
    Credentials,
)
from ansible_collections.gpuyard.cluster.plugins.module_utils.images.reference import parse_reference

from gpuyard.core import shell
from gpuyard.log import relay
from gpuyard.target import program
from gpuyard.target.transports import Local, Transport

_FOR_THE_TARGET = ("GPUYARD_REGISTRY_", "GPUYARD_IMAGE_")


def image_file(uri: str, folder: str) -> str:
    """enroot's name leaves out where an image is from, so that goes in the folder's name. Pure."""
    image = parse_reference(uri)
    origin = image.registry.replace(":", "+") or f"{image.scheme}-{hashlib.sha256(shell.encoded(uri)).hexdigest()[:8]}"
    return f"{folder}/images/{origin}/{image.file_name}"


def unchanging_file(digest: str, folder: str) -> str:
    """A file that is named after its content, so that nothing replaces it. Pure."""
    return f"{folder}/images/sha256/{digest.removeprefix('sha256:')}.sqsh"


def fetch_unchanging(
    uri: str,
    folder: str,
    transport: Transport,
    login: Credentials | None = None,
    modules: Sequence[str] = (),
) -> str:
    """Import an image, and return a second name for the file, which keeps its content when the tag moves on."""
    file = image_file(uri, folder)
    fetch(uri, file, transport, login, modules)
    # The digest is read from the link, since another import may replace the file at any time.
    script = f"""
        mkdir -p {shell.word(folder)}/images/sha256 && cd {shell.word(folder)}/images/sha256 || exit
        _digest() {{
            tail -c 4096 "$1" | tr -d '\\000' | sed -n 's/.*"digest": "sha256:\\([0-9a-f]*\\)".*/\\1/p'
        }}
        _found=$(_digest {shell.word(file)})
        if [ ! -s "$_found.sqsh" ]; then
            _draft=.link-{os.urandom(6).hex()}
            trap 'rm -f "$_draft"' EXIT
            ln {shell.word(file)} "$_draft" 2> /dev/null || cp {shell.word(file)} "$_draft" || exit
            _found=$(_digest "$_draft")
            [ -n "$_found" ] || exit
            [ -s "$_found.sqsh" ] || mv "$_draft" "$_found.sqsh" || [ -s "$_found.sqsh" ] || exit
        fi
        echo "$_found" """
    reply = transport.execute(script, timeout=None)
    if reply.code != 0:
        raise GpuyardError(f"Could not keep a link to {file}: {reply.complaint}")
    return unchanging_file(reply.text.strip(), folder)


def fetch(
    uri: str,
    output: str,
    transport: Transport,
    login: Credentials | None = None,
    modules: Sequence[str] = (),
    architecture: str | None = None,
) -> None:
    """Costs one look at the registry when the file is up to date.

    `login` comes before any that is stored, `modules` are loaded for the import, and `architecture` is that of the
    machines which are to run the image, where that need not be the importing one's.
    """
    # Imported here, so that a job without an image does not wait for it to load.
    from ansible_collections.gpuyard.cluster.plugins.module_utils.images.importer import import_image

    if isinstance(transport, Local) and not modules:
        try:
            Path(output).parent.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise GpuyardError(f"Cannot make {error.filename}: {error.strerror}. Name another with --folder.") from None
        import_image(uri, Path(output), credentials=login, progress=relay, architecture=architecture)
        return
    settings = {name: value for name, value in os.environ.items() if name.startswith(_FOR_THE_TARGET)}
    if login:
        settings |= {USER_VARIABLE: login.user, PASSWORD_VARIABLE: login.password}
    settings |= {"GPUYARD_IMAGE_ARCH": architecture} if architecture else {}
    request = {"uri": uri, "output": output, "environment": settings}
    reply = program.run(transport, "images.main", request, modules)
    if reply.code == program.NO_PYTHON:
        raise GpuyardError(
            "Could not import the image on the cluster: it needs python3, 3.9 or newer, there. "
            "Name one with GPUYARD_PYTHON, or load one with --module."
        )
    if reply.code != 0:
        raise GpuyardError(f"Could not import the image on the cluster: {reply.text.strip() or reply.complaint}")
