"""The user's ~/mle_config.toml."""

import os
from pathlib import Path

from ansible_collections.gpuyard.cluster.plugins.module_utils.common.errors import GpuyardError

from gpuyard.config.settings import Settings
from gpuyard.log import captured_warnings, logger

__all__ = ["Settings", "config_path", "load", "load_or_warn", "load_quietly"]


def config_path() -> Path:
    return Path(os.path.expanduser(os.environ.get("GPUYARD_CONFIG") or "~/mle_config.toml"))


def load() -> Settings:
    """Without a file, or with GPUYARD_CONFIG=/dev/null, everything has its default."""
    path = config_path()
    if not os.path.lexists(path) and os.environ.get("GPUYARD_CONFIG"):
        raise GpuyardError(f"GPUYARD_CONFIG names {path}, which is not there. `gpuyard init` writes it.")
    if not os.path.lexists(path) or str(path) == os.devnull:
        return Settings()
    # Imported here, so that a submission without the file does not wait for it to load.
    from gpuyard.config.read import read

    return read(path)


def load_or_warn() -> Settings:
    """Load the file for a command that can do without it. Only `init`, `sync` and their like warn of single keys."""
    try:
        with captured_warnings():
            return load()
    except GpuyardError as error:
        logger.warning(f"going on without {config_path()}.\n{error}")
        return Settings()


def load_quietly() -> Settings:
    """As `load_or_warn`, where the client will warn of the same file."""
    with captured_warnings():
        return load_or_warn()
