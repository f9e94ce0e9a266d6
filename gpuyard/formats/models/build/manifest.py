"""build_manifest.json, in madengine's shape, and the batch manifest that asks for one."""

import json
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from ansible_collections.gpuyard.cluster.plugins.module_utils.common import atomic, versioned
from ansible_collections.gpuyard.cluster.plugins.module_utils.common.errors import GpuyardError
from ansible_collections.gpuyard.cluster.plugins.module_utils.images.reference import DIGEST
from ansible_collections.gpuyard.cluster.plugins.plugin_utils import documents

from gpuyard.core.secrets.names import hidden
from gpuyard.formats.models.build.names import checked_registry
from gpuyard.formats.models.build.options import BatchEntry
from gpuyard.formats.models.discovery import discover
from gpuyard.formats.models.model import Built, Model
from gpuyard.log import logger

FORMAT = 1


# The file's keys, and Built's.
_IMAGE_KEYS = {
    "docker_image": "image",
    "dockerfile": "dockerfile",
    "base_docker": "base_docker",
    "docker_sha": "docker_sha",
    "build_command": "build_command",
    "log_file": "log_file",
    "gpu_vendor": "gpu_vendor",
}
_OPTIONAL = ("gpu_architecture", "registry", "registry_image", "registry_digest", "image_id")
# madengine's notes on an image, which the other keys imply.
_IMPLIED = ("model", "build_duration", "local_image", "prebuilt", "push_error", "push_failed", "architecture")
_DEPLOYMENT = ("slurm", "k8s", "kubernetes", "distributed", "vllm", "sglang", "env_vars", "debug")
_TOP = ("format", "built_images", "built_models", "context", "credentials_required", "summary", "deployment_config")
_REFERENCE = re.compile(r"\$\{\w+\}")


@dataclass
class Manifest:
    built: list[Built] = field(default_factory=list)
    # With the reason. A model whose push failed is here, and not in `built`.
    failed: list[tuple[Model, str]] = field(default_factory=list)
    # The user's own keys, as a context's `saved`.
    context: Mapping[str, Any] = field(default_factory=dict)
    target: str = "docker"
    # Of a plan: what a build would run.
    commands: list[str] = field(default_factory=list)
    failed_pushes: list[str] = field(default_factory=list)


def summary(manifest: Manifest) -> dict[str, Any]:
    made = [built for built in manifest.built if built.image_id]
    return {
        "successful_builds": [_image_entry(built) for built in made],
        "failed_builds": [_failure_entry(model, reason) for model, reason in manifest.failed],
        "total_build_time": round(sum(built.build_duration_s for built in made), 3),
        "successful_pushes": [built.registry_image for built in made if built.registry_image],
        "failed_pushes": manifest.failed_pushes,
    }


def as_json(manifest: Manifest) -> dict[str, Any]:
    keyed: dict[str, Built] = {}
    for built in manifest.built:
        key = built.image if built.dockerfile else built.model.name
        keyed[f"{key}#{len(keyed) + 1}" if key in keyed else key] = built
    context = without_secrets(manifest.context)
    deployment = {key: context.pop(key) for key in _DEPLOYMENT if key in context}
    return {
        "format": FORMAT,
        "built_images": {key: _image_entry(built) for key, built in keyed.items()},
        "built_models": {key: without_secrets(discover.as_entry(built.model)) for key, built in keyed.items()},
        "context": context,
        "credentials_required": sorted({built.model.cred for built in manifest.built} - {""}),
        "summary": summary(manifest),
        "deployment_config": {"target": "local" if manifest.target == "docker" else manifest.target, **deployment},
    }


def write(manifest: Manifest, path: Path) -> None:
    write_json(as_json(manifest), path)


def write_json(value: object, path: Path) -> None:
    content = (json.dumps(value, indent=2) + "\n").encode()
    real = Path(os.path.realpath(path))
    try:
        # A rename would put a file in the place of /dev/null or /dev/stdout.
        if path.exists() and not path.is_file():
            path.write_bytes(content)
            return
        real.parent.mkdir(parents=True, exist_ok=True)
        atomic.write(real, content)
    except OSError as error:
        raise GpuyardError(f"Cannot write {path}: {error.strerror}. Name another file.") from None


def read(path: Path) -> Manifest:
    """Read a manifest. A ${VAR} stays as it is, for the context to resolve."""
    if not path.exists():
        raise GpuyardError(f"There is no manifest {path}. Make one with `gpuyard model build`, or name another.")
    top = _object(documents.load(path, logger.warning).value, str(path))
    version = top.get("format", FORMAT)
    if not re.fullmatch("[0-9]{1,9}", str(version)):
        raise GpuyardError(f'{path}: format: found "{version}". It has to be a whole number.')
    versioned.check(int(version), FORMAT, path)
    if "built_images" not in top:
        raise GpuyardError(f'{path} has no "built_images", so it is not a build manifest. Is it the right file?')
    _warn_of_unknown(top, (*_TOP, "push_failures", "registry"), str(path))
    images, models, context, deployment, notes = (
        _object(top.get(key, {}), f"{path}: {key}")
        for key in ("built_images", "built_models", "context", "deployment_config", "summary")
    )
    built, errors = [], []
    for key, entry in images.items():
        try:
            if key not in models:
                raise GpuyardError(f'{path}: built_models has no "{key}". It needs the same keys as built_images.')
            where = f"{path}: built_models.{key}"
            model = discover.read_model(_object(models[key], where), where)
            built.append(_read_image(key, entry, model, f"{path}: built_images.{key}"))
        except GpuyardError as error:
            errors.append(str(error))
    if errors:
        raise GpuyardError("\n".join(errors))
    for key in models.keys() - images.keys():
        logger.warning(f'{path}: built_images has no "{key}", so that model does not run.')
    failures = notes.get("failed_builds")
    failed = [
        _read_failure(failure)
        for failure in (failures if isinstance(failures, list) else [])
        if isinstance(failure, dict)
    ]
    target = str(deployment.pop("target", "local")).lower()
    if target in ("slurm", "k8s", "kubernetes") and not deployment.keys() & {"slurm", "k8s", "kubernetes"}:
        deployment[target] = {}
    # madengine writes "" for what was not given.
    saved = {key: value for key, value in {**_cleaned(context), **_cleaned(deployment)}.items() if value != ""}
    return Manifest(built, failed, saved, "docker" if target == "local" else target)


def read_batch(path: Path, known: Sequence[Model]) -> tuple[list[Model], dict[str, BatchEntry]]:
    """Return the models that it names, and each one's entry."""
    entries = documents.load(path, logger.warning).value
    if not isinstance(entries, list) or not entries:
        raise GpuyardError(f'{path}: a batch manifest is a list such as [{{"model_name": "x", "build_new": true}}].')
    chosen: list[Model] = []
    batch: dict[str, BatchEntry] = {}
    errors = []
    for number, given in enumerate(entries):
        where = f"{path}: [{number}]"
        try:
            name, entry = _read_batch_entry(_object(given, where), where)
            try:
                models = discover.select(known, [name])
            except GpuyardError as error:
                raise GpuyardError(f"{where}.model_name: {error}") from None
            if entry.registry_image and len({model.name for model in models}) > 1:
                raise GpuyardError(f'{where}: "{name}" is several models, which cannot share one registry_image.')
            for model in models:
                if batch.setdefault(model.name, entry) != entry:
                    raise GpuyardError(f"{where}: an earlier entry says otherwise about {model.name}. Keep one.")
            chosen += [model for model in models if model not in chosen]
        except GpuyardError as error:
            errors.append(str(error))
    if errors:
        raise GpuyardError("\n".join(errors))
    return chosen, batch


def _read_batch_entry(entry: Mapping[str, Any], where: str) -> tuple[str, BatchEntry]:
    _warn_of_unknown(entry, ("model_name", "build_new", "registry", "registry_image"), where)
    name, registry, image = (_text(entry, key, where) for key in ("model_name", "registry", "registry_image"))
    if not name:
        raise GpuyardError(f'{where} has no "model_name". Add a model\'s name or a tag.')
    build_new = str(entry.get("build_new", False)).strip().lower()
    if build_new not in ("true", "false"):
        raise GpuyardError(f'{where}.build_new: found "{entry["build_new"]}". Write true or false.')
    registry = checked_registry(registry, f"{where}.registry") if registry else ""
    return name, BatchEntry(build_new == "true", registry or None, image or None)


def _failure_entry(model: Model, reason: str) -> dict[str, Any]:
    # With its tags, or a run of one of them would pass without this model.
    return {"model": model.name, "error": reason, **({"tags": list(model.tags)} if model.tags else {})}


def _read_failure(entry: Mapping[str, Any]) -> tuple[Model, str]:
    tags = tuple(map(str, entry["tags"])) if isinstance(entry.get("tags"), list) else ()
    return Model(str(entry.get("model", "?")), tags=tags), str(entry.get("error", ""))


def _image_entry(built: Built) -> dict[str, Any]:
    return {
        "model": built.model.name,
        **{key: getattr(built, name) for key, name in _IMAGE_KEYS.items()},
        "build_duration": built.build_duration_s,
        **{key: getattr(built, key) for key in _OPTIONAL if getattr(built, key)},
        **({} if built.dockerfile else {"local_image": True}),
    }


def _read_image(key: str, given: Any, model: Model, where: str) -> Built:
    entry = _object(given, where)
    _warn_of_unknown(entry, (*_IMAGE_KEYS, *_OPTIONAL, *_IMPLIED), where)
    names = {**_IMAGE_KEYS, **{name: name for name in _OPTIONAL}}
    texts = {name: _text(entry, own, where) for own, name in names.items()}
    for name in ("docker_image", "registry_image"):
        texts[names[name]] = _resolved(texts[names[name]], f"{where}.{name}")
    for name in ("image_id", "registry_digest"):
        if texts[name] and not DIGEST.fullmatch(texts[name]):
            raise GpuyardError(f'{where}.{name}: found "{texts[name]}". Write sha256: and 64 digits, or leave it out.')
    duration = _text(entry, "build_duration", where) or "0"
    if not re.fullmatch(r"[0-9]{1,12}(\.[0-9]*)?(e-[0-9]+)?", duration):
        raise GpuyardError(f'{where}.build_duration: found "{duration}". Write a number of seconds.')
    texts["image"] = texts["image"] or key
    return Built(model=model, build_duration_s=float(duration), **texts)


def _resolved(text: str, where: str) -> str:
    def value(found: re.Match[str]) -> str:
        if (name := found[0][2:-1]) not in os.environ:
            raise GpuyardError(f"{where}: {found[0]} is not set. Export {name}.")
        return os.environ[name]

    return _REFERENCE.sub(value, text)


def _object(value: Any, where: str) -> dict[str, Any]:
    """Return a JSON object without its nulls, which mean the same as no key."""
    if not isinstance(value, Mapping):
        raise GpuyardError(f"{where}: found {type(value).__name__}, where an object in {{ }} belongs.")
    return {str(key): item for key, item in value.items() if item is not None and not str(key).startswith("_comment")}


def _cleaned(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: _cleaned(item) for key, item in value.items() if item is not None}
    return value


def _text(entry: Mapping[str, Any], key: str, where: str) -> str:
    if isinstance(value := entry.get(key, ""), (Mapping, list, bool)):
        raise GpuyardError(f"{where}.{key}: found {type(value).__name__}, where text belongs.")
    return str(value).strip()


def _warn_of_unknown(entry: Mapping[str, Any], known: Sequence[str], where: str) -> None:
    for key in entry:
        if key not in known and not key.startswith("_"):
            nearest = "".join(f' Did you mean "{name}"?' for name in get_close_matches(key, known, 1))
            logger.warning(f'{where}: the key "{key}" is unknown and has no effect.{nearest}')


def without_secrets(values: Mapping[str, Any]) -> dict[str, Any]:
    """Replace each secret by ${NAME}, which whoever runs the manifest has to export."""
    return {key: hidden(key, value, by_reference=True) for key, value in values.items()}
