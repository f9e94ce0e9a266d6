"""Add the producers of a stage's inputs to its depends_on."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import yaml
from ansible_collections.gpuyard.cluster.plugins.module_utils.common import atomic
from ansible_collections.gpuyard.cluster.plugins.module_utils.common.errors import GpuyardError
from ansible_collections.gpuyard.cluster.plugins.plugin_utils.documents import (
    Field,
    encoding_of,
    load_bytes,
    read_bytes,
)

from gpuyard.formats.pipelines import graph
from gpuyard.formats.pipelines.fix.text import Change, Source
from gpuyard.formats.pipelines.read.checks import Links
from gpuyard.formats.pipelines.read.findings import Finding, short
from gpuyard.formats.pipelines.read.reader import Checked, check_bytes

_BY_HAND = "cannot be changed safely as it is written. Edit it by hand"

# A stage's depends_on, or None if that is no list of names, and the rest of the stage.
_Meaning = tuple[list[str] | None, Any]


@dataclass(frozen=True)
class Addition:
    stage: str
    depends_on: str
    artifact: str


@dataclass(frozen=True)
class Fixed:
    # The check of the file that was written, or else of the one that was read.
    checked: Checked
    added: list[Addition] = field(default_factory=list)
    # What was left undone, or was done besides.
    notes: list[str] = field(default_factory=list)
    written: Path | None = None


def fix(path: Path, output: Path | None = None) -> Fixed:
    """Write to `output`, or else in place if there is something to add. A failure is one more error."""
    try:
        data = read_bytes(path)
    except GpuyardError as error:
        return Fixed(Checked(None, [Finding(str(error))], [], str(path)))
    checked = check_bytes(data, path)
    mended, added, notes = with_producers(data, path, checked.links)
    if not added and not (output and checked.links.names):
        return Fixed(checked, notes=notes)
    target = output or path
    try:
        _write(target, mended, path, data)
    except (OSError, GpuyardError) as error:
        cause = error.strerror if isinstance(error, OSError) else error
        failure = Finding(f"{target}: cannot be written: {cause}. Nothing was changed. Name another file in --output.")
        return Fixed(replace(checked, pipeline=None, errors=[failure, *checked.errors]))
    return Fixed(check_bytes(mended, target), added, notes, target)


def with_producers(data: bytes, path: Path, links: Links) -> tuple[bytes, list[Addition], list[str]]:
    """Return the file's new bytes, the additions and the notes. Pure."""
    if not links.missing:
        return data, [], []
    wanted: dict[tuple[int, int], str] = {}
    for stage, producer, artifact in links.missing:
        wanted.setdefault((stage, producer), artifact)
    cyclic = graph.closing_cycles(links.needs, list(wanted))
    before = _meanings(data, path)
    names: dict[int, list[str]] = {}
    for stage, producer in wanted:
        if (stage, producer) not in cyclic and before[stage][0] is not None:
            names.setdefault(stage, []).append(links.names[producer])
    mended, changed = _edited(data, path, before, names)
    added, notes = [], []
    for (stage, producer), artifact in wanted.items():
        if stage in changed and stage in names and (stage, producer) not in cyclic:
            added.append(Addition(links.names[stage], links.names[producer], artifact))
            continue
        why = "that would make a cycle" if (stage, producer) in cyclic else f"its depends_on {_BY_HAND}"
        notes.append(f"Did not add '{short(links.names[producer])}' to stage '{short(links.names[stage])}': {why}.")
    notes += [
        f"Wrote out the depends_on of stage '{short(links.names[stage])}', so that it keeps its meaning: it was shared."
        for stage in sorted(changed - names.keys())
    ]
    return mended, added, notes


def _edited(data: bytes, path: Path, before: list[_Meaning], names: Mapping[int, list[str]]) -> tuple[bytes, set[int]]:
    """Return the new bytes and the stages that were edited. No edit is kept until the loader has read it back."""
    encoding = encoding_of(data)
    whole = data.decode(encoding)
    text = whole.lstrip("\ufeff")
    mark = whole[: len(whole) - len(text)]
    try:
        source = Source(text, encoding)
    except yaml.YAMLError:
        return data, set()
    for chosen in (names, {stage: names[stage] for stage in names if source.is_simple(stage)}):
        changes = {stage: Change(before[stage][0] or [], added) for stage, added in chosen.items()}
        expected = list(before)
        for stage, change in changes.items():
            expected[stage] = [*change.kept, *change.added], before[stage][1]
        # The second try gives their own lists to the stages that the first one reached through an alias.
        for _ in range(2):
            mended = (mark + source.changed(changes)).encode(encoding)
            after = _meanings(mended, path)
            if after == expected:
                return mended, set(changes)
            reached = (stage for stage, (new, old) in enumerate(zip(after, expected, strict=False)) if new[0] != old[0])
            changes = {stage: Change(before[stage][0] or [], []) for stage in reached} | changes
    return data, set()


def _meanings(data: bytes, path: Path) -> list[_Meaning]:
    """Return nothing for bytes that cannot be read."""
    try:
        root = Field(load_bytes(data, path, lambda _: None, defer_errors=True), lambda _: None)
    except GpuyardError:
        return []
    meanings: list[_Meaning] = []
    for stage in root["stages"].items():
        if not isinstance(stage.value, dict):
            meanings.append((None, stage.value))
            continue
        names = [item.verbatim() for item in stage["depends_on"].items(lone=True)]
        rest = {key: value for key, value in stage.value.items() if key != "depends_on"}
        meanings.append(([name for name in names if name] if all(names) else None, rest))
    return meanings


def _write(target: Path, content: bytes, source: Path, original: bytes) -> None:
    """Replace the file that `target` leads to in one step, so that no reader and no crash finds half of it."""
    exists = target.exists()
    if exists and not target.is_file():
        raise GpuyardError("it is not a regular file")
    if exists and not os.access(target, os.W_OK):
        raise GpuyardError("it is read-only")
    # A new file is no more readable than its source.
    with atomic.editing(target, source.stat().st_mode & 0o666 | 0o600) as file:
        file.write(content)
        if exists and target.samefile(source) and read_bytes(target) != original:
            raise GpuyardError("it was changed in the meantime")
