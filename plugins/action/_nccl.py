"""Private action of the role nccl. Its work is in gpuyard/actions/nccl.py."""

from ..plugin_utils import application

ActionModule = application.load("gpuyard.actions.nccl").ActionModule
