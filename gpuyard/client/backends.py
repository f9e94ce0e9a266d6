"""All that formats, the monitor and the command may know of backends. Importing it loads none of them."""

from gpuyard.backends.base import LOG_GAP_LINE, Node, OutputIncomplete
from gpuyard.backends.registry import BACKENDS, backends_for, backends_taking, capabilities, require
from gpuyard.core.capabilities import Capabilities, Images, Needs

__all__ = [
    "BACKENDS",
    "LOG_GAP_LINE",
    "Capabilities",
    "Images",
    "Needs",
    "Node",
    "OutputIncomplete",
    "backends_for",
    "backends_taking",
    "capabilities",
    "require",
]
