"""A pipeline in the shape that ModelHub's own client sends."""

import base64
from pathlib import Path
from typing import Any

from ansible_collections.gpuyard.cluster.plugins.module_utils.common.errors import GpuyardError
from ansible_collections.gpuyard.cluster.plugins.module_utils.common.text import SIZE_LIMIT

from gpuyard.formats.pipelines.pipeline import Pipeline, Stage
from gpuyard.log import logger


def pipeline_body(pipeline: Pipeline, pyproject: str | Path | None) -> dict[str, Any]:
    if pyproject is not None:
        logger.warning(f"{pyproject} is sent in 'pyproject' as base64, which ModelHub is not known to take.")
    return {
        "name": pipeline.name,
        "description": pipeline.description or None,
        "experiment_id": pipeline.experiment_id,
        "dataset_id": pipeline.dataset_id or None,
        "image_tag": pipeline.image,
        "pyproject": (pipeline.pyproject or None) if pyproject is None else _encoded(Path(pyproject)),
        "stages": [_stage(stage) for stage in pipeline.stages],
    }


def _stage(stage: Stage) -> dict[str, Any]:
    def warn(words: str) -> None:
        logger.warning(f"{stage.origin}{': ' if stage.origin else ''}Stage '{stage.name}' {words}")

    written = stage.written
    resources = written.resources
    blobs = [{"container": blob.container, "blob_url": blob.url, "mount_path": blob.path} for blob in stage.blobs]
    body = {
        "name": stage.name,
        "type": written.type,
        "command": written.command,
        "depends_on": list(stage.depends_on),
        "params": dict(stage.params),
        "resources": {key: dict(resources.get(key) or {}) for key in ("requests", "limits")} if resources else None,
        "node_selector": dict(stage.node_selector),
        "tolerations": [
            {"key": each.key, "operator": each.operator, "value": each.value, "effect": each.effect}
            for each in stage.tolerations
        ],
        "blob_storage_config": blobs[0] if len(blobs) == 1 else blobs or None,
        "artifacts": _artifacts(stage),
    }
    if body["type"] != "custom":
        warn(f"has the 'type' {body['type']!r}. It is sent, but ModelHub is only known to take 'custom'.")
    if len(blobs) > 1:
        warn("has a list in 'blob_storage_config'. It is sent, but ModelHub is only known to take one entry.")
    if any(each.seconds is not None for each in stage.tolerations):
        warn("has 'tolerationSeconds', which ModelHub is not known to take. It is left out.")
    # The service runs stages on Argo, and whether it escapes these is not known.
    for key, texts in (("command", [written.command]), ("params", stage.params.values())):
        if any("{{" in text or "$(" in text for text in texts):
            warn(f"has '{{{{' or '$(' in '{key}', which ModelHub's Argo or Kubernetes may replace.")
    return body


def _artifacts(stage: Stage) -> dict[str, Any] | None:
    if not stage.inputs and not stage.outputs:
        return None
    archives: dict[str, Any] = {name: {kind or "none": {}} for name, kind in stage.written.archives.items()}
    return {
        "inputs": [{"name": each.name, "path": each.path, "archive": None} for each in stage.inputs],
        "outputs": [{"name": each.name, "path": each.path, "archive": archives[each.name]} for each in stage.outputs],
    }


def _encoded(path: Path) -> str:
    try:
        with path.open("rb") as file:
            data = file.read(SIZE_LIMIT + 1)
    except OSError as error:
        raise GpuyardError(f"{path}: {error.strerror}. Give the path of a pyproject.toml.") from error
    if len(data) > SIZE_LIMIT:
        raise GpuyardError(f"{path}: is over 20 MB, the limit for a configuration file. Is it the right one?")
    return base64.b64encode(data).decode()
