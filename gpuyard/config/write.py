"""Write a config file: the commented template, with the user's answers in its gaps."""

import os
import re
import time
from collections.abc import Mapping
from pathlib import Path

from ansible_collections.gpuyard.cluster.plugins.module_utils.common import atomic
from ansible_collections.gpuyard.cluster.plugins.module_utils.common.errors import GpuyardError

Value = str | int | bool | list[str]


def render(answers: Mapping[str, Value]) -> str:
    """Fill in the template. `answers` are by dotted key, such as slurm.info.ssh_port."""
    left, table, lines = dict(answers), "", []
    for line in Path(__file__).with_name("template.toml").read_text().splitlines():
        table = line.strip("[]") if line.startswith("[") else table
        key = line.partition(" = ")[0]
        lines.append(f"{key} = {_toml(left.pop(name))}" if (name := f"{table}.{key}") in left else line)
    if left:
        raise KeyError(*left)
    return "\n".join([*lines, ""])


def _toml(value: Value) -> str:
    if isinstance(value, list):
        return f"[{', '.join(map(_toml, value))}]"
    if not isinstance(value, str):
        return str(value).lower()
    if re.search("[\ud800-\udfff]", value):
        raise GpuyardError("An answer is not UTF-8 text, which is all that TOML can hold. Check your terminal.")
    return '"' + re.sub(r'["\\\x00-\x1f\x7f]', lambda char: f"\\u{ord(char[0]):04x}", value) + '"'


def save(text: str, path: Path) -> Path | None:
    """Write the file for its owner alone. Return where an earlier one is kept."""
    path, kept = Path(os.path.realpath(path)), None
    try:
        if path.exists():
            kept = path.with_name(f"{path.name}.{time.strftime('%Y%m%d-%H%M%S')}-{os.urandom(2).hex()}")
            atomic.write(kept, path.read_bytes(), 0o600)
        atomic.write(path, text.encode(), 0o600)
    except OSError as error:
        raise GpuyardError(f"Cannot write {path}: {error.strerror}.") from None
    return kept
