"""Every backend, by the name that --backend takes."""

from collections.abc import Callable

from .base import Backend
from .slurm.backend import Slurm
from .transports import Transport

BACKENDS: dict[str, Callable[[Transport], Backend]] = {
    "slurm": Slurm,
}
