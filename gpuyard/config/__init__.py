"""The user's ~/mle_config.toml."""

import os
from collections.abc import Callable
from pathlib import Path

from ansible_collections.gpuyard.cluster.plugins.module_utils.common.errors import GpuyardError

from gpuyard.config.settings import Settings

__all__ = ["Settings", "config_path", "load", "load_or_warn"]


def config_path() -> Path:
    return Path(os.path.expanduser(os.environ.get("GPUYARD_CONFIG") or "~/mle_config.toml"))


def load(warn: Callable[[str], None] = lambda _: None) -> Settings:
    """Without a file, or with GPUYARD_CONFIG=/dev/null, everything has its default."""
    path = config_path()
    if not os.path.lexists(path) and os.environ.get("GPUYARD_CONFIG"):
        raise GpuyardError(f"GPUYARD_CONFIG names {path}, which is not there. `gpuyard init` writes it.")
    if not os.path.lexists(path) or str(path) == os.devnull:
        return Settings()
    # Imported here, so that a submission without the file does not wait for it to load.
    from gpuyard.config.read import read

    return read(path, warn)


def load_or_warn(say: Callable[[str], None]) -> Settings:
    """For the commands that can do without the file."""
    try:
        return load()
    except GpuyardError as error:
        say(f"Warning: going on without {config_path()}.\n{error}")
        return Settings()
