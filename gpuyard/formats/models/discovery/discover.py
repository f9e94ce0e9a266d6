"""Find a project's models, and choose among them by tags."""

import json
import os
import posixpath
import re
import shlex
import sys
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from ansible_collections.gpuyard.cluster.plugins.module_utils.common import process
from ansible_collections.gpuyard.cluster.plugins.module_utils.common.errors import GpuyardError
from ansible_collections.gpuyard.cluster.plugins.plugin_utils import documents
from ansible_collections.gpuyard.cluster.plugins.plugin_utils.documents import Document, Field, nearest

from gpuyard.formats.models.context.keys import MODEL_NAMES, plain
from gpuyard.formats.models.model import Model
from gpuyard.log import logger

_TEXTS = ("dockerfile", "scripts", "owner", "training_precision", "url", "cred", "multiple_results")
_SHELL_TEXTS = ("args", "additional_docker_run_options")
_LISTS = ("tags", "data", "skip_gpu_arch")
_OTHERS = ("name", "dockercontext", "n_gpus", "timeout", "deprecated", "is_deprecated", "more_args")
_KNOWN = dict.fromkeys((*_TEXTS, *_SHELL_TEXTS, *_LISTS, *_OTHERS, *MODEL_NAMES))
_SCRIPT_LIMIT_S = 120
# Stands in for the names in a file or an entry that could not be read.
_UNKNOWN = "?"


def project_root() -> Path:
    root = Path(os.environ.get("MODEL_DIR") or ".").expanduser().absolute()
    if not root.is_dir():
        raise GpuyardError(f"MODEL_DIR is {root}, which is no folder. Set it to the one that holds models.json.")
    return root


def discover(root: Path) -> list[Model]:
    """Return the project's models. One with `faults` is warned of here, and refused only when selected."""
    files = {file.parent for name in ("models.json", "get_models_json.py") for file in root.glob(f"scripts/*/{name}")}
    has_list = os.path.lexists(root / "models.json")
    if not has_list and not files:
        raise GpuyardError(f"{root}: has no models.json. Go to the project's folder, or name it in MODEL_DIR.")
    models = _listed(root / "models.json") if has_list else []
    for folder in sorted(files):
        models += [_placed(model, folder.name) for model in _in_folder(folder, root)]
    first: dict[str, Model] = {}
    for model in models:
        for fault in model.faults:
            logger.warning(fault)
        if first.setdefault(model.name, model) is not model and not model.faults:
            logger.warning(
                f'{model.origin}: the name "{model.name}" is also at {first[model.name].origin}. It selects both.'
            )
    return models


def select(models: Sequence[Model], tags: Sequence[str]) -> list[Model]:
    """Return the models in the order of the tags, each once for each set of arguments."""
    index = _index(models)
    chosen: dict[tuple[int, str], Model] = {}
    errors: list[str] = []
    for term in filter(None, (term.strip() for tag in tags for term in tag.split(","))):
        name, *arguments = (part.strip() for part in term.split(":"))
        numbers = index.get(name) or index.get(f"{name.partition('/')[0]}/{_UNKNOWN}", [])
        if not numbers:
            advice = f'The nearest name or tag is "{nearest(name, index)}".' if index else "The project has no models."
            errors.append(f'No model has the name or tag "{name}". {advice}')
        more = shlex.join(word for argument in arguments if argument for word in _words(argument))
        for number in numbers:
            model = models[number]
            errors += model.faults
            chosen.setdefault((number, more), replace(model, more_args=f"{model.more_args} {more}".strip()))
    if errors:
        raise GpuyardError("\n".join(dict.fromkeys(errors)))
    return list(chosen.values())


def read_model(entry: Mapping[str, Any], where: str) -> Model:
    field = Field(Document.of(entry, where), logger.warning, comments=True)
    model = _model(field)
    field.check()
    return model


def as_entry(model: Model) -> dict[str, Any]:
    """Return the model as madengine writes it. read_model gives it back."""
    entry: dict[str, Any] = {key: getattr(model, key) for key in ("name", *_TEXTS, *_SHELL_TEXTS)}
    entry |= {"tags": list(model.tags), "data": ",".join(model.data), "skip_gpu_arch": ",".join(model.skip_gpu_arch)}
    entry |= {"dockercontext": model.dockercontext, "timeout": model.timeout_s or -1, "deprecated": model.deprecated}
    if model.n_gpus is not None:
        entry["n_gpus"] = str(model.n_gpus)
    if model.more_args:
        entry |= {"args": f"{model.args} {model.more_args}", "more_args": model.more_args}
    return entry | dict(model.settings)


def _words(argument: str) -> list[str]:
    key, has_value, value = argument.partition("=")
    return [f"--{key.strip().removeprefix('--')}", *([value.strip()] if has_value else [])]


def _index(models: Sequence[Model]) -> dict[str, list[int]]:
    index: dict[str, list[int]] = {}
    for number, model in enumerate(models):
        folder, in_folder, _ = model.name.partition("/")
        words = ["all", *model.tags]
        for term in dict.fromkeys([model.name, *words, *(f"{folder}/{word}" for word in words if in_folder)]):
            index.setdefault(term, []).append(number)
    return index


def _model(field: Field) -> Model:
    if not isinstance(field.value, Mapping):
        field.refuse('Write a model here: {"name": ..., "dockerfile": ..., "scripts": ...}.')
        return Model(_UNKNOWN)
    known = field.expect(_KNOWN)
    written = field["name"].required().text()
    name = (written or "").strip()
    if written and (not name or re.search(r"[\x00-\x1f\x7f]", name)):
        field["name"].refuse("Write a name on one line, without tabs or other control characters.")
    texts: dict[str, Any] = {key: field[key].stripped() or "" for key in _TEXTS}
    texts |= {key: field[key].text() or "" for key in _SHELL_TEXTS}
    texts |= {key: tuple(field[key].words()) for key in _LISTS}
    more_args = field["more_args"].text() or ""
    if more_args:
        texts["args"] = texts["args"].removesuffix(f" {more_args}")
    # madengine builds Primus images from the project's root, and MAD's lists rely on it.
    usual_context = "." if "primus" in texts["dockerfile"].lower() else "docker"
    timeout = field["timeout"].integer() if field["timeout"].value != "" else None
    return Model(
        name or _UNKNOWN,
        **texts,
        dockercontext=posixpath.normpath(field["dockercontext"].text() or usual_context),
        n_gpus=field["n_gpus"].integer(-1) if field["n_gpus"].value != "" else None,
        timeout_s=timeout if timeout and timeout > 0 else None,
        deprecated=bool(field["deprecated"].flag() or field["is_deprecated"].flag()),
        settings={key: plain(entry.value) for key, entry in known.items() if key in MODEL_NAMES and entry.given},
        more_args=more_args,
        origin=field.document.line(field.place),
    )


def _with_faults(field: Field) -> Model:
    own = replace(field, document=replace(field.document, errors=[]))
    return replace(_model(own), faults=tuple(own.document.errors))


def _listed(path: Path) -> list[Model]:
    root = Field(documents.load(path, logger.warning), logger.warning, comments=True)
    # An entry that holds nothing but comments is one itself.
    items = [item for item in root.items() if not isinstance(item.value, Mapping) or item.entries()]
    root.check()
    return [_with_faults(item) for item in items]


def _in_folder(folder: Path, root: Path) -> list[Model]:
    listing, script = folder / "models.json", folder / "get_models_json.py"
    try:
        if listing.exists() and script.exists():
            raise GpuyardError(f"{folder}: holds both models.json and get_models_json.py. Keep one.")
        return _scripted(script, root) if script.exists() else _listed(listing)
    except GpuyardError as error:
        return [Model(_UNKNOWN, faults=(str(error),))]


def _scripted(script: Path, root: Path) -> list[Model]:
    runner = Path(__file__).with_name("script.py")
    # -P keeps this package's modules from hiding the project's, and -B keeps __pycache__ out of the project.
    argv = [sys.executable, "-P", "-B", str(runner), str(script.absolute()), str(root)]
    outcome = process.run(argv, _SCRIPT_LIMIT_S)
    if not outcome.ok or not outcome.stdout:
        raise GpuyardError(f"{script}: listed no models: {outcome.complaint[-500:]}. Fix it, or write a models.json.")
    answer = json.loads(outcome.stdout)
    if "fault" in answer:
        advice = "It needs a list_models() that returns models, and of madengine it can import only CustomModel."
        raise GpuyardError(f"{script}:{answer['fault']}. {advice}")
    models = []
    for each in answer["models"]:
        faults = [f"{script}:{each['fault']}. Fix its update_model()."] if "fault" in each else []
        model = _with_faults(Field(Document.of(each["entry"], str(script)), logger.warning, comments=True))
        models.append(replace(model, faults=(*faults, *model.faults)))
    return models


def _placed(model: Model, folder: str) -> Model:
    """Prefix a model's name and paths with the folder that it was found in."""
    dockerfile = model.dockerfile and posixpath.normpath(posixpath.join("scripts", folder, model.dockerfile))
    scripts = posixpath.normpath(posixpath.join("scripts", folder, model.scripts))
    return replace(model, name=f"{folder}/{model.name}", dockerfile=dockerfile, scripts=scripts)
