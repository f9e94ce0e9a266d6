"""An import's options: those given, else from the environment, else the defaults."""

from __future__ import annotations

import os
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

from ..common.errors import GpuyardError
from .methods import ARCHITECTURES, COMPRESSIONS, METHODS
from .record import Record
from .reference import Reference

_REGISTRY_NAMES = {kernel: name for name, kernel in ARCHITECTURES.items()}


@dataclass(frozen=True)
class Settings:
    """`compression` is empty if nobody chose one, and then any existing file's will do."""

    architecture: str
    compression: str
    method: str
    plain_http: bool
    temp_dir: Path | None

    def accept(self, record: Record) -> bool:
        """Whether a file that was made this way will do, if its digest is the right one."""
        return record.architecture == self.architecture and self.compression in ("", record.compression)


def settle(
    reference: Reference,
    architecture: str | None = None,
    compression: str | None = None,
    method: str | None = None,
    plain_http: bool | None = None,
    temp_dir: Path | None = None,
) -> Settings:
    architecture = _choice(architecture, "GPUYARD_IMAGE_ARCH", [*ARCHITECTURES, *_REGISTRY_NAMES]) or os.uname().machine
    if plain_http is None:
        allowed = os.environ.get("GPUYARD_REGISTRY_PLAIN_HTTP", "").lower().replace(",", " ").split()
        plain_http = bool({reference.registry, "1", "true", "yes"}.intersection(allowed))
    temp = temp_dir or os.environ.get("GPUYARD_IMAGE_TEMP_DIR")
    if temp and ":" in os.path.abspath(temp):
        raise GpuyardError(f"{temp}: skopeo and umoci cannot work below a folder with a colon. Choose another.")
    return Settings(
        architecture=_REGISTRY_NAMES.get(architecture, architecture),
        compression=_choice(compression, "GPUYARD_IMAGE_COMPRESSION", COMPRESSIONS),
        method=_choice(method, "GPUYARD_IMAGE_METHOD", METHODS) or "auto",
        plain_http=plain_http,
        temp_dir=Path(os.path.abspath(os.path.expanduser(temp))) if temp else None,
    )


def _choice(given: str | None, variable: str, choices: Collection[str]) -> str:
    value = (given or os.environ.get(variable, "")).strip().lower()
    if value and value not in choices:
        where = variable.rpartition("_")[2].lower() if given else variable
        raise GpuyardError(f'{where}: found "{value}". Choose one of {", ".join(dict.fromkeys(choices))}.')
    return value
