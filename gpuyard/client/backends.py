"""All that formats, the monitor and the command may know of backends. Importing it loads none of them."""

from gpuyard.backends.base import LOG_GAP_LINE, Node, OutputIncomplete
from gpuyard.backends.registry import (
    BACKENDS,
    DEFAULT_BACKEND,
    DEFAULT_ENGINE,
    THIS_MACHINE,
    backends_for,
    backends_taking,
    capabilities,
    has,
    require,
)
from gpuyard.core.capabilities import Capabilities, Images, Needs

__all__ = [
    "BACKENDS",
    "DEFAULT_BACKEND",
    "DEFAULT_ENGINE",
    "LOG_GAP_LINE",
    "THIS_MACHINE",
    "Capabilities",
    "Images",
    "Needs",
    "Node",
    "OutputIncomplete",
    "backends_for",
    "backends_taking",
    "capabilities",
    "has",
    "require",
]
