"""`gpuyard image`: container images as .sqsh files."""

import json
import os
import sys
from dataclasses import asdict
from pathlib import Path
from typing import Any

import click
from ansible_collections.gpuyard.cluster.plugins.module_utils.common.errors import GpuyardError
from ansible_collections.gpuyard.cluster.plugins.module_utils.images.credentials import (
    Credentials,
    find_credentials,
    with_password,
)
from ansible_collections.gpuyard.cluster.plugins.module_utils.images.importer import import_image, output_path
from ansible_collections.gpuyard.cluster.plugins.module_utils.images.methods import (
    COMPRESSIONS,
    DEFAULT_COMPRESSION,
    METHODS,
    usable_methods,
)
from ansible_collections.gpuyard.cluster.plugins.module_utils.images.record import examine
from ansible_collections.gpuyard.cluster.plugins.module_utils.images.reference import Reference, parse_reference
from ansible_collections.gpuyard.cluster.plugins.module_utils.images.settings import Settings, settle

from gpuyard.cli.common.commands import Group, command
from gpuyard.cli.common.flags import format_option
from gpuyard.log import logger

_COMMANDS = (("import", "image", "Make a file of a container image."),)


@click.group(cls=Group, sections={"Commands": _COMMANDS}, example="gpuyard image import docker://ubuntu:24.04")
def image() -> None:
    """Turn container images into files that Slurm jobs can run."""


@command("import", example="gpuyard image import docker://ubuntu:24.04")
@click.argument("uri")
@click.option(
    "-o", "--output", metavar="FILE", default=".", help="The file, or a folder.  [default: enroot's name, here]"
)
@click.option("--force", is_flag=True, help="Import in any case, also over a file that gpuyard did not make.")
@click.option("--user", metavar="NAME", help="The registry's user.  [env: GPUYARD_REGISTRY_USER]")
@click.option("--password-stdin", is_flag=True, help="Read its password.  [env: GPUYARD_REGISTRY_PASSWORD]")
@click.option("--plain-http", is_flag=True, help="Allow a registry without TLS.  [env: GPUYARD_REGISTRY_PLAIN_HTTP]")
@click.option(
    "--arch", metavar="NAME", help="amd64, arm64 or ppc64le.  [env: GPUYARD_IMAGE_ARCH; default: this machine's]"
)
@click.option(
    "--compression",
    type=click.Choice(list(COMPRESSIONS), case_sensitive=False),
    help=f"[env: GPUYARD_IMAGE_COMPRESSION; default: {DEFAULT_COMPRESSION}]",
)
@click.option(
    "--method",
    type=click.Choice(METHODS, case_sensitive=False),
    help="auto is enroot where that works, else skopeo, else apptainer.  [env: GPUYARD_IMAGE_METHOD]",
)
@click.option(
    "--temp-dir",
    metavar="DIR",
    type=click.Path(path_type=Path),
    help="Where to unpack.  [env: GPUYARD_IMAGE_TEMP_DIR; default: a local folder with room]",
)
@click.option("--dry-run", is_flag=True, help="Say what would be done. Needs no network and no credentials.")
@format_option()
def import_(
    uri: str,
    output: str,
    force: bool,
    user: str | None,
    password_stdin: bool,
    plain_http: bool,
    arch: str | None,
    compression: str | None,
    method: str | None,
    temp_dir: Path | None,
    dry_run: bool,
    style: str,
) -> None:
    """Make a .sqsh of URI, unless it is there already, and print its path.

    \b
    URI is one of:
      ubuntu:24.04
      nvcr.io/nvidia/pytorch:23.10-py3
      docker://[USER@][REGISTRY#]IMAGE[:TAG][@DIGEST]
      dockerd://IMAGE or podman://IMAGE
      image.tar, docker-archive:PATH[:NAME], oci-archive:PATH[:NAME] or oci:FOLDER[:NAME]
    """
    reference = parse_reference(uri)
    settings = settle(reference, arch, compression, method, plain_http or None, temp_dir)
    # A final slash means a folder, also one that is still to be made.
    path = output_path(reference, Path(output, reference.file_name) if output.endswith(os.sep) else Path(output))
    if dry_run:
        plan = _plan(reference, path, settings, force)
        lines = (f"{key.capitalize() + ':':14}{value}" for key, value in plan.items())
        click.echo(json.dumps(plan, indent=2) if style == "json" else "\n".join(lines))
        return
    imported = import_image(
        uri,
        path,
        credentials=_credentials(reference, user, password_stdin),
        progress=lambda line: click.echo(line, err=True),
        force=force,
        **asdict(settings),
    )
    if style == "json":
        click.echo(json.dumps(asdict(imported), indent=2, default=str))
    else:
        click.echo(f"{'Imported' if imported.changed else 'Up to date'}: {imported.digest}", err=True)
        click.echo(imported.path)


def _credentials(reference: Reference, user: str | None, password_stdin: bool) -> Credentials | None:
    if not reference.registry:
        if user or password_stdin:
            raise click.UsageError(f"--user and --password-stdin are for registries, and {reference} is not in one.")
        return None
    if not password_stdin:
        return find_credentials(reference, user) if user else None
    if sys.stdin.isatty():
        password = click.prompt("Password", hide_input=True, err=True)
    else:
        password = os.fsdecode(sys.stdin.buffer.read()).lstrip("\ufeff")
    return with_password(reference, user, password, "standard input")


def _plan(reference: Reference, path: Path, settings: Settings, force: bool) -> dict[str, Any]:
    try:
        method = usable_methods(reference, settings.method)[0]
    except GpuyardError as error:
        logger.warning(error)
        method = "none"
    try:
        existing = examine(path)
    except OSError as error:
        raise GpuyardError(f"{path}: {error.strerror}. Choose another place for the image.") from error
    if existing.foreign and not force:
        raise GpuyardError(f"{path} exists, and gpuyard did not make it. Choose another name, or add --force.")
    record, action = existing.record, "import"
    if record and not force and settings.accept(record):
        action = f"import, unless the digest is still {record.digest}"
    return {
        "uri": str(reference),
        "path": str(path),
        "architecture": settings.architecture,
        "compression": settings.compression or DEFAULT_COMPRESSION,
        "method": method,
        "action": action,
        "assumed": "that the image exists, that you may read it, and that it fits on the disks",
    }
