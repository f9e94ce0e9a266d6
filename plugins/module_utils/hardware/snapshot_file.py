"""The file that `gpuyard snapshot` writes and `gpuyard detect --snapshot` replays."""

from __future__ import annotations

import json
from dataclasses import asdict
from typing import Any

from ..common import versioned
from ..common.errors import GpuyardError
from ..common.process import Outcome
from .snapshot import Snapshot

FORMAT = 1
SIZE_LIMIT = 20_000_000

_KEYS = ("format", "files", "devices", "answers", "simulated")


def dump_snapshot(snapshot: Snapshot) -> str:
    return json.dumps({"format": FORMAT, **asdict(snapshot)}, indent=1) + "\n"


def load_snapshot(content: bytes, source: str) -> Snapshot:
    """Read what `dump_snapshot` wrote, in any of JSON's encodings. `source` names it in errors."""
    try:
        if len(content) > SIZE_LIMIT:
            raise ValueError(f"it is larger than the limit of {SIZE_LIMIT // 1_000_000} MB")
        return _snapshot(json.loads(content, object_pairs_hook=_without_repeats), source)
    except (ValueError, RecursionError) as error:
        why = "it is nested too deeply" if isinstance(error, RecursionError) else error
        raise GpuyardError(f"{source} is not a snapshot: {why}. Make one with `gpuyard snapshot -o FILE`.") from error


def _without_repeats(items: list[tuple[str, Any]]) -> dict[str, Any]:
    found = {}
    for key, value in items:
        if key in found:
            raise ValueError(f"the key {key!a} is given twice")
        found[key] = value
    return found


def _snapshot(data: Any, source: str) -> Snapshot:
    _expect(data, dict, "the whole file", "an object")
    version = _whole_number(data.get("format"), '"format"')
    versioned.check(version, FORMAT, source)
    if version < 1:
        raise ValueError(f"there is no format {version}")
    _expect_keys(data, _KEYS, "the file")
    _expect(data["files"], dict, '"files"', "an object")
    _expect(data["answers"], dict, '"answers"', "an object")
    _expect(data["simulated"], bool, '"simulated"', "true or false")
    for path, text in data["files"].items():
        _expect(text, str, f"files[{path!a}]", "text")
    if data["devices"] is not None:
        _expect(data["devices"], list, '"devices"', "a list or null")
        for device in data["devices"]:
            _expect(device, str, 'an entry of "devices"', "text")
    answers = {key: _outcome(answer, f"answers[{key!a}]") for key, answer in data["answers"].items()}
    return Snapshot(data["files"], data["devices"], answers, data["simulated"])


def _outcome(answer: Any, where: str) -> Outcome:
    _expect(answer, dict, where, "an object")
    _expect_keys(answer, ("code", "stdout", "stderr"), where)
    for stream in ("stdout", "stderr"):
        _expect(answer[stream], str, f"{where}.{stream}", "text")
    code = None if answer["code"] is None else _whole_number(answer["code"], f"{where}.code")
    return Outcome(code, answer["stdout"], answer["stderr"])


def _whole_number(value: Any, where: str) -> int:
    try:
        return int(str(value).removesuffix(".0"))
    except ValueError:
        raise ValueError(f"{where} must be a whole number, not {json.dumps(value)[:40]}") from None


def _expect(value: Any, kind: type, where: str, wanted: str) -> None:
    if not isinstance(value, kind):
        raise ValueError(f"{where} must be {wanted}, not {json.dumps(value)[:40]}")


def _expect_keys(data: dict[str, Any], keys: tuple[str, ...], where: str) -> None:
    faults = [f"{where} lacks {key!a}" for key in keys if key not in data]
    faults += [f"{where} has the unknown key {key!a}" for key in data if key not in keys]
    if faults:
        raise ValueError("; ".join(faults[:10]))
