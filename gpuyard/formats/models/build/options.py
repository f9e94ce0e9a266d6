"""What a build is asked for, beyond its models and their context."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from ansible_collections.gpuyard.cluster.plugins.module_utils.common.errors import GpuyardError
from ansible_collections.gpuyard.cluster.plugins.module_utils.images.methods import ARCHITECTURES

from gpuyard.formats.models.build.names import checked_registry

_DOCKER_NAMES = {kernel: name for name, kernel in ARCHITECTURES.items()}


@dataclass(frozen=True)
class BatchEntry:
    build_new: bool = False
    registry: str | None = None
    registry_image: str | None = None


@dataclass(frozen=True, kw_only=True)
class BuildOptions:
    registry: str | None = None
    clean_cache: bool = False
    target_archs: tuple[str, ...] = ()
    live_output: bool = False
    # An image for every model, or "auto" for each model's own DOCKER_IMAGE_NAME.
    use_image: str | None = None
    verbose: bool = False
    # By the model's name.
    batch: Mapping[str, BatchEntry] = field(default_factory=dict)
    # If it holds a secret, it is kept out of the images.
    context_file: Path | None = None
    log_folder: Path = Path()
    # As Docker takes it. None is the target's.
    platform: str | None = None

    def __post_init__(self) -> None:
        if self.registry:
            checked_registry(self.registry, "--registry")
        for architecture in self.target_archs:
            if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_.:+-]*", architecture):
                raise GpuyardError(f'--target-archs: "{architecture}" is not an architecture, such as gfx942 or sm_90.')
        if self.platform is not None and not re.fullmatch(r"linux/[a-z0-9]+(/v[0-9]+)?", self.platform):
            raise GpuyardError(f'--platform: found "{self.platform}". Write one, such as linux/amd64 or linux/arm64.')
        others = {"--registry": self.registry, "--target-archs": self.target_archs, "--batch-manifest": self.batch}
        if self.use_image and (clash := [flag for flag, value in others.items() if value]):
            raise GpuyardError(f"--use-image builds and pushes nothing, so {clash[0]} would have no effect. Drop one.")

    def platform_for(self, cpu: str) -> str | None:
        """Return the value for --platform, or None where Docker's default, this machine's, is right."""
        names = os.environ.get("GPUYARD_IMAGE_ARCH") or cpu, os.uname().machine
        wanted, own = (_DOCKER_NAMES.get(name, name) for name in names)
        return self.platform or (f"linux/{wanted}" if wanted in ARCHITECTURES and wanted != own else None)
