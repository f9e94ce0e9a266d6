"""A model, and an image of it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Model:
    """An entry of a models.json. Its paths start at the project's root."""

    name: str
    dockerfile: str = ""
    dockercontext: str = "docker"
    scripts: str = ""
    # Shell text.
    args: str = ""
    # -1 is all, and None is not stated.
    n_gpus: int | None = None
    tags: tuple[str, ...] = ()
    owner: str = ""
    training_precision: str = ""
    url: str = ""
    cred: str = ""
    data: tuple[str, ...] = ()
    timeout_s: int | None = None
    multiple_results: str = ""
    skip_gpu_arch: tuple[str, ...] = ()
    additional_docker_run_options: str = ""
    deprecated: bool = False
    # The keys that it shares with a context, such as "slurm" and "env_vars", as they were written.
    settings: Mapping[str, Any] = field(default_factory=dict)
    # What a tag such as name:k=v adds to the arguments, whether they are `args` or a context's model_args.
    more_args: str = ""
    # FILE:LINE, for messages.
    origin: str = field(default="", compare=False)
    # Why it cannot be selected. Others of its file still can.
    faults: tuple[str, ...] = ()


@dataclass(frozen=True)
class Built:
    """An entry of a build manifest."""

    model: Model
    # Its name in the Docker engine that built it, or whatever else names an image that was not built.
    image: str
    dockerfile: str = ""
    base_docker: str = ""
    # Of the base.
    docker_sha: str = ""
    build_duration_s: float = 0
    # Where it was pushed.
    registry_image: str = ""
    gpu_architecture: str = ""
    # What it is known by in the engine and in the registry, whatever its names come to mean. Empty if it was not built.
    image_id: str = ""
    registry_digest: str = ""
    registry: str = ""
    gpu_vendor: str = ""
    build_command: str = ""
    log_file: str = ""


@dataclass(frozen=True)
class Machine:
    """What is known of one node. Empty is unknown."""

    # AMD or NVIDIA.
    vendor: str = ""
    gpus: int | None = None
    # Such as gfx942, or for NVIDIA the model, such as A100.
    architecture: str = ""
    product: str = ""
    # The nodes that could serve have GPUs of several vendors, and none was chosen.
    mixed: bool = False
    # As `uname -m` or a registry names it, where the models run on another machine.
    cpu: str = ""
