"""Private action of the role pipeline. Its work is in gpuyard/actions/pipeline.py."""

from ..plugin_utils import application

ActionModule = application.load("gpuyard.actions.pipeline").ActionModule
