"""The connection to Docker, and turning its failures into advice."""

import contextlib
import fcntl
import os
from collections.abc import Iterator
from pathlib import Path

import docker
from ansible_collections.gpuyard.cluster.plugins.module_utils.common.errors import GpuyardError
from docker.errors import APIError, DockerException

from gpuyard.core.records import default_home


def connect() -> docker.DockerClient:
    try:
        return docker.from_env(timeout=600, max_pool_size=32)
    except DockerException as error:
        if "Permission" in str(error):
            advice = "Join the docker group (`sudo usermod -aG docker $USER`), then log in again."
        else:
            advice = "Install and start one: `sudo apt-get install docker.io && sudo systemctl start docker`."
        where = os.environ.get("DOCKER_HOST", "/var/run/docker.sock")
        raise GpuyardError(f"The lab needs a Docker engine, and none answers you at {where}. {advice}") from error


@contextlib.contextmanager
def explained(doing: str) -> Iterator[None]:
    """Report a failure of the engine, or of the socket to it, as `Could not <doing>: <reason>`."""
    try:
        yield
    except APIError as error:
        raise GpuyardError(f"Could not {doing}: Docker says: {error.explanation or error}") from error
    except (DockerException, OSError) as error:
        raise GpuyardError(f"Could not {doing}: {error}") from error


def data_folder() -> Path:
    """Where this user's labs keep their keys and records."""
    return default_home() / "labs"


@contextlib.contextmanager
def locked(name: str) -> Iterator[None]:
    """Wait until no other process of this user works on `name`."""
    folder = data_folder() / ".locks"
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / name).open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield
