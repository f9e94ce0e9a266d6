"""Read the file of --tools-config, which has the shape of madengine's tools.json."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from ansible_collections.gpuyard.cluster.plugins.plugin_utils.documents import Field, load

from gpuyard.formats.models.context.settings import Script
from gpuyard.log import logger


@dataclass(frozen=True)
class Definition:
    # Shell text. None keeps a built-in tool's own.
    cmd: str | None = None
    env_vars: Mapping[str, str] = field(default_factory=dict)
    pre_scripts: Sequence[Script] = ()
    post_scripts: Sequence[Script] = ()


def read_definitions(path: Path) -> dict[str, Definition]:
    root = Field(load(path, logger.warning, defer_errors=True), logger.warning, comments=True)
    root.expect(["tools"])
    definitions = {name: _definition(name, entry) for name, entry in root["tools"].required().entries().items()}
    root.check()
    return definitions


def _definition(name: str, entry: Field) -> Definition:
    if not re.fullmatch(r"\w[\w.+-]*", name):
        entry.error("a tool's name also names its output. Use only letters, digits and _ . + -")
    entry.expect(["cmd", "env_vars", "pre_scripts", "post_scripts"])
    variables = {}
    for variable, value in entry["env_vars"].entries().items():
        if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", variable):
            value.error("is not the name of a variable. Use only letters, digits and _.")
        variables[variable] = value.text() or ""
    return Definition(entry["cmd"].text(), variables, _scripts(entry["pre_scripts"]), _scripts(entry["post_scripts"]))


def _scripts(entries: Field) -> list[Script]:
    scripts = []
    for item in entries.items():
        item.expect(["path", "args"])
        scripts.append(Script(item["path"].required().text() or "", item["args"].text() or ""))
    return scripts
