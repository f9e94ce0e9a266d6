"""Which of a model's Dockerfiles a context asks for, and what each one takes."""

import ast
import posixpath
import re
import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from ansible_collections.gpuyard.cluster.plugins.module_utils.common.errors import GpuyardError
from ansible_collections.gpuyard.cluster.plugins.plugin_utils.documents import text_of

from gpuyard.formats.models.context.settings import Settings
from gpuyard.formats.models.model import Model
from gpuyard.log import logger

_EXAMPLE = "# CONTEXT {'gpu_vendor': 'AMD', 'guest_os': 'UBUNTU'}"
_VENDORS = ("AMD", "NVIDIA")
_LEFTOVERS = ("~", ".bak", ".orig", ".rej", ".swp")
_VARIABLE = re.compile(r"\$(?:(\w+)|\{(\w+)(?::?-([^}]*))?\})")


@dataclass(frozen=True)
class Dockerfile:
    # From the project's root.
    path: str
    text: str

    @cached_property
    def header(self) -> Mapping[str, Any] | None:
        for number, line in enumerate(self.text.split("\n", 5)[:5], 1):
            if not (found := re.match(r"\s*#\s*CONTEXT\b(.*)", line)):
                continue
            try:
                with warnings.catch_warnings(action="ignore"):
                    value = ast.literal_eval(found[1].strip())
            except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
                value = None
            if not isinstance(value, dict) or not all(isinstance(key, str) for key in value):
                raise GpuyardError(f"{self.path}:{number}: the header is not a dictionary. Write: {_EXAMPLE}")
            return value
        return None

    @cached_property
    def _instructions(self) -> list[tuple[str, str]]:
        text = re.sub(r"\\[ \t]*\n", "", re.sub(r"(?m)^[ \t]*#.*\n?", "", self.text))
        return [(found[1].upper(), found[2]) for found in re.finditer(r"(?m)^[ \t]*([A-Za-z]+)[ \t]+(.*)", text)]

    @cached_property
    def arguments(self) -> dict[str, str]:
        """Each ARG, with its first default."""
        defaults: dict[str, str] = {}
        for rest in (rest for word, rest in self._instructions if word == "ARG"):
            for name, value in re.findall(r"""([^\s=]+)(?:=("[^"]*"|'[^']*'|\S*))?""", rest):
                defaults[name] = defaults.get(name) or value.strip("\"'")
        return defaults

    @cached_property
    def secrets(self) -> list[str]:
        """The ids in its `RUN --mount=type=secret`."""
        ids = []
        for rest in (rest for word, rest in self._instructions if word == "RUN"):
            for mount in re.findall(r"--mount=(\S+)", rest):
                parts = dict(part.partition("=")[::2] for part in mount.strip("\"'").split(","))
                if parts.get("type") == "secret":
                    ids.append(parts.get("id") or posixpath.basename(parts.get("target") or parts.get("dst") or ""))
        return [name for name in dict.fromkeys(ids) if name]

    @property
    def reads_tools(self) -> bool:
        """Whether it copies from `tools`, which is madengine's name for the folder docker/common."""
        rests = "\n".join(rest for _, rest in self._instructions)
        return bool(re.search(r"from=tools\b", rests)) and not re.search(r"(?im)\sas\s+tools\s*$", rests)

    def base(self, given: Mapping[str, str]) -> str:
        """What its last stage starts from, with these build arguments."""
        values: dict[str, str] = {}

        def expanded(text: str) -> str:
            return _VARIABLE.sub(lambda found: values.get(found[1] or found[2]) or found[3] or "", text)

        for name, default in self.arguments.items():
            values[name] = given.get(name, expanded(default))
        base = ""
        stages: dict[str, str] = {}
        for rest in (rest for word, rest in self._instructions if word == "FROM"):
            image, *alias = [word for word in rest.split() if not word.startswith("--")] or [""]
            image = expanded(image).strip("\"'")
            base = stages.get(image.lower(), image)
            if alias:
                stages[alias[-1].lower()] = base
        return base


def choose(root: Path, model: Model, settings: Settings) -> list[Dockerfile]:
    """Return every one whose header agrees with the context, and at least one."""
    files = _candidates(root, model)
    if len(files) == 1 and files[0].path == model.dockerfile and files[0].header is None:
        return files

    def differences(file: Dockerfile, vendor: str) -> list[str]:
        context = {**settings.raw, "gpu_vendor": vendor, "guest_os": settings.guest_os}
        if file.header is None:
            return [f"has no line such as {_EXAMPLE} among its first five"]
        return [
            f"is for {key} {value}, not {context[key]}"
            for key, value in file.header.items()
            if context.get(key) not in (None, "") and not _same(key, value, context[key])
        ]

    vendors = [settings.gpu_vendor] if settings.gpu_vendor else _VENDORS
    by_vendor = {vendor: [file for file in files if not differences(file, vendor)] for vendor in vendors}
    choices = {vendor: chosen for vendor, chosen in by_vendor.items() if chosen}
    if not choices:
        reasons = (f"\n  {file.path} {' and '.join(differences(file, settings.gpu_vendor))}" for file in files)
        raise GpuyardError(f"No Dockerfile fits the context. Change the context, or a header:{''.join(reasons)}")
    vendor, chosen = next(iter(choices.items()))
    if any(other != chosen for other in choices.values()):
        raise GpuyardError(
            f"{model.dockerfile}.* has Dockerfiles for AMD and for NVIDIA, and no GPU was found to choose by. "
            """Name the vendor: -c '{"gpu_vendor": "AMD"}'."""
        )
    if len(choices) < len(vendors):
        logger.warning(f"no GPU vendor was given or found, and {model.dockerfile}.* is for {vendor} only. Using that.")
    for file in files:
        if file.header is None:
            logger.warning(f"{file.path} is not built, since it {differences(file, vendor)[0]}.")
    return chosen


def _same(key: str, wanted: Any, found: Any) -> bool:
    if key in ("gpu_vendor", "guest_os"):
        return str(wanted).strip().upper() == str(found).upper()
    return bool(wanted == found) or str(wanted) == str(found)


def _candidates(root: Path, model: Model) -> list[Dockerfile]:
    if not model.dockerfile:
        raise GpuyardError('The model has no "dockerfile". Add one, or name an image with MAD_CONTAINER_IMAGE.')
    folder, prefix = posixpath.split(model.dockerfile)
    try:
        names = sorted(path.name for path in (root / folder).iterdir() if path.is_file())
    except (OSError, ValueError):
        names = []
    paths = []
    for name in (name for name in names if name.startswith(f"{prefix}.") and not name.endswith(".dockerignore")):
        if name.endswith(_LEFTOVERS):
            logger.warning(f"{posixpath.join(folder, name)} is not built, since it looks like a backup.")
        else:
            paths.append(posixpath.join(folder, name))
    if not paths and prefix in names:
        paths = [model.dockerfile]
    if not paths:
        raise GpuyardError(f'There is no {root / model.dockerfile}.*. Check the model\'s "dockerfile".')
    try:
        return [Dockerfile(path, text_of((root / path).read_bytes(), path)) for path in paths]
    except OSError as error:
        raise GpuyardError(f"Cannot read {error.filename}: {error.strerror}.") from None
