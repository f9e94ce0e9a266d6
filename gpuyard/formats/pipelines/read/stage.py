"""One stage, as far as it can be checked without the others."""

import re
import shlex
from dataclasses import dataclass

from ansible_collections.gpuyard.cluster.plugins.plugin_utils.documents import Field
from ansible_collections.gpuyard.cluster.plugins.plugin_utils.documents.document import located

from gpuyard.core.node_selection import read_selector, read_tolerations
from gpuyard.core.validate import SHELLS_OWN, VARIABLE_NAME
from gpuyard.formats.pipelines.pipeline import Stage, Written
from gpuyard.formats.pipelines.read.command import read_command
from gpuyard.formats.pipelines.read.findings import Findings, check_keys, short
from gpuyard.formats.pipelines.read.resources import read_resources
from gpuyard.formats.pipelines.read.storage import archive_kind, check_paths, read_artifacts, read_blobs

_KEYS = (
    "name",
    "type",
    "command",
    "depends_on",
    "params",
    "resources",
    "node_selector",
    "tolerations",
    "blob_storage_config",
    "artifacts",
)
_OTHER_NAMES = {
    **dict.fromkeys(("env", "environment", "parameters"), "params"),
    **dict.fromkeys(("dependencies", "needs"), "depends_on"),
}
_OLD_KEYS = {
    "script": "Put the script in the image, and run it with a command such as: python train.py.",
    "requirements": "Install the packages in the image, and remove this key.",
}


@dataclass(frozen=True)
class Draft:
    """A stage that may have faults, with the places of what links it to others."""

    stage: Stage
    # How a message starts: Stage 'train'.
    title: str
    at: Field
    depends_on: dict[str, Field]
    inputs: dict[str, Field]
    outputs: dict[str, Field]


def read_stage(at: Field, number: int, findings: Findings) -> Draft:
    name = at["name"].verbatim() or ""
    title = f"Stage '{short(name)}'" if name.strip() else f"Stage {number}"
    if not at["name"].given or (isinstance(at["name"].value, str) and not at["name"].value.strip()):
        findings.error(at["name"], f"{title} must have a 'name' field.")
    check_keys(at, (*_KEYS, *(key for key in _OLD_KEYS if key in at.value)), _OTHER_NAMES)
    for key, advice in _OLD_KEYS.items():
        if at[key].given:
            findings.error(at[key], f"{title} uses '{key}', an older form that 'command' has replaced. {advice}")
    kind = at["type"].stripped() or "custom"
    if kind.lower() != "custom":
        findings.warn(at["type"], f"{title} has the type '{short(kind)}', and is run as 'custom', the only known one.")
    command = read_command(at, title, findings)
    depends_on = _depends_on(at["depends_on"])
    resources, written_resources = read_resources(at["resources"], title, findings)
    check_keys(at["artifacts"], ("inputs", "outputs"))
    inputs, outputs = read_artifacts(at["artifacts"]["inputs"]), read_artifacts(at["artifacts"]["outputs"])
    blobs = read_blobs(at["blob_storage_config"])
    mounted = [(blob.path, item["mount_path"]) for blob, item in blobs]
    check_paths(mounted + [(artifact.path, item["path"]) for artifact, item in inputs])
    check_paths([(artifact.path, item["path"]) for artifact, item in outputs])
    written = Written(
        command=at["command"].value if isinstance(at["command"].value, str) else shlex.join(command),
        type="custom" if kind.lower() == "custom" else kind,
        resources=written_resources,
        archives={artifact.name: archive_kind(item["archive"]) for artifact, item in outputs},
    )
    stage = Stage(
        name=name,
        command=command,
        depends_on=tuple(depends_on),
        params=_params(at["params"]),
        resources=resources,
        node_selector=read_selector(at["node_selector"]),
        tolerations=read_tolerations(at["tolerations"]),
        blobs=tuple(blob for blob, _ in blobs),
        inputs=tuple(artifact for artifact, _ in inputs),
        outputs=tuple(artifact for artifact, _ in outputs),
        origin=at.document.line(at.place),
        written=written,
    )
    places = ({artifact.name: item for artifact, item in side} for side in (inputs, outputs))
    return Draft(stage, title, at, depends_on, *places)


def _depends_on(at: Field) -> dict[str, Field]:
    names: dict[str, Field] = {}
    for item in at.items(lone=True):
        if name := item.required().verbatim():
            names.setdefault(name, item)
    return names


def _params(at: Field) -> dict[str, str]:
    if at.given and not isinstance(at.value, dict):
        # The value is not shown, since it may be TOKEN=secret.
        at.error("needs names and their values. Write each as NAME: value.")
        return {}
    params = {}
    for name, entry in at.entries().items():
        if not VARIABLE_NAME.fullmatch(name):
            shown = short(re.sub(r"=.+", "=...", name, flags=re.DOTALL))
            advice = "Use letters, digits and underscores, and no digit first."
            message = f"'{shown}' in params cannot name a variable. {advice}"
            at.document.errors.append(located(at.document.name, at.document.node(entry.place).line, message))
            continue
        if name in SHELLS_OWN:
            entry.error("belongs to the shell, and would not arrive unchanged. Use another name.")
        elif not entry.given:
            entry.error('has no value. Write one in quotes, or "" for an empty one.')
        params[name] = entry.verbatim() or ""
    return params
