"""`gpuyard model discover` and `gpuyard model build`."""

import shlex
from pathlib import Path

import click

from gpuyard.cli.common.commands import command, errors_as
from gpuyard.cli.common.flags import format_option
from gpuyard.cli.common.output import echo_json, echo_table, new_client
from gpuyard.cli.model.options import (
    BUILD_FAILED,
    FILE,
    BadArguments,
    Shared,
    echo_explanation,
    model_target_options,
    shared_options,
    tags_option,
    target_for,
)
from gpuyard.core.run import Target
from gpuyard.formats.models.build import builder as building
from gpuyard.formats.models.build import manifest as manifests
from gpuyard.formats.models.build.options import BatchEntry
from gpuyard.formats.models.context.machine import machine_for
from gpuyard.formats.models.credentials import read_credentials
from gpuyard.formats.models.discovery import discover as discovery
from gpuyard.log import logger


@command(example="gpuyard model discover --tags all")
@tags_option
@click.option("--verbose", "-v", is_flag=True, help="Also show each model's Dockerfile, script and arguments.")
@format_option()
def discover(tags: tuple[str, ...], verbose: bool, style: str) -> None:
    """List the models of this folder, or of $MODEL_DIR."""
    models = discovery.discover(discovery.project_root())
    if tags:
        with errors_as(BadArguments):
            models = discovery.select(models, tags)
    # Each has had its warning.
    models = [model for model in models if not model.faults]
    if style == "json":
        echo_json([manifests.without_secrets(discovery.as_entry(model)) for model in models])
        return
    rows = [("NAME", "GPUS", "TAGS", "DOCKERFILE", "SCRIPTS", "ARGS")]
    for model in models:
        gpus = {None: "1", -1: "all"}.get(model.n_gpus, str(model.n_gpus))
        arguments = f"{model.args} {model.more_args}".strip()
        rows.append((model.name, gpus, ",".join(model.tags), model.dockerfile, model.scripts, arguments))
    echo_table([row if verbose else row[:3] for row in rows])


@command(example="gpuyard model build --tags my-model")
@shared_options("-m")
@click.option("--batch-manifest", type=FILE, help="Which models to build, and where each goes. In place of --tags.")
@click.option("--target-archs", "-a", metavar="ARCH", multiple=True, help="An image for each, as in gfx90a,gfx942.")
@click.option("--use-image", metavar="IMAGE|auto", help="Build nothing. auto is each model's DOCKER_IMAGE_NAME.")
@click.option("--build-on-compute", is_flag=True, hidden=True)
@click.option("--dry-run", is_flag=True, help="Print the commands. Needs no Docker, credentials or GPUs.")
@format_option()
@model_target_options
def build(
    shared: Shared,
    target: Target,
    batch_manifest: Path | None,
    target_archs: tuple[str, ...],
    use_image: str | None,
    build_on_compute: bool,
    dry_run: bool,
    style: str,
) -> None:
    """Build the models' images with this machine's Docker, and write a manifest for `gpuyard model run`.

    --host only says which cluster to ask for its CPU, and its GPUs' vendor and architecture.
    """
    if build_on_compute:
        raise BadArguments(
            "--build-on-compute is not supported, since compute nodes need no Docker. Build on any machine that has "
            "it: `gpuyard model run --host LOGIN_NODE` brings the image to the cluster."
        )
    if bool(shared.tags) == bool(batch_manifest):
        raise BadArguments("Choose the models with either --tags or --batch-manifest. --tags all is every model.")
    context = shared.context()
    target = target_for(context, target)
    root = discovery.project_root()
    models = discovery.discover(root)
    batch: dict[str, BatchEntry] = {}
    with errors_as(BadArguments):
        if batch_manifest:
            models, batch = manifests.read_batch(batch_manifest, models)
        else:
            models = discovery.select(models, shared.tags)
        architectures = dict.fromkeys(name for given in target_archs for name in given.replace(",", " ").split())
        options = shared.build_options(target_archs=tuple(architectures), use_image=use_image or None, batch=batch)
        machine = machine_for(context, new_client(), target, dry_run)
        for model in models:
            context.settings(model, machine)
    if shared.explain:
        echo_explanation(context, models, machine, style)
        return
    manifest = building.build(root, models, context, machine, options, read_credentials(root), dry_run)
    for model, reason in manifest.failed:
        logger.error(f"{model.name}: {reason}")
    if not dry_run:
        manifests.write(manifest, shared.manifest_output)
        if shared.summary_output:
            manifests.write_json(manifests.summary(manifest), shared.summary_output)
    if style == "json":
        echo_json({**manifests.as_json(manifest), **({"commands": manifest.commands} if dry_run else {})})
    elif dry_run:
        click.echo("\n".join(["# Nothing was built.", f"cd {shlex.quote(str(root))}", *manifest.commands]))
    else:
        _echo_outcome(manifest)
        logger.info(f"Wrote {shared.manifest_output}")
    if manifest.failed:
        raise SystemExit(BUILD_FAILED)


def _echo_outcome(manifest: manifests.Manifest) -> None:
    rows = [("MODEL", "STATE", "SECONDS", "IMAGE")]
    for built in manifest.built:
        state = "pushed" if built.registry_digest else "built" if built.image_id else "existing"
        rows.append((built.model.name, state, f"{built.build_duration_s:.1f}", built.registry_image or built.image))
    echo_table([*rows, *((model.name, "failed", "", "") for model, _ in manifest.failed)])
