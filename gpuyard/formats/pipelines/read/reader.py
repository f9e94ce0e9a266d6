"""Read a pipeline file and find all of its faults. Nothing but the file is touched."""

import contextlib
import gc
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from ansible_collections.gpuyard.cluster.plugins.module_utils.common.errors import GpuyardError
from ansible_collections.gpuyard.cluster.plugins.plugin_utils.documents import Field, load_bytes, read_bytes
from ansible_collections.gpuyard.cluster.plugins.plugin_utils.documents.document import Unreadable

from gpuyard.formats.pipelines import graph
from gpuyard.formats.pipelines.pipeline import Pipeline, Stage
from gpuyard.formats.pipelines.read.checks import Links, check_links
from gpuyard.formats.pipelines.read.findings import Finding, Findings, in_order, short
from gpuyard.formats.pipelines.read.stage import Draft, read_stage

STAGE_LIMIT = 10_000

_KEYS = ("name", "description", "experiment_id", "dataset_id", "image", "image_tag", "pyproject", "stages")
_ARGO = re.compile(rb"""^apiVersion: *["']?argoproj\.io/""", re.MULTILINE)
_IS_ARGO = (
    "This is an Argo Workflow, not a pipeline. Give it to `argo submit`, or write a pipeline, which has a name, an "
    "experiment_id, an image and stages."
)


@dataclass(frozen=True)
class Checked:
    # None unless it is valid.
    pipeline: Pipeline | None
    errors: list[Finding]
    warnings: list[Finding]
    file: str = ""
    links: Links = Links()  # noqa: RUF009


def check(path: Path) -> Checked:
    """Check a file. One that cannot be read is one more error, and raises nothing."""
    try:
        data = read_bytes(path)
    except GpuyardError as error:
        return Checked(None, [Finding(str(error))], [], str(path))
    return check_bytes(data, path)


def check_bytes(data: bytes, path: Path) -> Checked:
    findings = Findings()
    with _no_garbage_collection():
        pipeline, links = _read(data, path, findings)
    return Checked(pipeline, in_order(findings.errors), in_order(findings.warnings), str(path), links)


@contextlib.contextmanager
def _no_garbage_collection() -> Iterator[None]:
    """Pause the collector, which would walk all that has been read and find no garbage."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def _read(data: bytes, path: Path, findings: Findings) -> tuple[Pipeline | None, Links]:
    try:
        document = load_bytes(data, path, findings.located_warning, defer_errors=True, longest={"stages": STAGE_LIMIT})
    except GpuyardError as error:
        # A Workflow often shares its file with other objects, which the loader refuses.
        messages = error.messages if isinstance(error, Unreadable) else [str(error)]
        for message in [_IS_ARGO] if _ARGO.search(data) else messages:
            findings.located_error(message)
        return None, Links()
    root = Field(document, findings.located_warning)
    if not isinstance(root.value, dict):
        findings.error(root, "This is not a pipeline, which has the keys name, experiment_id, image and stages.")
        return None, Links()
    if "stages" not in root.value and str(root["apiVersion"].value).startswith("argoproj.io/"):
        findings.error(root["apiVersion"], _IS_ARGO)
        return None, Links()
    pipeline = _header(root, findings)
    drafts = _drafts(root["stages"], findings)
    links = check_links(drafts, findings)
    for message in document.errors:
        findings.located_error(message)
    return None if findings.errors else replace(pipeline, stages=_stages(drafts, links), file=path), links


def _header(root: Field, findings: Findings) -> Pipeline:
    root.expect(_KEYS)
    texts = {key: root[key].verbatim() or "" for key in _KEYS if key != "stages"}
    image_key = "image_tag" if texts["image_tag"] and not texts["image"] else "image"
    for key in ("name", "experiment_id", image_key):
        if not texts[key].strip() and not isinstance(root[key].value, list | dict):
            findings.error(root[key], f"Pipeline must have {'a' if key == 'name' else 'an'} '{key}' field.")
    image = texts[image_key].strip()
    if texts["image_tag"].strip() not in ("", image):
        root["image_tag"].warn("is ignored, since image is given too. Keep one.")
    if re.search(r"\s|^-|^https?://", image) or not image.isprintable():
        root[image_key].error("is not the name of an image. Write one such as registry.example.com/my-image:1.0.0.")
    elif image and image_key == "image" and not _names_a_registry(image):
        message = f"Image '{short(image)}' names no registry, so it is looked for on the node and on Docker Hub."
        findings.warn(root["image"], f"{message} Write its full path, such as registry.example.com/my-image:1.0.0.")
    return Pipeline(
        name=texts["name"],
        experiment_id=texts["experiment_id"],
        image=image,
        stages=(),
        description=texts["description"],
        dataset_id=texts["dataset_id"],
        pyproject=texts["pyproject"],
        image_is_tag=image_key == "image_tag",
    )


def _names_a_registry(image: str) -> bool:
    """Whether the name has a registry, by Docker's rule. A URI or an image file needs none."""
    first, slash, _ = image.partition("/")
    return bool(slash) and (first in ("", "localhost") or "." in first or ":" in first)


def _drafts(at: Field, findings: Findings) -> list[Draft]:
    if at.value in (None, []):
        findings.error(at, "Pipeline must have a 'stages' field with at least one stage.")
        return []
    if isinstance(at.value, list) and len(at.value) > STAGE_LIMIT:
        findings.error(at, f"Pipeline has {len(at.value):,} stages, and the limit is {STAGE_LIMIT:,}. Split it.")
        return []
    drafts = []
    for number, item in enumerate(at.items(), 1):
        if isinstance(item.value, dict):
            drafts.append(read_stage(item, number, findings))
        else:
            findings.error(item, f"Stage {number} is not a stage. Write its name and its command as keys and values.")
            # It keeps its place, so that the others' positions are those in the file.
            drafts.append(Draft(Stage("", ()), f"Stage {number}", item, {}, {}, {}))
    return drafts


def _stages(drafts: Sequence[Draft], links: Links) -> tuple[Stage, ...]:
    # It is the producer that decides whether an artifact is packed.
    archived = {artifact.name: artifact.archive for draft in drafts for artifact in draft.stage.outputs}
    stages = []
    for position in graph.ordered(links.needs):
        stage = drafts[position].stage
        if any(each.archive != archived[each.name] for each in stage.inputs):
            stage = replace(stage, inputs=tuple(replace(each, archive=archived[each.name]) for each in stage.inputs))
        stages.append(stage)
    return tuple(stages)
